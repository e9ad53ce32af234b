//! Gives types to what follows an `if` whose branches differ in rank, as PyTorch's `squeeze` does.
//!
//! The rest of the graph is built once after each branch. If it cannot run after one of them, and
//! sizes decide the condition, that becomes a constraint and the `if` goes. Otherwise the rest moves
//! into both branches.

use indexmap::{IndexMap, IndexSet};

use crate::dim::{Dim, Symbol};
use crate::error::Result;
use crate::graph::control::{Control, Flow, Named};
use crate::graph::{Builder, Graph, Replay};
use crate::op::{Context, NodeId, SIZES, Value};
use crate::tensor::DType;

/// How many `if`s in a row may each double what follows them.
const MAX_SPLITS: usize = 3;

/// How many `if`s are looked at. Each builds the rest of its graph twice.
const MAX_TRIALS: usize = 32;

/// The graph with such `if`s split or removed, unless it has none or cannot be built again.
pub fn split_by_rank(graph: &Graph, may_copy: bool) -> Option<Graph> {
    let graphs = graph.with_bodies();
    let mut controls = graphs.iter().flat_map(|graph| graph.controls());
    if !controls.any(|(_, control)| differs_in_rank(control)) {
        return None;
    }
    let mut splitter = Splitter {
        trials: MAX_TRIALS,
        changes: 0,
    };
    let splits = if may_copy { MAX_SPLITS } else { 0 };
    let split = graph.rebuild(|builder, inputs| splitter.inline(builder, graph, inputs, splits));
    if splitter.changes == 0 {
        return None;
    }
    split.ok()
}

fn differs_in_rank(control: &Control) -> bool {
    let [then, otherwise] = &control.bodies[..] else {
        return false;
    };
    then.outputs()
        .zip(otherwise.outputs())
        .any(|pair| match pair {
            ((_, Some(a)), (_, Some(b))) => a.rank() != b.rank(),
            _ => false,
        })
}

struct Splitter {
    trials: usize,
    changes: usize,
}

impl Splitter {
    /// As [`Builder::inline`], with up to `splits` splits on each path.
    fn inline(
        &mut self,
        builder: &mut Builder,
        body: &Graph,
        arguments: &[NodeId],
        splits: usize,
    ) -> Result<Vec<NodeId>> {
        builder.adopt_envelope(body);
        let replay = Replay::start(body, builder, arguments)?;
        self.replay(builder, replay, &Replay::order(body), splits)
    }

    fn replay(
        &mut self,
        builder: &mut Builder,
        mut replay: Replay,
        nodes: &[NodeId],
        splits: usize,
    ) -> Result<Vec<NodeId>> {
        let source = replay.source;
        for (at, &id) in nodes.iter().enumerate() {
            let Some(control) = source.node(id).op.as_control() else {
                replay.node(builder, id)?;
                continue;
            };
            let build = |this: &mut Self, builder: &mut Builder, replay: &mut Replay| {
                replay.control(builder, id, &mut |builder, number, arguments| {
                    this.inline(builder, &control.bodies[number], arguments, splits)
                })
            };
            build(self, builder, &mut replay)?;
            let rest = &nodes[at..];
            let is_last = rest[1..].iter().all(|&id| source.as_result(id).is_some());
            if control.flow != Flow::If
                || self.trials == 0
                || is_last
                || !is_untyped_by_rank(builder.graph(), &replay.results[&id])
            {
                continue;
            }

            let trials = std::mem::take(&mut self.trials);
            let (trial, args) = self.move_into_branches(builder, &replay, rest, 0)?;
            self.trials = trials - 1;
            let condition = args[0].as_tensor().expect("an `if` has a condition");
            let required = match (&trial.bodies[0].failure, &trial.bodies[1].failure) {
                (None, Some(error)) => builder.size_relation(condition).map(|r| (r, error)),
                (Some(error), None) => builder
                    .size_relation(condition)
                    .map(|relation| (relation.negated(), error)),
                _ => None,
            };
            if let Some((relation, error)) = required {
                let name = source.call_name(id, &source.tensor_names());
                builder.blame(format!("{name}, after whose other branch {error},"));
                builder.require(relation.into())?;
                build(self, builder, &mut replay)?;
                self.changes += 1;
            } else if splits > 0 {
                let (control, args) =
                    self.move_into_branches(builder, &replay, rest, splits - 1)?;
                replay.pass_names(builder);
                self.changes += 1;
                return builder.add_control(control, args);
            }
        }
        replay.finish(builder)
    }

    /// An `if` that gives the source's outputs. The first of `nodes` is an `if`, and each new branch
    /// has that one's branch and then all the other nodes.
    fn move_into_branches(
        &mut self,
        builder: &mut Builder,
        outer: &Replay,
        nodes: &[NodeId],
        splits: usize,
    ) -> Result<(Control, Vec<Value>)> {
        let source = outer.source;
        let call = nodes[0];
        let control = source.node(call).op.as_control();
        let control = control.expect("the first node is an `if`");

        let mut read: IndexSet<NodeId> = source.outputs.iter().map(|output| output.1).collect();
        for &id in nodes {
            read.extend(source.node(id).args().operands());
            read.extend(source.node(id).meaning);
        }
        read.retain(|id| outer.copies.contains_key(id) && !source.node(*id).op.is_call());
        let names = source.tensor_names();
        let mut captures: Vec<Named> = Vec::new();
        for id in &read {
            let name = names[id.index()].as_deref().unwrap_or("captured");
            captures.push((name, outer.copies[id]));
        }
        // The sizes that are known so far enter as tensors that hold them.
        let mut sizes: IndexMap<&Symbol, &Dim> = outer.sizes.0.iter().collect();
        sizes.sort_keys();
        for (symbol, &size) in &sizes {
            let scalar = builder.call(SIZES, (DType::I64, [0; 0], [size]))?;
            captures.push((symbol, scalar));
        }

        let condition = outer.copy(source.node(call).args().tensor(0))?;
        builder.build_if(condition, &captures, &mut |builder, side, arguments| {
            let (tensors, scalars) = arguments.split_at(read.len());
            let mut replay = Replay::new(source);
            replay
                .copies
                .extend(read.iter().copied().zip(tensors.iter().copied()));
            for (&symbol, &scalar) in sizes.keys().zip(scalars) {
                if let Some([size]) = builder.info(scalar).contents.as_deref() {
                    replay.sizes.0.insert(symbol.clone(), size.clone());
                }
            }
            let operands: Vec<NodeId> = replay.operands(call)?.into_iter().flatten().collect();
            let results = self.inline(builder, &control.bodies[side], &operands[1..], splits)?;
            replay.results.insert(call, results);
            builder.graph_mut().envelope = None;
            self.replay(builder, replay, &nodes[1..], splits)
        })
    }
}

/// Whether one of `results` has no type because the branches of its `if` differ in rank.
fn is_untyped_by_rank(graph: &Graph, results: &[NodeId]) -> bool {
    results.iter().any(|&id| {
        let call = graph.as_result(id).map(|(call, _)| graph.node(call));
        let control = call.and_then(|call| call.op.as_control());
        graph.ty(id).is_none() && control.is_some_and(|control| differs_in_rank(control))
    })
}
