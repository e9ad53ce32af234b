//! Evaluates both sides of a rewrite on numbers, and keeps the smallest case in which they differ.

use num_complex::Complex64;

use super::probe::Probe;
use crate::dim::{Dim, Sizes};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::graph::{Builder, Graph};
use crate::lang::{Node, Op};
use crate::op::{INPUT, NodeId, Type};
use crate::random::Random;
use crate::tensor::{DType, Tensor, element_count};

/// Numbers that plausible identities forget: 0, negative ones, and ones that do not divide evenly.
pub const AWKWARD: &[f64] = &[
    0.0, 0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 7.0, 0.5, -0.5, 1.5,
];

/// Numbers past the ends of arithmetic, and of the narrow dtypes.
const EXTREME: &[f64] = &[
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    -0.0,
    1.0,
    -2.0,
    300.0,
    -129.0,
    70001.5,
];

/// Each instance runs on each kind of data, at new sizes. No kind at all gives valid indices.
const KINDS: [Option<&[f64]>; 6] = [
    None,
    Some(&[]),
    Some(AWKWARD),
    Some(AWKWARD),
    Some(EXTREME),
    Some(EXTREME),
];

const SIZES: [i64; 8] = [0, 1, 1, 2, 2, 3, 3, 5];

/// A run is left out if a tensor of it has more elements than this.
const MAX_ELEMENTS: i64 = 1 << 16;

/// And so it is if an op of it does more arithmetic than this.
const MAX_WORK: f64 = 1e6;

/// The most elements of a tensor that is made up.
const MAX_NUMBERS: usize = 1 << 24;

/// A tensor of numbers from `choices` or, if there are none, of any small ones.
pub fn numbers(
    dtype: DType,
    shape: &[usize],
    choices: &[f64],
    random: &mut Random,
) -> Result<Tensor> {
    let reach = if dtype.is_integer() { 6.0 } else { 2.0 };
    let mut part = || match choices {
        _ if dtype == DType::Bool => random.below(2) as f64,
        [] => reach * (2.0 * random.unit() - 1.0),
        _ => *random.pick(choices),
    };
    let number = |_| Complex64::new(part(), if dtype.is_complex() { part() } else { 0.0 });
    let count = element_count(shape)?;
    ensure!(
        count <= MAX_NUMBERS,
        Limit,
        "a constant of {count} elements is too large to try"
    );
    let values: Vec<Complex64> = (0..count).map(number).collect();
    match dtype.range() {
        Some(_) => Tensor::new(shape, values.iter().map(|z| z.re as i64).collect())?.cast(dtype),
        None => Tensor::narrow(dtype, shape, &values),
    }
}

#[derive(Default)]
pub struct Evidence {
    pub instances: usize,
    /// A counterexample, with its size.
    pub smallest: Option<(usize, String)>,
}

impl Evidence {
    /// Keeps a counterexample of this size if it is the smallest so far.
    pub fn offer(&mut self, size: usize, text: impl FnOnce() -> String) {
        if self
            .smallest
            .as_ref()
            .is_none_or(|smallest| size < smallest.0)
        {
            self.smallest = Some((size, text()));
        }
    }

    /// Compares `start` with each result. If no run was possible, gives a reason.
    pub fn compare(
        &mut self,
        probe: &Probe,
        start: NodeId,
        results: &[NodeId],
        rounds: bool,
        random: &mut Random,
    ) -> Option<Error> {
        let graph = (!results.is_empty()).then(|| closed(probe.builder.graph(), start))?;
        let (mut ran, mut failure) = (false, None);
        for (&result, kind) in results
            .iter()
            .flat_map(|result| KINDS.map(|kind| (result, kind)))
        {
            match self.run(&graph, [start, result], kind, rounds, random) {
                Ok(()) => ran = true,
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        self.instances += usize::from(ran);
        failure.filter(|_| !ran)
    }

    /// An error if the left side cannot run on this data, which says nothing about the rule.
    fn run(
        &mut self,
        graph: &Graph,
        sides: [NodeId; 2],
        kind: Option<&[f64]>,
        rounds: bool,
        random: &mut Random,
    ) -> Result<()> {
        let sizes = graph.sizes_near(Sizes::default(), &mut |_| *random.pick(&SIZES))?;
        let counts = graph
            .nodes
            .iter()
            .filter_map(|node| node.info.ty.as_ref()?.count().at(&sizes));
        if counts.max() > Some(MAX_ELEMENTS) {
            return Err(error!(Limit, "a tensor has over {MAX_ELEMENTS} elements"));
        }
        let is_light = |node| work(graph, node, &sizes).is_none_or(|work| work <= MAX_WORK);
        ensure!(
            graph.nodes.iter().all(is_light),
            Limit,
            "an op takes over {MAX_WORK} operations"
        );
        let sample = |(_, tensor): (String, Tensor)| match kind {
            Some(choices) => numbers(tensor.dtype(), tensor.shape(), choices, random),
            None => Ok(tensor),
        };
        let samples =
            graph.inputs_at(&sizes, &mut Random::new(sizes.values().sum::<i64>() as u64))?;
        let inputs = samples
            .into_iter()
            .map(sample)
            .collect::<Result<Vec<_>>>()?;
        let resolver = crate::onnx::resolver(graph);
        let value = |side: NodeId| {
            Ok(graph
                .evaluate_nodes(&inputs, &[side], &*resolver)?
                .remove(0))
        };
        let left: Tensor = value(sides[0])?;
        let right: Result<Tensor> = value(sides[1]);
        let verdict = match &right {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error.clone()),
            Err(error) => Some(format!("the right side fails: {error}")),
            Ok(right) => {
                let extreme =
                    kind.is_some_and(|choices| choices.iter().any(|number| !number.is_finite()));
                disagreement(&left, right, rounds, extreme)?
                    .map(|how| format!("left is {left}, right is {right}{how}"))
            }
        };
        if let Some(verdict) = verdict {
            let nodes = graph.needed_by([sides[0]], &|_| true);
            let weight = |&id: &NodeId| {
                graph.ty(id).map_or(0, |ty| {
                    ty.rank() + ty.count().at(&sizes).unwrap_or(0) as usize
                })
            };
            // A case with no elements shows least, so it comes last.
            let size =
                nodes.iter().map(weight).sum::<usize>() + if left.is_empty() { 1000 } else { 0 };
            let text = || {
                runnable(graph, sides, &inputs, &sizes).unwrap_or_else(|error| format!("; {error}"))
            };
            self.offer(size, || {
                format!("; {}\n{}", verdict.replace('\n', " "), text())
            });
        }
        Ok(())
    }
}

/// The arithmetic of a primitive at these sizes.
fn work(graph: &Graph, node: &Node, sizes: &Sizes) -> Option<f64> {
    let Op::Primitive(op) = &node.op else {
        return None;
    };
    let shape = |ty: &Type| {
        ty.shape
            .iter()
            .map(|dim| Some(dim.at(sizes)? as f64))
            .collect::<Option<Vec<_>>>()
    };
    let operands: Option<Vec<_>> = node
        .args()
        .operands()
        .into_iter()
        .map(|id| shape(graph.ty(id)?))
        .collect();
    Some((op.flops)(&operands?, &shape(node.info.ty.as_ref()?)?))
}

/// The graph, with an input for each size that no input has yet.
fn closed(graph: &Graph, output: NodeId) -> Graph {
    let mut symbols = indexmap::IndexSet::new();
    for node in &graph.nodes {
        node.args().for_each_leaf(|leaf| {
            symbols.extend(leaf.as_dim().map(Dim::symbols).unwrap_or_default())
        });
    }
    symbols.extend(
        graph
            .constraints()
            .iter()
            .flat_map(|constraint| constraint.condition.symbols()),
    );
    symbols.retain(|symbol| {
        !symbol.starts_with('_') && !graph.inputs.iter().any(|input| input.binds(symbol))
    });
    let mut builder = Builder::resume(Graph {
        outputs: vec![("left".into(), output)],
        ..graph.clone()
    });
    for symbol in symbols {
        builder
            .input(
                &format!("size {symbol}"),
                DType::Bool,
                &[Dim::symbol(&symbol)],
            )
            .ok();
    }
    builder.graph().clone()
}

/// How the sides differ by more than the rule allows itself, if they do.
fn disagreement(
    left: &Tensor,
    right: &Tensor,
    rounds: bool,
    extreme: bool,
) -> Result<Option<&'static str>> {
    if (left.dtype(), left.shape()) != (right.dtype(), right.shape()) {
        return Ok(Some(": their types differ"));
    }
    if left.dtype().tolerance().is_none() {
        return Ok((left != right).then_some(""));
    }
    let (a, b) = (left.widen::<Complex64>()?, right.widen::<Complex64>()?);
    let near = right.differing(left)?.is_empty();
    Ok(match (rounds, extreme) {
        (true, true) => (a.iter().any(|z| z.is_nan()) && b.iter().all(|z| z.is_finite()))
            .then_some(": a NaN is hidden"),
        _ if !near => Some(""),
        (true, false) => None,
        (false, _) => (!a.iter().zip(&b).all(|(a, b)| a == b || a.is_nan()))
            .then_some(": they round differently, so the rule needs `(rounds)`"),
    })
}

/// Both sides as the outputs of a graph in which the inputs are constants.
fn runnable(graph: &Graph, sides: [NodeId; 2], inputs: &[Tensor], sizes: &Sizes) -> Result<String> {
    let mut builder = Builder::with_rules(&graph.rules);
    let mut copies = rustc_hash::FxHashMap::default();
    for id in graph.needed_by(sides, &|_| true) {
        let node = graph.node(id);
        let copy = match graph
            .inputs
            .iter()
            .position(|input| node.op.is(INPUT) && input.node == id)
        {
            Some(at) => {
                let constant = builder.constant(inputs[at].clone())?;
                builder.name(constant, graph.inputs[at].name());
                constant
            }
            None => {
                let fixed = |dim: &Dim| dim.at(sizes).map_or_else(|| dim.clone(), Dim::from);
                let args = node
                    .args
                    .iter()
                    .map(|arg| arg.map(&|operand| copies[&operand], &fixed));
                builder.repeat(&node.op, args.collect())?
            }
        };
        copies.insert(id, copy);
    }
    builder.output("left", copies[&sides[0]])?;
    builder.output("right", copies[&sides[1]])?;
    Ok(builder.finish()?.to_string())
}
