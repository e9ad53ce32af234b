//! Optimizes a graph whose `if`, `loop` and `scan` ops hold graphs, from the innermost body out.
//!
//! Each body has an e-graph of its own, in which the ops with bodies are opaque. What needs to look
//! across that boundary is done around the searches: `split` gives types to what follows an `if`,
//! `prune` drops the outputs and captures that nothing reads, and `unroll` removes short loops.

mod prune;
mod split;
mod unroll;

use std::sync::Arc;

use super::{Report, Target};
use crate::egraph::Stop;
use crate::error::{ErrorKind, Result};
use crate::graph::Graph;
use crate::graph::control::Control;
use crate::lang::Op;
use crate::onnx;

/// The best form of a graph, and the report on it if one is wanted.
pub type Found = (Graph, Option<Report>);

/// Optimizes one graph, given whether it is a body, and leaves its bodies as they are.
pub type Search<'a> = dyn Fn(&Graph, bool) -> Result<Found> + 'a;

pub struct Nested<'a> {
    pub target: &'a Target,
    pub lower_only: bool,
    pub search: &'a Search<'a>,
}

impl Nested<'_> {
    /// The best form of `graph` and of all its bodies, with one report on them all.
    pub fn optimize(&self, graph: &Graph) -> Result<Found> {
        if graph.controls().is_empty() {
            return (self.search)(graph, false);
        }
        // Copies of what follows an `if` make a run faster, but a file larger.
        let may_copy = self.target.opset().is_none();
        let split = if self.lower_only {
            None
        } else {
            split::split_by_rank(graph, may_copy)
        };
        let graph = split.as_ref().unwrap_or(graph);
        let keeps_opset = self
            .target
            .opset()
            .is_none_or(|opset| opset == onnx::opset(graph));
        let error = match self.inside_out(graph, keeps_opset, false) {
            Err(error) if error.kind() == ErrorKind::Target => error,
            done => return done,
        };
        // What the target lacks may be loops.
        let unrolled = unroll::unroll(graph).ok_or(error.clone())?;
        self.inside_out(&unrolled, keeps_opset, false)
            .or(Err(error))
    }

    fn inside_out(&self, graph: &Graph, keeps_opset: bool, is_body: bool) -> Result<Found> {
        let controls = graph.controls();
        if controls.is_empty() {
            return (self.search)(graph, is_body);
        }
        let mut outer = graph.clone();
        let mut reports = Vec::new();
        let results = prune::Results::of(graph);
        let names = graph.tensor_names();
        for (id, control) in controls {
            if let Some(opset) = self.target.opset()
                && !control.flow.is_in_opset(opset)
            {
                continue;
            }
            let mut control = Control::clone(control);
            results.drop_unread(&mut outer, id, &mut control);
            for number in 0..control.bodies.len() {
                let name = graph.call_name(id, &names);
                let place = format!("`{}` of {name}", control.body_name(number));
                match self.inside_out(&control.bodies[number], keeps_opset, true) {
                    Ok((body, report)) => {
                        control.bodies[number] = body;
                        reports.extend(report.map(|report| (place, report)));
                    }
                    // A body may never run, so its faults wait for a run.
                    Err(error) if keeps_opset && is_fault_of_model(error.kind()) => {}
                    Err(error) => return Err(error.at(format_args!("in {place}"))),
                }
            }
            let node = &mut outer.nodes[id.index()];
            prune::drop_unread_captures(&mut control, &mut node.args);
            node.op = Op::Control(Arc::new(control));
        }
        let (result, mut report) = (self.search)(&outer, is_body)?;
        if let Some(report) = &mut report {
            for (place, inner) in reports {
                report.include(&place, inner);
            }
        }
        Ok((result, report))
    }
}

fn is_fault_of_model(kind: ErrorKind) -> bool {
    matches!(
        kind,
        ErrorKind::Model | ErrorKind::Contradiction | ErrorKind::Run
    )
}

impl Report {
    /// Adds the report on the body at `place`. Each body counts once, however often it runs.
    fn include(&mut self, place: &str, body: Report) {
        if self.stop == Stop::Saturated {
            self.stop = body.stop;
        }
        self.iterations = self.iterations.max(body.iterations);
        self.enodes += body.enodes;
        self.cost_before += body.cost_before;
        self.cost_after += body.cost_after;
        for (rule, uses) in body.rules {
            match self.rules.iter_mut().find(|own| own.0 == rule) {
                Some(own) => own.1 += uses,
                None => self.rules.push((rule, uses)),
            }
        }
        self.rules
            .sort_by(|(a, a_uses), (b, b_uses)| (b_uses, a).cmp(&(a_uses, b)));
        for inner in body.approximations {
            match self
                .approximations
                .iter_mut()
                .find(|own| own.rule == inner.rule)
            {
                Some(own) => own.uses += inner.uses,
                None => self.approximations.push(inner),
            }
        }
        self.rewrites.extend(body.rewrites);
        self.attempts.extend(body.attempts);
        for (own, inner) in [
            (&mut self.explanation, body.explanation),
            (&mut self.why_not, body.why_not),
        ] {
            if let (Some(own), Some(inner)) = (own, inner)
                && own.lines().next() != Some(&inner)
            {
                let indented = inner.replace('\n', "\n    ");
                *own += &format!("\nin {place}:\n    {indented}");
            }
        }
    }
}
