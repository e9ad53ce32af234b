//! Skips the rows of padded tokens in products, where no output depends on them.
//!
//! A token is *dead* if the attentions' shared mask `[batch, 1, 1, seq]` hides it, no slice reads it, and
//! no gate, such as the mask of mean pooling, lets it through. Going back from the outputs, a tensor
//! may skip its dead rows if every user ignores them, or only passes them on to dead rows of its own.
//!
//! Tensors keep their padded shape. A product writes zeros in its dead rows, and the ops that may
//! pass those on all keep finite numbers finite, so a weight or a gate of 0 does hide them. A NaN in a
//! padded row would have spread, and now does not, so exact plans skip nothing.

use rustc_hash::{FxHashMap, FxHashSet};

use super::call::{Call, Spare};
use super::planner::Planner;
use crate::dim::Dim;
use crate::error::Result;
use crate::graph::{Builder, Graph};
use crate::kernel::Activation;
use crate::op::{NodeId, Type};
use crate::tensor::DType;

/// A mask this low swallows any score, so its token gets no weight beside one with a higher mask.
const HIDING: f32 = -1e30;

/// The most tokens of a slice that are kept live. A longer slice needs all the rows of its operand.
const MAX_SLICED: usize = 4;

/// What decides which tokens are live, and the products that compute only those.
pub struct Padding {
    mask: NodeId,
    /// Factors `[batch, seq, 1]`. A token is live where one is not 0.
    gates: Vec<NodeId>,
    /// The tokens that slices read.
    sliced: Vec<Dim>,
    products: FxHashSet<NodeId>,
}

/// Which rows of a tensor its users read.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    /// Those of live tokens. The batch is axis 0, and the tokens lie along this axis.
    Live(usize),
    All,
}

struct Analysis<'p, 'g> {
    planner: &'p Planner<'g>,
    /// For each node, whether it can be computed before any product.
    is_early: Vec<bool>,
    batch: &'g Dim,
    tokens: &'g Dim,
    padding: Padding,
}

/// The mask `[batch, 1, 1, seq]` that most of the attentions among `nodes` have.
fn shared_mask(graph: &Graph, nodes: &[NodeId]) -> Option<NodeId> {
    let mut counts = FxHashMap::<NodeId, usize>::default();
    for node in nodes.iter().map(|&id| graph.node(id)) {
        if !node.op.is("attention") {
            continue;
        }
        let mask = node.args().tensor(3);
        if let Some(Type { dtype, shape }) = graph.ty(mask)
            && let [_, heads, queries, _] = &shape[..]
            && *dtype == DType::F32
            && heads.is(1)
            && queries.is(1)
        {
            *counts.entry(mask).or_default() += 1;
        }
    }
    let most_used = counts
        .into_iter()
        .max_by_key(|&(mask, count)| (count, mask));
    most_used.map(|(mask, _)| mask)
}

fn is_product(planner: &Planner, id: NodeId) -> bool {
    let op = &planner.node(id).op;
    op.is("linear") || op.is("matmul") || op.is("block-linear")
}

impl Padding {
    /// `nodes` are those that the plan computes, in order.
    pub fn find(planner: &Planner, nodes: &[NodeId]) -> Option<Self> {
        let mask = planner.resolve(shared_mask(planner.graph, nodes)?);
        let mut is_early = vec![true; planner.graph.nodes.len()];
        for &id in nodes.iter().filter(|&&id| !planner.is_constant(id)) {
            let sources = planner.dependencies(id);
            is_early[id.index()] =
                !is_product(planner, id) && sources.iter().all(|source| is_early[source.index()]);
        }
        if !is_early[mask.index()] {
            return None;
        }
        let mut analysis = Analysis {
            planner,
            is_early,
            batch: &planner.ty(mask).shape[0],
            tokens: &planner.ty(mask).shape[3],
            padding: Self {
                mask,
                gates: Vec::new(),
                sliced: Vec::new(),
                products: FxHashSet::default(),
            },
        };
        analysis.run(nodes);
        Some(analysis.padding).filter(|padding| !padding.products.is_empty())
    }

    /// The tensors that tell which tokens are live. They must be computed before any product.
    pub fn sources(&self) -> impl Iterator<Item = NodeId> {
        [self.mask].into_iter().chain(self.gates.iter().copied())
    }

    /// How the step of a product finds its live rows, if it may skip the others. What runs must read
    /// for that is added to `operands`.
    pub fn live_rows(&self, product: NodeId, operands: &mut Vec<NodeId>) -> Option<LiveRows> {
        if !self.products.contains(&product) {
            return None;
        }
        let mask = operands.len();
        operands.extend(self.sources());
        Some(LiveRows {
            mask,
            gates: mask + 1..operands.len(),
            sliced: self.sliced.clone(),
        })
    }
}

impl Analysis<'_, '_> {
    fn run(&mut self, nodes: &[NodeId]) {
        let planner = self.planner;
        let outputs = planner.graph.outputs.iter();
        let mut demands: FxHashMap<NodeId, Demand> = outputs
            .map(|(_, output)| (planner.resolve(*output), Demand::All))
            .collect();
        for &id in nodes.iter().rev() {
            // A node that nothing reads binds a size.
            let demand = demands.get(&id).copied().unwrap_or(Demand::All);
            if demand == Demand::Live(1) && self.is_row_product(id) {
                self.padding.products.insert(id);
            }
            for (position, operand) in planner.operands(id).into_iter().enumerate() {
                let own = match self.token_axis(id, demand, position) {
                    Some(axis) if self.has_tokens(operand, axis) => Demand::Live(axis),
                    _ => Demand::All,
                };
                let joined = demands.entry(operand).or_insert(own);
                if *joined != own {
                    *joined = Demand::All;
                }
            }
        }
    }

    /// Whether a node multiplies `[batch, seq, features]` by one matrix.
    fn is_row_product(&self, id: NodeId) -> bool {
        let rank = |at| self.planner.ty(self.planner.operand(id, at)).rank();
        let is_blocks = self.planner.node(id).op.is("block-linear");
        is_product(self.planner, id) && rank(0) == 3 && (is_blocks || rank(1) == 2)
    }

    /// Whether a tensor of floats has the batch first, and the tokens along `axis`.
    fn has_tokens(&self, id: NodeId, axis: usize) -> bool {
        let Some(ty) = self.planner.graph.ty(id) else {
            return false;
        };
        let same = |a, b| self.planner.graph.facts.same(a, b);
        ty.dtype == DType::F32
            && (1..ty.rank()).contains(&axis)
            && same(&ty.shape[0], self.batch)
            && same(&ty.shape[axis], self.tokens)
    }

    /// The axis along which `user`, of which `demand` is read, reads only live tokens of an operand.
    fn token_axis(&mut self, user: NodeId, demand: Demand, position: usize) -> Option<usize> {
        let site = self.planner.site(user)?;
        let op = site.op.builtin_name()?;
        let operand = site.operands[position];
        let is_key_or_value = op == "attention" && matches!(position, 1 | 2);
        if is_key_or_value {
            let is_masked = self.planner.operand(user, 3) == self.padding.mask;
            return is_masked.then_some(2);
        }
        let Demand::Live(axis) = demand else {
            return match op {
                "slice" => self.keep_sliced(user),
                "mul" => self.keep_gated(user, 1 - position),
                _ => None,
            };
        };
        let is_own_axis = |other: usize| other == 0 || other == axis;
        let is_row = axis + 1 < operand.rank();
        let passes_rows_on = match op {
            "transpose" => {
                let order = site.args.sizes(1);
                return (order[0] == 0).then_some(order[axis]);
            }
            "reshape" => return self.regrouped_axis(operand, site.result, axis),
            "add" | "sub" | "mul" | "neg" => true,
            "slice" | "concat" => !is_own_axis(site.args.size(1)),
            "layer-norm" => is_row && site.args.float(3) > 0.0,
            "rms-norm" => is_row && site.args.float(2) > 0.0,
            "attention" => position == 0 && axis == 2,
            // The operands of an epilogue come after the weights, and are read element by element.
            "linear" | "matmul" | "block-linear" => {
                position != 1 && is_row && self.is_row_product(user)
            }
            other => Activation::named(other).is_some(),
        };
        (passes_rows_on && operand.rank() == site.result.rank()).then_some(axis)
    }

    /// The axis of `before` that a reshape to `after` leaves whole, as its `axis`.
    fn regrouped_axis(&self, before: &Type, after: &Type, axis: usize) -> Option<usize> {
        let same = |a: &Dim, b: &Dim| self.planner.graph.facts.same(a, b);
        let outer: Dim = after.shape[..axis].iter().product();
        (1..before.rank()).find(|&own| {
            same(&before.shape[own], &after.shape[axis])
                && same(&before.shape[..own].iter().product(), &outer)
        })
    }

    /// Makes the few tokens that a slice reads live.
    fn keep_sliced(&mut self, slice: NodeId) -> Option<usize> {
        let args = self.planner.args(slice);
        let axis = args.size(1);
        let count = args.dim(3).as_size().filter(|&count| count <= MAX_SLICED)?;
        let start = args.dim(2);
        if !self.has_tokens(self.planner.operand(slice, 0), axis) || start.depends_on_data() {
            return None;
        }
        for at in 0..count as i64 {
            self.padding.sliced.push(start + at * args.int(4));
        }
        Some(axis)
    }

    /// Makes live the tokens at which operand `factor` of a product of elements is not 0.
    fn keep_gated(&mut self, product: NodeId, factor: usize) -> Option<usize> {
        let gate = self.planner.operand(product, factor);
        let rank = |id| self.planner.ty(id).rank();
        let gated = self.planner.operand(product, 1 - factor);
        let is_gate = self.is_early[gate.index()]
            && self.has_tokens(gate, 1)
            && (rank(gate), rank(gated)) == (3, 3)
            && self.planner.ty(gate).shape[2].is(1);
        // What is early is computed for every token, and may be a gate itself.
        if !is_gate || self.is_early[gated.index()] {
            return None;
        }
        if !self.padding.gates.contains(&gate) {
            self.padding.gates.push(gate);
        }
        Some(1)
    }
}

/// Where a step finds what tells the live tokens, among its operands.
pub struct LiveRows {
    mask: usize,
    gates: std::ops::Range<usize>,
    sliced: Vec<Dim>,
}

impl LiveRows {
    /// The rows of `[batch * seq]` that are live in this run, in order, unless all are.
    pub fn find<'a>(&self, call: &Call<'a>) -> Result<Option<Spare<'a, usize>>> {
        let mask = call.dense::<f32>(self.mask)?;
        let is_hiding = |value: &f32| *value <= HIDING;
        if !mask.iter().any(is_hiding) {
            return Ok(None);
        }
        let tokens = call.layout(self.mask).shape[3];
        let mut is_live = call.spare::<u8>(mask.len())?;
        for (is_live, mask) in is_live.chunks_mut(tokens).zip(mask.chunks(tokens)) {
            // Where every token is hidden, none is hidden more than another.
            let is_all_hidden = mask.iter().all(is_hiding);
            for (is_live, value) in is_live.iter_mut().zip(mask) {
                *is_live = u8::from(is_all_hidden || !is_hiding(value));
            }
            for token in &self.sliced {
                is_live[call.size(token)?] = 1;
            }
        }
        for gate in self.gates.clone() {
            for (is_live, &factor) in is_live.iter_mut().zip(call.dense::<f32>(gate)?.iter()) {
                *is_live |= u8::from(factor != 0.0);
            }
        }
        let live = || (0..is_live.len()).filter(|&row| is_live[row] == 1);
        let mut rows = call.spare(live().count())?;
        for (place, row) in rows.iter_mut().zip(live()) {
            *place = row;
        }
        Ok(Some(rows))
    }
}

/// The graph with zeros at the padded tokens of each output `[batch, seq, features]`. Those rows then
/// need not be computed either.
pub fn zero_padded_outputs(graph: Graph) -> Result<Graph> {
    let Some(mask) = shared_mask(&graph, &graph.live(&|_| true)) else {
        return Ok(graph);
    };
    let shape = &graph.ty(mask).expect("the mask has a type").shape;
    let column = [shape[0].clone(), shape[3].clone(), 1.into()];
    let mut builder = Builder::resume(graph);
    let is_hidden = builder.call("less-equal", (mask, HIDING))?;
    let zero = builder.constant(crate::Tensor::scalar(0f32))?;
    let gate = builder.call("where", (is_hidden, zero, 1.0))?;
    let gate = builder.call("reshape", (gate, &column[..]))?;
    for at in 0..builder.graph().outputs.len() {
        let (_, output) = builder.graph().outputs[at];
        let has_token_rows = builder.type_of(output).is_some_and(|ty| {
            let facts = &builder.graph().facts;
            ty.dtype == DType::F32
                && ty.rank() == 3
                && facts.same_shape(&ty.shape[..2], &column[..2])
        });
        if has_token_rows {
            builder.graph_mut().outputs[at].1 = builder.call("mul", (output, gate))?;
        }
    }
    builder.finish()
}
