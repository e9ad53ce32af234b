//! Runs both sides of a rewrite on numbers, and keeps the smallest case in which they differ.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::budget::{Budget, ensure_countable};
use super::data::Data;
use super::draw::draw_sizes;
use super::judge::{Claim, Run};
use super::landmarks::Landmarks;
use super::probe::{self, Instance, Probe, Steering};
use crate::dim::{Dim, Sizes};
use crate::error::{ErrorKind, Result, error};
use crate::graph::{Builder, Graph};
use crate::lang::{Host, Rule};
use crate::op::{Kind, NodeId};
use crate::random::Random;
use crate::tensor::Tensor;

/// Runs take these in turn, plainest first. `None` stands for numbers around those of the rule.
const KINDS: [Option<Data>; 13] = [
    Some(Data::Positive),
    Some(Data::AWKWARD),
    Some(Data::AWKWARD),
    Some(Data::Ordinary),
    None,
    Some(Data::Large),
    Some(Data::Clustered),
    Some(Data::Tiny),
    Some(Data::Greatest),
    Some(Data::Edges),
    Some(Data::Huge),
    Some(Data::NOT_FINITE),
    Some(Data::NOT_FINITE),
];

/// A step through the kinds that visits all, and gives the few runs of an instance different ones.
const STRIDE: usize = 3;

/// How many runs an example gets, and how many an instance that is made up.
pub const EXAMPLE_RUNS: usize = KINDS.len();
pub const INSTANCE_RUNS: usize = 4;

/// A case with no elements shows least, so it counts as this much larger.
const EMPTY_PENALTY: usize = 1000;

/// What the test of one form has found so far.
pub struct Trial {
    pub landmarks: Landmarks,
    pub random: Random,
    pub instances: usize,
    /// A counterexample, with its size.
    smallest: Option<(usize, String)>,
    budget: Budget,
    /// How many runs there have been, which decides the kind of data of the next.
    turn: usize,
    /// For each input, values that the solver has suggested.
    suggested: Vec<Vec<Tensor>>,
}

impl Trial {
    pub fn new(landmarks: Landmarks) -> Self {
        Self {
            landmarks,
            random: Random::new(0),
            instances: 0,
            smallest: None,
            budget: Budget::new(),
            turn: 0,
            suggested: Vec::new(),
        }
    }

    pub fn is_refuted(&self) -> bool {
        self.smallest.is_some()
    }

    pub fn counterexample(self) -> Option<String> {
        self.smallest.map(|(_, text)| text)
    }

    fn would_keep(&self, size: usize) -> bool {
        self.smallest
            .as_ref()
            .is_none_or(|(smallest, _)| size < *smallest)
    }

    /// Keeps a counterexample of this size if it is the smallest so far.
    pub fn offer(&mut self, size: usize, text: impl FnOnce() -> String) {
        if self.would_keep(size) {
            self.smallest = Some((size, text()));
        }
    }

    /// Tries an instance that the solver suggests, on its values and then on the usual ones.
    pub fn replay(&mut self, rule: &Rule, mut instance: Instance, values: Vec<Vec<Tensor>>) {
        let targets = probe::targets(instance.probe.rules(), rule, &self.landmarks.integers);
        let (firings, _) = instance.rewrite(rule, &targets, Steering::Ignored);
        let pairs: Vec<_> = firings
            .into_iter()
            .flat_map(|firing| firing.pairs)
            .collect();
        self.budget = Budget::new();
        for suggested in [values, Vec::new()] {
            self.suggested = suggested;
            if !self.is_refuted() {
                // If it cannot be run, the model was spurious.
                self.compare(&instance.probe, &pairs, Claim::of(rule), EXAMPLE_RUNS)
                    .ok();
            }
        }
    }

    /// Compares each pair of sides in so many runs. An error, if there are pairs, says why none ran.
    pub fn compare(
        &mut self,
        probe: &Probe,
        pairs: &[[NodeId; 2]],
        claim: Claim,
        runs: usize,
    ) -> Result<()> {
        let Some(&[first, _]) = pairs.first() else {
            return Ok(());
        };
        let graph = probe.closed(first);
        let plain = |sides: [NodeId; 2]| sides.map(|side| graph.resolve(side, &|_| false));
        let mut seen = IndexSet::new();
        let mut has_run = false;
        let mut failure = None;
        for &sides in pairs.iter().filter(|&&sides| seen.insert(plain(sides))) {
            // Sides that are the same primitives cannot differ, so they need only be seen to run.
            let is_trivial = plain(sides)[0] == plain(sides)[1] && runs < EXAMPLE_RUNS;
            for _ in 0..runs {
                match self.run(&graph, sides, claim) {
                    Ok(()) => has_run = true,
                    Err(error) => failure = failure.or(Some(error)),
                }
                if has_run && is_trivial {
                    break;
                }
            }
        }
        self.instances += usize::from(has_run);
        match failure {
            Some(error) if !has_run => Err(error),
            _ => Ok(()),
        }
    }

    /// An error if the left side cannot run on this data, which says nothing about the rule.
    fn run(&mut self, graph: &Graph, sides: [NodeId; 2], claim: Claim) -> Result<()> {
        let kind = self.turn * STRIDE % KINDS.len();
        self.turn += 1;
        let sizes = match draw_sizes(graph, &self.landmarks, &mut self.random) {
            Some(sizes) => sizes,
            // The first run of a form is that of an example, which is worth a thorough search.
            None if self.turn == 1 => graph.sizes_near(Sizes::default(), &mut |_| 1)?,
            None => return Err(error!(Input, "found no sizes that meet the constraints")),
        };
        // Of two cases of one size, the one with plainer numbers is shown.
        let size = case_size(graph, sides[0], &sizes)
            .saturating_mul(KINDS.len())
            .saturating_add(kind);
        if !self.would_keep(size) {
            return Ok(());
        }
        let inputs = graph.inputs.iter().map(|input| input.node);
        let nodes = graph.needed_by(inputs.chain(sides), &|_| false);
        self.budget.spend(graph, &nodes, &sizes)?;
        let inputs = self.inputs(graph, &nodes, &sizes, KINDS[kind], claim)?;

        ensure_countable(graph, &nodes, &inputs)?;

        let resolver = crate::onnx::resolver(graph);
        let evaluate = |side: NodeId| -> Result<Tensor> {
            Ok(graph
                .evaluate_nodes(&inputs, &[side], &*resolver)?
                .remove(0))
        };
        let left = evaluate(sides[0])?;
        let run = Run {
            graph,
            sides,
            inputs: &inputs,
            sizes: &sizes,
        };
        if sides[0] == sides[1] {
            return Ok(());
        }
        let verdict = match evaluate(sides[1]) {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
            Err(error) => Some(format!("the right side fails: {error}")),
            Ok(right) => run.disagreement(&left, &right, claim)?,
        };
        if let Some(verdict) = verdict {
            self.offer(size, || {
                let graph = runnable(&run).unwrap_or_else(|error| format!("; {error}"));
                format!("; {}\n{graph}", verdict.replace('\n', " "))
            });
        }
        Ok(())
    }

    fn inputs(
        &mut self,
        graph: &Graph,
        nodes: &[NodeId],
        sizes: &Sizes,
        kind: Option<Data>,
        claim: Claim,
    ) -> Result<Vec<Tensor>> {
        let random = &mut self.random;
        let kind = match kind {
            Some(kind) => kind,
            None if self.landmarks.numbers.is_empty() => Data::Ordinary,
            None => Data::Among(&self.landmarks.numbers),
        };
        // In half of the runs one input has that kind of data, and the others have mild data.
        let singled_out = random.below(graph.inputs.len().max(1));
        let is_for_all = random.below(2) == 0;
        let indexed = indexed_sizes(graph, nodes, sizes);
        let mut tensors = Vec::new();
        for (position, input) in graph.inputs.iter().enumerate() {
            let ty = graph.ty(input.node);
            let Some((dtype, shape)) = ty.and_then(|ty| Some((ty.dtype, ty.shape_at(sizes)?)))
            else {
                return Err(error!(
                    Input,
                    "input `{}` has no shape at these sizes",
                    input.name()
                ));
            };
            if let Some(values) = self
                .suggested
                .get(position)
                .filter(|values| !values.is_empty())
            {
                let bytes =
                    (0..shape.iter().product()).flat_map(|_: usize| random.pick(values).bytes());
                tensors.push(Tensor::from_bytes(
                    dtype,
                    &shape,
                    bytes.copied().collect::<Vec<u8>>(),
                )?);
                continue;
            }
            let mut data = kind;
            if claim != Claim::Exact {
                data = data.with_room_to_round(dtype);
            }
            // The product of two huge numbers overflows, in whatever order it is taken.
            let is_vast = matches!(data, Data::Huge | Data::Greatest | Data::Heavy)
                && dtype.range().is_none();
            let is_alone = !is_for_all || (is_vast && claim != Claim::Exact);
            if is_alone && position != singled_out && kind != Data::Positive {
                data = *random.pick(&[Data::Ordinary, Data::Positive, Data::AWKWARD]);
            }
            let positions;
            if let Some(&size) = indexed.get(&input.node)
                && (kind == Data::Positive || random.below(8) > 0)
            {
                let negative = if dtype.range().is_some_and(|range| range.0 < 0) {
                    [-1, -size]
                } else {
                    [0, 0]
                };
                let within = random.below(size.max(1) as usize) as i64;
                positions = [0, size - 1, within, size / 2, negative[0], negative[1]]
                    .map(|position| position as f64);
                data = Data::Among(&positions);
            }
            tensors.push(data.tensor(dtype, &shape, random)?);
        }
        Ok(tensors)
    }
}

/// For each tensor whose elements end up as indices, the shortest axis that they index.
fn indexed_sizes(graph: &Graph, nodes: &[NodeId], sizes: &Sizes) -> FxHashMap<NodeId, i64> {
    let mut indexed = FxHashMap::<NodeId, i64>::default();
    for &id in nodes.iter().rev() {
        let node = graph.node(id);
        let params = node.op.params();
        let argument = |names: &[&str]| {
            Some(&node.args[params.iter().position(|param| names.contains(&param.0))?])
        };
        let own = indexed.get(&id).copied();
        let mut demand = |operand: NodeId, size: i64| {
            let shortest = indexed
                .entry(graph.resolve(operand, &|_| false))
                .or_insert(size);
            *shortest = size.min(*shortest);
        };
        if let Some(indices) =
            argument(&["indices", "taps"]).and_then(|indices| indices.as_tensor())
            && let Some(axis) = argument(&["axis"]).and_then(|axis| axis.as_int())
            && let Some(ty) = node.args[0].as_tensor().and_then(|x| graph.ty(x))
            && let Some(size) = ty.shape.get(axis as usize).and_then(|dim| dim.at(sizes))
        {
            demand(indices, size);
        }
        if let Some(size) = own
            && (matches!(node.op.kind(), Some(Kind::View | Kind::Move)) || node.op.is("cast"))
        {
            for data in crate::op::Args(&node.args[..1]).operands() {
                demand(data, size);
            }
        }
    }
    indexed
}

/// How much a reader has to take in: the axes and the elements of the left side.
fn case_size(graph: &Graph, left: NodeId, sizes: &Sizes) -> usize {
    let count = |id: NodeId| {
        graph
            .ty(id)
            .and_then(|ty| ty.count().at(sizes))
            .unwrap_or(0) as usize
    };
    let rank = |id: NodeId| graph.ty(id).map_or(0, |ty| ty.rank());
    let start = if count(left) == 0 { EMPTY_PENALTY } else { 0 };
    let nodes = graph.needed_by([left], &|_| true);
    nodes.into_iter().fold(start, |total, id| {
        total.saturating_add(rank(id) + count(id))
    })
}

/// Both sides as the outputs of a graph in which the inputs are constants.
fn runnable(run: &Run) -> Result<String> {
    let graph = run.graph;
    let mut builder = Builder::with_rules(&graph.rules);
    let mut copies = FxHashMap::default();
    for id in graph.needed_by(run.sides, &|_| true) {
        let node = graph.node(id);
        let copy = match graph.inputs.iter().position(|input| input.node == id) {
            Some(input) => {
                let constant = builder.constant(run.inputs[input].clone())?;
                builder.name(constant, graph.inputs[input].name());
                constant
            }
            None => {
                let fixed = |dim: &Dim| dim.at(run.sizes).map_or_else(|| dim.clone(), Dim::from);
                let args = node
                    .args
                    .iter()
                    .map(|arg| arg.map(&|operand| copies[&operand], &fixed));
                builder.repeat(&node.op, args.collect())?
            }
        };
        copies.insert(id, copy);
    }
    builder.output("left", copies[&run.sides[0]])?;
    builder.output("right", copies[&run.sides[1]])?;
    Ok(builder.finish()?.to_string())
}
