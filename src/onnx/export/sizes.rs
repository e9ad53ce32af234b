//! Spells dims as ONNX nodes: from the shapes of tensors that are there, each piece once.

use rustc_hash::FxHashMap;

use super::nodes::Output;
use crate::dim::{Dim, Facts, Operator};
use crate::error::{Result, error};
use crate::graph::Graph;
use crate::onnx::data;
use crate::op::Args;
use crate::tensor::{DType, Tensor};

/// The opsets from which `Min` and `Max` take integers, and `Shape` a range of axes.
const INTEGER_EXTREMES: i64 = 12;
const PARTIAL_SHAPES: i64 = 15;

/// The ops that the arguments of a `sizes` node may come to, besides those that read shapes: `Shape` and `Gather`.
pub fn ops_for_sizes(args: Args, facts: &Facts, opset: i64) -> Vec<&'static str> {
    let (mut ops, mut open) = (Vec::new(), args.dims(2));
    ops.extend((open.len() > 1).then_some("onnx.Concat"));
    ops.extend((args.list(1).len() != 1).then_some("onnx.Reshape"));
    ops.extend((args.dtype(0) != DType::I64).then_some("onnx.Cast"));
    while let Some(dim) = open.pop() {
        let Some((operator, operands)) = dim.parts() else {
            continue;
        };
        let each: &[&str] = match operator {
            Operator::Add => &["onnx.Add"],
            Operator::Mul => &["onnx.Mul"],
            Operator::Div if truncates(&operands, facts) => &["onnx.Div"],
            Operator::Div => &["onnx.Mod", "onnx.Sub", "onnx.Div"],
            Operator::Mod => &["onnx.Mod"],
            Operator::Min if opset >= INTEGER_EXTREMES => &["onnx.Min"],
            Operator::Max if opset >= INTEGER_EXTREMES => &["onnx.Max"],
            Operator::Min | Operator::Max => &["onnx.Less", "onnx.Where"],
            Operator::Broadcast => &["onnx.Cast", "onnx.Sub", "onnx.Where"],
        };
        ops.extend(each.repeat(operands.len() - 1));
        open.extend(operands);
    }
    ops
}

/// Whether rounding a quotient toward zero, as ONNX does, rounds it down.
fn truncates(operands: &[Dim], facts: &Facts) -> bool {
    operands
        .iter()
        .all(|operand| facts.proves(operand.at_least(0)))
}

pub struct Sizes<'g> {
    facts: &'g Facts,
    /// The first tensor with each shape, and the first tensor and axis with each size.
    shapes: FxHashMap<Vec<Dim>, String>,
    axes: FxHashMap<Dim, (String, usize)>,
    /// The `Shape` nodes and the vectors that have been written.
    measured: FxHashMap<String, String>,
    vectors: FxHashMap<Vec<Dim>, String>,
}

impl<'g> Sizes<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let (shapes, axes, measured, vectors) = Default::default();
        let mut sizes = Self {
            facts: &graph.facts,
            shapes,
            axes,
            measured,
            vectors,
        };
        for input in &graph.inputs {
            let shapes = input
                .shape()
                .into_iter()
                .chain(graph.ty(input.node).map(|ty| &ty.shape[..]));
            shapes.for_each(|shape| sizes.observe(&input.name, shape));
        }
        sizes
    }

    /// Takes note of a tensor whose sizes later nodes can read.
    pub fn observe(&mut self, tensor: &str, shape: &[Dim]) {
        if !self.shapes.contains_key(shape) {
            self.shapes.insert(shape.to_vec(), tensor.into());
            for (axis, dim) in shape
                .iter()
                .enumerate()
                .filter(|(_, dim)| dim.as_int().is_none())
            {
                self.axes
                    .entry(dim.clone())
                    .or_insert_with(|| (tensor.into(), axis));
            }
        }
    }

    /// Writes a `sizes` node, and returns its name.
    pub fn tensor(&mut self, out: &mut Output, args: Args) -> Result<String> {
        let mut name = self.vector(out, &args.dims(2))?;
        if args.list(1).len() != 1 {
            let shape = self.vector(out, &args.dims(1))?;
            name = out.node("Reshape", &[&name, &shape], &[]);
        }
        if args.dtype(0) != DType::I64 {
            name = out.node(
                "Cast",
                &[&name],
                &[("to", data::code(args.dtype(0)).into())],
            );
        }
        Ok(name)
    }

    fn vector(&mut self, out: &mut Output, dims: &[Dim]) -> Result<String> {
        if let Some(name) = self.vectors.get(dims) {
            return Ok(name.clone());
        }
        let integers: Option<Vec<i64>> = dims.iter().map(Dim::as_int).collect();
        let name = match (integers, self.shapes.get(dims).cloned(), dims) {
            (Some(integers), ..) => out.constant(&Tensor::vector(integers)),
            (_, Some(tensor), _) => self.measure(out, &tensor),
            (.., [dim]) => self.single(out, dim)?,
            _ => {
                let runs = dims.chunk_by(|a, b| a.as_int().is_some() && b.as_int().is_some());
                let pieces = runs
                    .map(|run| self.vector(out, run))
                    .collect::<Result<Vec<_>>>()?;
                out.node(
                    "Concat",
                    &Vec::from_iter(pieces.iter().map(String::as_str)),
                    &[("axis", 0)],
                )
            }
        };
        self.vectors.insert(dims.to_vec(), name.clone());
        Ok(name)
    }

    fn measure(&mut self, out: &mut Output, tensor: &str) -> String {
        self.measured
            .entry(tensor.into())
            .or_insert_with(|| out.node("Shape", &[tensor], &[]))
            .clone()
    }

    fn single(&mut self, out: &mut Output, dim: &Dim) -> Result<String> {
        if let Some((tensor, axis)) = self.axes.get(dim).cloned() {
            if out.opset >= PARTIAL_SHAPES {
                return Ok(out.node(
                    "Shape",
                    &[&tensor],
                    &[("start", axis as i64), ("end", axis as i64 + 1)],
                ));
            }
            let (shape, index) = (
                self.measure(out, &tensor),
                self.vector(out, &[axis.into()])?,
            );
            return Ok(out.node("Gather", &[&shape, &index], &[]));
        }
        let (operator, operands) = dim
            .parts()
            .ok_or_else(|| error!(Target, "no tensor has the size `{dim}`"))?;
        let mut total = self.vector(out, &operands[..1])?;
        for operand in &operands[1..] {
            let other = self.vector(out, std::slice::from_ref(operand))?;
            let (a, b) = (total.as_str(), other.as_str());
            total = match operator {
                Operator::Add => out.node("Add", &[a, b], &[]),
                Operator::Mul => out.node("Mul", &[a, b], &[]),
                Operator::Mod => out.node("Mod", &[a, b], &[]),
                Operator::Div if truncates(&operands, self.facts) => out.node("Div", &[a, b], &[]),
                Operator::Div => {
                    let rest = out.node("Mod", &[a, b], &[]);
                    let even = out.node("Sub", &[a, &rest], &[]);
                    out.node("Div", &[&even, b], &[])
                }
                Operator::Min if out.opset >= INTEGER_EXTREMES => out.node("Min", &[a, b], &[]),
                Operator::Max if out.opset >= INTEGER_EXTREMES => out.node("Max", &[a, b], &[]),
                Operator::Min | Operator::Max => {
                    let less = out.node(
                        "Less",
                        &if operator == Operator::Min {
                            [a, b]
                        } else {
                            [b, a]
                        },
                        &[],
                    );
                    out.node("Where", &[&less, a, b], &[])
                }
                Operator::Broadcast => {
                    let one = self.vector(out, &[1.into()])?;
                    let excess = out.node("Sub", &[a, &one], &[]);
                    let decides = out.node(
                        "Cast",
                        &[&excess],
                        &[("to", data::code(DType::Bool).into())],
                    );
                    out.node("Where", &[&decides, a, b], &[])
                }
            };
        }
        Ok(total)
    }
}
