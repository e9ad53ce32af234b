//! Reads the bodies of `If`, `Loop` and `Scan` as graphs of their own, to learn their results' types.
//!
//! A body may never run, so its constraints stay in its own graph and its errors wait for a run.

use indexmap::IndexSet;

use super::outline::{Outline, exact};
use super::{Importer, Operand, Scope};
use crate::dim::Dim;
use crate::error::Result;
use crate::graph::Graph;
use crate::lang::Foreign;
use crate::onnx::control::{Body, Scan, split};
use crate::op::{Context, Info, NodeId, Value};
use crate::tensor::DType;

/// A captured constant of up to this many elements is a constant of the body too.
const MAX_COPIED: usize = 64;

/// Loops at this depth or deeper get one try at the types that they carry, which bounds the work.
const MAX_RETRY_DEPTH: usize = 3;

/// A body as a graph.
pub struct Typed {
    pub body: Body,
    pub graph: Graph,
    /// What its symbols `s0`, `s1` and so on stand for outside; `None` for a size that varies.
    sizes: Vec<Option<Dim>>,
}

impl Typed {
    /// A size of the body in the terms of the graph around it.
    fn outside(&self, dim: &Dim) -> Option<Dim> {
        match (dim.as_symbol(), dim.parts()) {
            (Some(symbol), _) => self
                .sizes
                .get(symbol.strip_prefix('s')?.parse::<usize>().ok()?)?
                .clone(),
            (_, Some((operator, operands))) => {
                let operands: Option<Vec<_>> = operands
                    .iter()
                    .map(|operand| self.outside(operand))
                    .collect();
                Some(operator.apply(&operands?)).filter(|dim| !dim.overflowed())
            }
            _ => Some(dim.clone()),
        }
    }

    fn output(&self, index: usize) -> Option<Outline> {
        let ty = self.graph.ty(self.graph.outputs.get(index)?.1)?;
        Some((
            ty.dtype,
            ty.shape.iter().map(|dim| self.outside(dim)).collect(),
        ))
    }

    /// The outline of the steps' results at `index`, stacked. Only what the body declares is sure,
    /// as that gives the shape when there are no steps.
    fn stacked(&self, index: usize, axis: usize, steps: Option<Dim>) -> Option<Outline> {
        let ((dtype, sizes), declared) =
            (self.output(index)?, self.body.source.output[index].dims()?);
        let confirm = |(size, dim): (Option<Dim>, &crate::onnx::proto::Dimension)| {
            size.filter(|size| Some(size) == dim.size().map(Dim::from).as_ref())
        };
        let same_rank = sizes.len() == declared.len();
        let mut sizes: Vec<_> = sizes.into_iter().zip(declared).map(confirm).collect();
        same_rank.then(|| sizes.insert(axis, steps))?;
        Some((dtype, sizes))
    }
}

/// What two outlines have in common.
fn common(a: Option<Outline>, b: Option<Outline>) -> Option<Outline> {
    let ((dtype, a), (other, b)) = (a?, b?);
    let same = dtype == other && a.len() == b.len();
    same.then(|| {
        (
            dtype,
            a.into_iter()
                .zip(b)
                .map(|(a, b)| a.filter(|a| Some(a) == b.as_ref()))
                .collect(),
        )
    })
}

fn outline(info: &Option<&Info>) -> Option<Outline> {
    (*info)?.ty.as_ref().map(exact)
}

impl Importer<'_> {
    /// The results of an `If` whose condition is a constant, with that branch added to this graph.
    pub(super) fn taken_branch(
        &mut self,
        foreign: &Foreign,
        inputs: &[Value],
    ) -> Result<Option<Vec<NodeId>>> {
        let (own, captured) = split(foreign, inputs);
        let ("onnx.If", [Value::Tensor(condition)]) = (&*foreign.name, own) else {
            return Ok(None);
        };
        let Some([truth]) = self
            .builder
            .info(*condition)
            .constant
            .as_ref()
            .map(|array| array.bytes())
        else {
            return Ok(None);
        };
        let body = Body::branch(foreign, *truth != 0)?;
        let visible = body
            .captures
            .iter()
            .filter_map(|(name, at)| Some((name.clone(), captured[*at].as_tensor()?)));
        let mut scope: Scope = visible.collect();
        self.graph(&body.source, &mut scope).map(Some)
    }

    pub(super) fn control_outlines(
        &self,
        foreign: &Foreign,
        operands: &[Option<&Info>],
    ) -> Option<Vec<Option<Outline>>> {
        let (own, results) = (split(foreign, operands).0, 0..foreign.outputs);
        if &*foreign.name == "onnx.If" {
            let [yes, no] =
                [true, false].map(|condition| self.branch(foreign, operands, condition));
            let (yes, no) = (yes?, no?);
            return Some(
                results
                    .map(|index| common(yes.output(index), no.output(index)))
                    .collect(),
            );
        }
        let (typed, carried) = self.repeated(foreign, operands)?;
        let stacked = |index: usize| match Scan::of(foreign, own.len()) {
            Err(_) => typed.stacked(index + 1, 0, None),
            Ok(scan) => {
                let first = outline(&own[scan.states])?.1;
                let steps = first[scan.axis("input", 0, first.len()).ok()?.0].clone();
                let rank = typed.output(index)?.1.len() + 1;
                typed.stacked(
                    index,
                    scan.axis("output", index - scan.states, rank).ok()?.0,
                    steps,
                )
            }
        };
        Some(
            results
                .map(|index| {
                    carried
                        .get(index)
                        .cloned()
                        .unwrap_or_else(|| stacked(index))
                })
                .collect(),
        )
    }

    pub fn branch(
        &self,
        foreign: &Foreign,
        operands: &[Option<&Info>],
        condition: bool,
    ) -> Option<Typed> {
        self.typed(
            Body::branch(foreign, condition).ok()?,
            &[],
            split(foreign, operands).1,
        )
    }

    /// The body of a `Loop` or a `Scan`, and the outlines that its carried values keep at every step.
    pub fn repeated(
        &self,
        foreign: &Foreign,
        operands: &[Option<&Info>],
    ) -> Option<(Typed, Vec<Option<Outline>>)> {
        let (own, captured) = split(foreign, operands);
        let (mut carried, mut before, mut after): (Vec<_>, Vec<_>, Vec<_>) = Default::default();
        let mut body = Body::of(foreign, "body").ok()?;
        if &*foreign.name == "onnx.Loop" {
            // Runtimes give the count and the condition the ranks that the body declares.
            let counter = |at: usize, dtype| {
                Some((
                    dtype,
                    vec![Some(1.into()); body.source.input.get(at)?.dims()?.len().min(1)],
                ))
            };
            before.extend([counter(0, DType::I64), counter(1, DType::Bool)]);
            carried.extend(own.iter().skip(2).map(outline));
        } else {
            let scan = Scan::of(foreign, own.len()).ok()?;
            carried.extend(own[..scan.states].iter().map(outline));
            after.extend(own[scan.states..].iter().enumerate().map(|(index, info)| {
                let (dtype, mut sizes) = outline(info)?;
                sizes.remove(scan.axis("input", index, sizes.len()).ok()?.0);
                Some((dtype, sizes))
            }));
        }
        let first = before.len().min(1);
        body.check(
            before.len() + carried.len() + after.len(),
            first + carried.len().max(foreign.outputs),
        )
        .ok()?;
        let mut tries = if self.depth < MAX_RETRY_DEPTH { 2 } else { 0 };
        loop {
            if tries == 0 {
                carried.fill(None);
            }
            let typed = self.typed(body, &[&before[..], &carried, &after].concat(), captured)?;
            let kept = carried
                .iter()
                .enumerate()
                .map(|(at, start)| common(start.clone(), typed.output(first + at)));
            let kept: Vec<_> = kept.collect();
            if kept == carried {
                return Some((typed, carried));
            }
            (body, carried, tries) = (typed.body, kept, tries - 1);
        }
    }

    fn typed(
        &self,
        body: Body,
        inputs: &[Option<Outline>],
        captured: &[Option<&Info>],
    ) -> Option<Typed> {
        // A size that varies is told apart from the others by its number.
        let mut sizes: IndexSet<Result<Dim, usize>> = IndexSet::new();
        let mut variable = |outline: Option<Outline>| {
            let inside = |size: Option<Dim>| match size {
                Some(size) if size.as_int().is_some() => size,
                size => Dim::symbol(&format!(
                    "s{}",
                    sizes.insert_full(size.ok_or(sizes.len())).0
                )),
            };
            let (dtype, shape) = outline.unzip();
            Operand::Variable(
                dtype,
                shape.map(|shape| shape.into_iter().map(inside).collect()),
            )
        };
        let mut operands: Vec<_> = inputs.iter().cloned().map(&mut variable).collect();
        for info in body.captures.iter().map(|(_, at)| &captured[*at]) {
            operands.push(match info.and_then(|info| info.constant.as_deref()) {
                Some(array) if array.len() <= MAX_COPIED => Operand::Constant(array.clone()),
                _ => variable(outline(info)),
            });
        }
        let importer = Importer::new(self.context, self.opset, self.depth + 1);
        let graph = importer
            .subgraph(&body.source, &body.named(operands))
            .ok()?;
        Some(Typed {
            body,
            graph,
            sizes: sizes.into_iter().map(Result::ok).collect(),
        })
    }
}
