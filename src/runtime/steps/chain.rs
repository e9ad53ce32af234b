//! Elementwise ops on floats, as many at once as follow one another, with no tensors between them.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::tail::Tail;
use super::{Call, Kernel, Kind, Planner, Step, floats, is_f32_op};
use crate::error::{Result, join};
use crate::kernel::map::{Binary, Instruction, Source, Unary, map};
use crate::kernel::{Activation, Layout};
use crate::op::NodeId;
use crate::runtime::call::{storage_order, stored_as};
use crate::tensor::DType;

pub const KIND: Kind = Kind {
    keeps: |_, node| is_f32_op(node, &Activation::NAMED.map(Activation::name)),
    ..Kind::new(plan)
};

/// The most ops in a chain: their chunks must stay in the first-level cache.
const MAX_OPS: usize = 12;

/// What one node does, with its operands in the graph's order.
#[derive(Clone, Copy)]
enum Function {
    Unary(Unary),
    Binary(Binary),
    Select,
    /// A product of this many copies of the first operand.
    Power(usize),
}

/// The function of a node whose operands and result are floats or truth values.
fn function(planner: &Planner, id: NodeId) -> Option<Function> {
    let dtype = |id| {
        planner
            .graph
            .ty(id)
            .map(|ty| ty.dtype)
            .filter(|dtype| matches!(dtype, DType::F32 | DType::Bool))
    };
    let dtypes = planner
        .operands(id)
        .into_iter()
        .map(dtype)
        .collect::<Option<SmallVec<[_; 3]>>>()?;
    let (unary, binary) = (Function::Unary, Function::Binary);
    Some(match (planner.op(id), dtype(id)?) {
        ("add", _) => binary(Binary::Add),
        ("sub", _) => binary(Binary::Sub),
        ("mul" | "bit-and", _) => binary(Binary::Mul),
        ("div", _) => binary(Binary::Div),
        ("maximum" | "bit-or", _) => binary(Binary::Max),
        ("minimum", _) => binary(Binary::Min),
        ("equal", _) => binary(Binary::Equal),
        ("bit-xor", _) => binary(Binary::Unequal),
        ("less", _) => binary(Binary::Less),
        ("less-equal", _) => binary(Binary::LessEqual),
        ("neg", _) => unary(Unary::Neg),
        ("abs", _) => unary(Unary::Abs),
        ("sqrt", _) => unary(Unary::Sqrt),
        ("exp", _) => unary(Unary::Exp),
        ("log", _) => unary(Unary::Log),
        ("erf", _) => unary(Unary::Erf),
        ("floor", _) => unary(Unary::Floor),
        ("ceil", _) => unary(Unary::Ceil),
        ("round", _) => unary(Unary::Round),
        ("is-nan", _) => unary(Unary::IsNan),
        ("where", _) => Function::Select,
        ("cast", DType::F32) if dtypes[0] == DType::Bool => {
            unary(Unary::Activation(Activation::Identity))
        }
        ("pow", _) => match planner.scalar(planner.operand(id, 1))? {
            2.0 => Function::Power(2),
            3.0 => Function::Power(3),
            _ => return None,
        },
        (name, _) => unary(Unary::Activation(
            Activation::NAMED
                .into_iter()
                .find(|known| known.name() == name)?,
        )),
    })
}

/// `root` and the nodes of its shape that only the chain reads, in order, with their functions.
fn members(planner: &Planner, root: NodeId) -> Vec<(NodeId, Function)> {
    // A node's users come after it, so all its uses in the chain are counted when it is the last.
    let (mut members, mut uses) = (Vec::new(), BTreeMap::from([(root, 0)]));
    while let Some((id, count)) = uses.pop_last().filter(|_| members.len() < MAX_OPS) {
        let inner = || {
            let private = planner.users(id).len() == count && !planner.is_constant(id);
            private && planner.same_shape(id, root) && Tail::of(planner, id).is_none()
        };
        if let Some(function) = function(planner, id).filter(|_| id == root || inner()) {
            members.push((id, function));
            planner
                .operands(id)
                .into_iter()
                .for_each(|operand| *uses.entry(operand).or_default() += 1);
        }
    }
    members.reverse();
    members
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    if !planner.is_f32(id) || function(planner, id).is_none() {
        return Ok(None);
    }
    let members = members(planner, id);
    let mut inputs = Vec::new();
    for operand in members
        .iter()
        .flat_map(|&(member, _)| planner.operands(member))
    {
        if !inputs.contains(&operand) && members.iter().all(|&(member, _)| member != operand) {
            inputs.push(operand);
        }
    }
    let mut numbers: BTreeMap<NodeId, usize> = inputs.iter().copied().zip(0..).collect();
    let mut program = Vec::new();
    for &(member, function) in &members {
        let from: Vec<usize> = planner
            .operands(member)
            .iter()
            .map(|operand| numbers[operand])
            .collect();
        match function {
            Function::Unary(unary) => program.push(Instruction::Unary(unary, from[0])),
            Function::Binary(binary) => program.push(Instruction::Binary(binary, from[0], from[1])),
            Function::Select => program.push(Instruction::Select(from[0], from[1], from[2])),
            Function::Power(copies) => {
                let mut product = from[0];
                for _ in 1..copies {
                    program.push(Instruction::Binary(Binary::Mul, product, from[0]));
                    product = inputs.len() + program.len() - 1;
                }
            }
        }
        numbers.insert(member, inputs.len() + program.len() - 1);
    }
    let name = join(members.iter().map(|&(member, _)| planner.op(member)), "+");
    Ok(Some(Step::kernel(name, inputs, Chain(program))))
}

struct Chain(Vec<Instruction>);

impl Kernel for Chain {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let operands = 0..call.operands.len();
        let spread = |at: usize| call.layout(at).broadcast(call.shape);
        // The result is stored like the first operand that fills it, so channels stay last.
        let order = operands.clone().find_map(|at| storage_order(&spread(at)));
        let order = order.unwrap_or_else(|| (0..call.shape.len()).collect());
        let source = |at: usize| match call.operands[at].value.dtype {
            DType::Bool => Source::Flags(call.view(at).values),
            _ => Source::Floats(call.view(at).values),
        };
        let sources: SmallVec<[_; 8]> = operands.clone().map(source).collect();
        let mut layouts: SmallVec<[_; 8]> =
            operands.map(|at| spread(at).permuted(&order)).collect();
        map(call.cpu, &self.0, &sources, &mut layouts, floats(out));
        Ok(stored_as(call.shape, &order))
    }
}
