//! Spells dims as ONNX nodes: from the shapes of tensors that are there, each part once.

use rustc_hash::FxHashMap;

use super::nodes::Output;
use crate::dim::{Dim, Facts, Operator};
use crate::error::{Result, bail};
use crate::graph::Graph;
use crate::onnx::data;
use crate::op::Args;
use crate::tensor::{DType, Tensor};

/// The opsets from which `Min` and `Max` take integers, and `Shape` a range of axes.
const INTEGER_EXTREMES: i64 = 12;
const PARTIAL_SHAPES: i64 = 15;

/// The ops that the arguments of a `sizes` node may come to, besides those that read shapes: `Shape` and `Gather`.
pub fn ops_for_sizes(args: Args, facts: &Facts, opset: i64) -> Vec<&'static str> {
    let mut open = args.dims(2);
    let mut ops = Vec::new();
    if open.len() > 1 {
        ops.push("onnx.Concat");
    }
    if args.list(1).len() != 1 {
        ops.push("onnx.Reshape");
    }
    if args.dtype(0) != DType::I64 {
        ops.push("onnx.Cast");
    }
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
        let mut sizes = Self {
            facts: &graph.facts,
            shapes: FxHashMap::default(),
            axes: FxHashMap::default(),
            measured: FxHashMap::default(),
            vectors: FxHashMap::default(),
        };
        for input in &graph.inputs {
            // An input has its sizes both as they were declared and as the constraints simplify them.
            if let Some(declared) = input.shape() {
                sizes.observe(&input.name, declared);
            }
            if let Some(ty) = graph.ty(input.node) {
                sizes.observe(&input.name, &ty.shape);
            }
        }
        sizes
    }

    /// Takes note of a tensor whose sizes later nodes can read.
    pub fn observe(&mut self, tensor: &str, shape: &[Dim]) {
        if self.shapes.contains_key(shape) {
            return;
        }
        self.shapes.insert(shape.to_vec(), tensor.into());
        for (axis, dim) in shape.iter().enumerate() {
            if dim.as_int().is_none() && !self.axes.contains_key(dim) {
                self.axes.insert(dim.clone(), (tensor.into(), axis));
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
            name = cast(out, &name, args.dtype(0));
        }
        Ok(name)
    }

    /// The name of an `i64` vector that holds `dims`.
    fn vector(&mut self, out: &mut Output, dims: &[Dim]) -> Result<String> {
        if let Some(name) = self.vectors.get(dims) {
            return Ok(name.clone());
        }
        let name = if let Some(integers) = dims.iter().map(Dim::as_int).collect() {
            out.constant(&Tensor::vector::<i64>(integers))
        } else if let Some(tensor) = self.shapes.get(dims).cloned() {
            self.measure(out, &tensor)
        } else if let [dim] = dims {
            self.single(out, dim)?
        } else {
            // Integers that stand next to each other share a constant.
            let mut parts = Vec::new();
            for run in dims.chunk_by(|a, b| a.as_int().is_some() && b.as_int().is_some()) {
                parts.push(self.vector(out, run)?);
            }
            let parts: Vec<&str> = parts.iter().map(String::as_str).collect();
            out.node("Concat", &parts, &[("axis", 0)])
        };
        self.vectors.insert(dims.to_vec(), name.clone());
        Ok(name)
    }

    /// The name of the shape of `tensor`.
    fn measure(&mut self, out: &mut Output, tensor: &str) -> String {
        let shape = self.measured.entry(tensor.into());
        shape
            .or_insert_with(|| out.node("Shape", &[tensor], &[]))
            .clone()
    }

    /// The name of a vector that holds `dim`: read from a tensor, or else computed from its parts.
    fn single(&mut self, out: &mut Output, dim: &Dim) -> Result<String> {
        if let Some((tensor, axis)) = self.axes.get(dim).cloned() {
            return self.read_axis(out, &tensor, axis);
        }
        let Some((operator, operands)) = dim.parts() else {
            bail!(Target, "no tensor has the size `{dim}`")
        };
        let is_plain_quotient = operator == Operator::Div && truncates(&operands, self.facts);
        let mut total = self.vector(out, &operands[..1])?;
        for operand in operands[1..].chunks(1) {
            let other = self.vector(out, operand)?;
            total = if is_plain_quotient {
                out.node("Div", &[&total, &other], &[])
            } else {
                self.apply(out, operator, &total, &other)?
            };
        }
        Ok(total)
    }

    fn read_axis(&mut self, out: &mut Output, tensor: &str, axis: usize) -> Result<String> {
        if out.opset >= PARTIAL_SHAPES {
            let start = axis as i64;
            return Ok(out.node("Shape", &[tensor], &[("start", start), ("end", start + 1)]));
        }
        let shape = self.measure(out, tensor);
        let index = self.vector(out, &[axis.into()])?;
        Ok(out.node("Gather", &[&shape, &index], &[]))
    }

    /// Writes `operator` on the vectors `a` and `b`, whatever their signs.
    fn apply(&mut self, out: &mut Output, operator: Operator, a: &str, b: &str) -> Result<String> {
        Ok(match operator {
            Operator::Add => out.node("Add", &[a, b], &[]),
            Operator::Mul => out.node("Mul", &[a, b], &[]),
            Operator::Mod => out.node("Mod", &[a, b], &[]),
            // `Div` rounds toward zero, so it gets a multiple of the divisor.
            Operator::Div => {
                let rest = out.node("Mod", &[a, b], &[]);
                let multiple = out.node("Sub", &[a, &rest], &[]);
                out.node("Div", &[&multiple, b], &[])
            }
            Operator::Min if out.opset >= INTEGER_EXTREMES => out.node("Min", &[a, b], &[]),
            Operator::Max if out.opset >= INTEGER_EXTREMES => out.node("Max", &[a, b], &[]),
            Operator::Min => {
                let takes_a = out.node("Less", &[a, b], &[]);
                out.node("Where", &[&takes_a, a, b], &[])
            }
            Operator::Max => {
                let takes_a = out.node("Less", &[b, a], &[]);
                out.node("Where", &[&takes_a, a, b], &[])
            }
            // `a` decides unless it is 1.
            Operator::Broadcast => {
                let one = self.vector(out, &[1.into()])?;
                let excess = out.node("Sub", &[a, &one], &[]);
                let takes_a = cast(out, &excess, DType::Bool);
                out.node("Where", &[&takes_a, a, b], &[])
            }
        })
    }
}

fn cast(out: &mut Output, tensor: &str, dtype: DType) -> String {
    out.node("Cast", &[tensor], &[("to", data::code(dtype).into())])
}
