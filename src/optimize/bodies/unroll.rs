//! Replaces each short `loop` and `scan` whose trips are known by a copy of its body for each trip.

use crate::dim::Dim;
use crate::error::{Result, ensure, error};
use crate::graph::control::{Control, Flow, Stack};
use crate::graph::{Builder, Graph, Replay};
use crate::lang::Op;
use crate::op::{Context, NodeId};

/// The most trips of one loop, and the most nodes that the graph around it may come to.
const MAX_TRIPS: usize = 64;
const MAX_NODES: usize = 500_000;

/// The graph with such loops unrolled at every depth, unless it has none.
pub fn unroll(graph: &Graph) -> Option<Graph> {
    let mut unroller = Unroller {
        unrolled: 0,
        budget: MAX_NODES,
    };
    let result = graph.rebuild(|builder, inputs| unroller.inline(builder, graph, inputs));
    if unroller.unrolled == 0 {
        return None;
    }
    result.ok()
}

struct Unroller {
    unrolled: usize,
    /// How many more nodes the copies of bodies may have, those that are taken back included.
    budget: usize,
}

impl Unroller {
    fn inline(
        &mut self,
        builder: &mut Builder,
        body: &Graph,
        arguments: &[NodeId],
    ) -> Result<Vec<NodeId>> {
        builder.adopt_envelope(body);
        let mut replay = Replay::start(body, builder, arguments)?;
        for id in Replay::order(body) {
            let Some(control) = body.node(id).op.as_control() else {
                replay.node(builder, id)?;
                continue;
            };
            let operands = replay.operands(id)?;
            if control.flow != Flow::If
                && !draws(&control.bodies[0])
                && let Ok(results) =
                    builder.speculate(|builder| self.trips(builder, control, operands))
            {
                replay.results.insert(id, results);
                self.unrolled += 1;
                continue;
            }
            replay.control(builder, id, &mut |builder, number, arguments| {
                self.inline(builder, &control.bodies[number], arguments)
            })?;
        }
        replay.finish(builder)
    }

    /// Adds every trip, and returns the results. An error if the trips are many, or not known.
    fn trips(
        &mut self,
        builder: &mut Builder,
        control: &Control,
        operands: Vec<Option<NodeId>>,
    ) -> Result<Vec<NodeId>> {
        let unknown = || error!(Target, "the trips are not known");
        let body = &control.bodies[0];
        let count = count(builder, control, &operands).ok_or_else(unknown)?;
        let mut condition = match control.flow {
            Flow::Loop => operands[1],
            _ => None,
        };
        let operands: Vec<NodeId> = operands[control.first_carried()..]
            .iter()
            .flatten()
            .copied()
            .collect();
        let mut state = operands.clone();
        let mut slices = vec![Vec::new(); control.stacked.len()];
        for trip in 0..count {
            let going = condition.map_or(Some(true), |id| builder.known_truth(id));
            if !going.ok_or_else(unknown)? {
                break;
            }
            ensure!(
                trip < MAX_TRIPS && body.nodes.len() <= self.budget,
                Limit,
                "the loop is too long"
            );
            self.budget -= body.nodes.len();
            let mut arguments = Vec::new();
            if let Flow::Scan(scanned) = &control.flow {
                for (at, along) in (control.carried..).zip(scanned) {
                    let place = if along.backward {
                        count - 1 - trip
                    } else {
                        trip
                    };
                    let slice = builder.call("slice", (operands[at], along.axis, place, 1, 1))?;
                    state[at] = builder.call("squeeze", (slice, [along.axis]))?;
                }
            } else {
                for counter in control.counters(trip as i64)? {
                    arguments.push(builder.constant(counter)?);
                }
            }
            arguments.extend(&state);
            let outputs = self.inline(builder, body, &arguments)?;
            let (own, results) = outputs.split_at(control.first_result());
            condition = own.first().copied();
            state[..control.carried].copy_from_slice(&results[..control.carried]);
            for (slices, &slice) in slices.iter_mut().zip(&results[control.carried..]) {
                slices.push(slice);
            }
        }
        state.truncate(control.carried);
        for (stack, slices) in control.stacked.iter().zip(slices) {
            state.push(stacked(builder, stack, slices)?);
        }
        Ok(state)
    }
}

/// The most trips that there can be, if that is fixed. A scan then has operands of that length.
fn count(builder: &mut Builder, control: &Control, operands: &[Option<NodeId>]) -> Option<usize> {
    let Flow::Scan(scanned) = &control.flow else {
        let Some(count) = operands[0] else {
            return Some(usize::MAX);
        };
        let [count] = builder.info(count).contents.as_deref()? else {
            return None;
        };
        return Some(builder.facts().simplify(count).as_int()?.max(0) as usize);
    };
    let mut lengths = Vec::new();
    for (operand, along) in operands[control.carried..].iter().zip(scanned) {
        let length = builder.type_of((*operand)?)?.shape.get(along.axis)?;
        lengths.push(builder.facts().simplify(length));
    }
    let count = lengths.iter().find_map(Dim::as_size)?;
    for length in lengths {
        builder.require(length.equals(&count.into()).into()).ok()?;
    }
    Some(count)
}

fn stacked(builder: &mut Builder, stack: &Stack, mut slices: Vec<NodeId>) -> Result<NodeId> {
    if slices.is_empty() {
        let empty = stack.empty.clone();
        return builder.constant(empty.ok_or_else(|| error!(Target, "a result has no type"))?);
    }
    if stack.along.backward {
        slices.reverse();
    }
    for slice in &mut slices {
        *slice = builder.call("unsqueeze", (*slice, [stack.along.axis]))?;
    }
    builder.call("concat", (slices, stack.along.axis))
}

/// Whether a body may draw random numbers. Its copies would merge, or share a seed.
fn draws(body: &Graph) -> bool {
    body.with_bodies().into_iter().any(|graph| {
        let mut ops = graph
            .live(&|_| false)
            .into_iter()
            .map(|id| &graph.node(id).op);
        ops.any(|op| match op {
            Op::Primitive(primitive) => primitive.draws,
            Op::Foreign(call) => call.instance != 0,
            _ => false,
        })
    })
}
