//! Elementwise ops on floats, as many at once as follow one another, with no tensors between them.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use smallvec::SmallVec;

use super::{Kernel, floats};
use crate::error::{Result, join};
use crate::kernel::map::{Binary, Instruction, Source, Unary, map};
use crate::kernel::{Activation, Layout};
use crate::op::NodeId;
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

/// The most ops in a chain: their chunks must stay in the first-level cache.
const MAX_OPS: usize = 12;

/// The share that an op pays of a step and of its reads and writes. Most chains have several ops.
const DISCOUNT: f64 = 0.75;

/// What one node does, with its operands in the graph's order.
#[derive(Clone, Copy)]
enum Function {
    Unary(Unary),
    Binary(Binary),
    Select,
    /// A square or a cube, as a product.
    Power,
    /// A truth value as a float, which within a chain it is already.
    FromTruth,
}

/// Each op but the activations, with what it takes for an element, in the arithmetic of a product.
const FUNCTIONS: &[(&str, Function, f64)] = &[
    ("add", Function::Binary(Binary::Add), 1.0),
    ("sub", Function::Binary(Binary::Sub), 1.0),
    ("mul", Function::Binary(Binary::Mul), 1.0),
    ("div", Function::Binary(Binary::Div), 8.0),
    ("maximum", Function::Binary(Binary::Max), 1.0),
    ("minimum", Function::Binary(Binary::Min), 1.0),
    ("leaky-relu", Function::Binary(Binary::Leaky), 2.0),
    ("equal", Function::Binary(Binary::Equal), 1.0),
    ("less", Function::Binary(Binary::Less), 1.0),
    ("less-equal", Function::Binary(Binary::LessEqual), 1.0),
    ("bit-and", Function::Binary(Binary::Mul), 1.0),
    ("bit-or", Function::Binary(Binary::Max), 1.0),
    ("bit-xor", Function::Binary(Binary::Unequal), 1.0),
    ("neg", Function::Unary(Unary::Neg), 1.0),
    ("abs", Function::Unary(Unary::Abs), 1.0),
    ("sqrt", Function::Unary(Unary::Sqrt), 12.0),
    ("exp", Function::Unary(Unary::Exp), 40.0),
    ("log", Function::Unary(Unary::Log), 48.0),
    ("erf", Function::Unary(Unary::Erf), 48.0),
    ("sin", Function::Unary(Unary::Sin), 40.0),
    ("cos", Function::Unary(Unary::Cos), 40.0),
    ("floor", Function::Unary(Unary::Floor), 1.0),
    ("ceil", Function::Unary(Unary::Ceil), 1.0),
    ("round", Function::Unary(Unary::Round), 1.0),
    ("is-nan", Function::Unary(Unary::IsNan), 1.0),
    ("where", Function::Select, 1.0),
    ("pow", Function::Power, 3.0),
    ("cast", Function::FromTruth, 1.0),
];

pub fn kernels() -> Vec<Kernel> {
    let functions = FUNCTIONS.iter().map(|(op, ..)| *op);
    let activations = Activation::NAMED.iter().map(|activation| activation.name());
    let kernel = |op| Kernel {
        op,
        accepts: |site| site.is_f32() && function(site).is_some(),
        cost,
        build,
    };
    functions.chain(activations).map(kernel).collect()
}

/// The function of an op, and its arithmetic for an element.
fn named(op: &str) -> Option<(Function, f64)> {
    if let Some(activation) = Activation::named(op) {
        let function = Function::Unary(Unary::Activation(activation));
        return Some((function, activation.flops()));
    }
    let &(_, function, flops) = FUNCTIONS.iter().find(|(name, ..)| *name == op)?;
    Some((function, flops))
}

fn cost(call: &Extents) -> Cost {
    let (_, flops) = named(call.op.name()).expect("each entry has a function");
    Cost::step(0.0, call.traffic()).times(DISCOUNT) + Cost::arithmetic(flops * call.result.count())
}

/// The function of a call whose operands and result are floats or truth values.
fn function(site: &Site) -> Option<Function> {
    let (function, _) = named(site.op.builtin_name()?)?;
    let mut types = site.operands.iter().chain([&site.result]);
    let fits = match function {
        _ if !types.all(|ty| matches!(ty.dtype, DType::F32 | DType::Bool)) => false,
        // The `cpu` target has no 0-D arithmetic, and rules lift only that of primitives.
        Function::Unary(Unary::Activation(_)) | Function::Binary(Binary::Leaky) => {
            site.is_f32() && site.result.rank() > 0
        }
        Function::Power => exponent(site).is_some(),
        Function::FromTruth => site.is_f32() && site.operands[0].dtype == DType::Bool,
        _ => true,
    };
    if fits { Some(function) } else { None }
}

/// The exponent of a `pow`, if it is 2 or 3.
fn exponent(site: &Site) -> Option<usize> {
    match site.number(site.args.tensor(1))? {
        2.0 => Some(2),
        3.0 => Some(3),
        _ => None,
    }
}

struct Member<'a> {
    id: NodeId,
    site: Site<'a>,
    function: Function,
}

/// `root` and the nodes of its shape that only the chain reads, in order.
fn members<'a>(planner: &Planner<'a>, root: NodeId) -> Vec<Member<'a>> {
    let mut members = Vec::new();
    // A node's users come after it, so all its uses in the chain are counted when it is the last.
    let mut uses = BTreeMap::from([(root, 0)]);
    while members.len() < MAX_OPS
        && let Some((id, count)) = uses.pop_last()
    {
        let Some(site) = planner.site(id) else {
            continue;
        };
        let Some(function) = function(&site) else {
            continue;
        };
        let is_private = planner.uses(id) == count && !site.is_constant;
        if id == root || (is_private && site.same_shape(site.result, planner.ty(root))) {
            members.push(Member { id, site, function });
            for operand in planner.operands(id) {
                *uses.entry(operand).or_default() += 1;
            }
        }
    }
    members.reverse();
    members
}

fn build(planner: &mut Planner, root: NodeId) -> Result<Step> {
    let members = members(planner, root);
    let mut inputs = IndexSet::new();
    for member in &members {
        inputs.extend(planner.operands(member.id));
    }
    inputs.retain(|input| members.iter().all(|member| member.id != *input));

    // Values are numbered as the program has them: the inputs, and then what each instruction gives.
    let mut numbers: BTreeMap<NodeId, usize> = inputs.iter().copied().zip(0..).collect();
    let mut program = Vec::new();
    let last_number = |program: &[Instruction]| inputs.len() + program.len() - 1;
    for Member { id, site, function } in &members {
        let operands = planner.operands(*id);
        let from: Vec<usize> = operands.iter().map(|operand| numbers[operand]).collect();
        match *function {
            Function::Unary(unary) => program.push(Instruction::Unary(unary, from[0])),
            Function::Binary(binary) => program.push(Instruction::Binary(binary, from[0], from[1])),
            Function::Select => program.push(Instruction::Select(from[0], from[1], from[2])),
            Function::FromTruth => {
                let copy = Unary::Activation(Activation::Identity);
                program.push(Instruction::Unary(copy, from[0]));
            }
            Function::Power => {
                let mut product = from[0];
                for _ in 1..exponent(site).expect("the chain took the power") {
                    program.push(Instruction::Binary(Binary::Mul, product, from[0]));
                    product = last_number(&program);
                }
            }
        }
        numbers.insert(*id, last_number(&program));
    }

    let name = join(members.iter().map(|member| member.site.op.name()), "+");
    let ids = members.iter().map(|member| member.id);
    Ok(Step {
        absorbed: ids.filter(|&id| id != root).collect(),
        ..Step::running(name, Vec::from_iter(inputs), Chain(program))
    })
}

struct Chain(Vec<Instruction>);

impl Routine for Chain {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (order, mut layouts) = call.broadcast_operands();
        let mut sources = SmallVec::<[Source; 8]>::new();
        for operand in call.operands {
            sources.push(match operand.value.dtype {
                DType::Bool => Source::Flags(operand.elements()),
                _ => Source::Floats(operand.elements()),
            });
        }
        map(call.cpu, &self.0, &sources, &mut layouts, floats(out));
        Ok(stored_as(call.shape, &order))
    }
}
