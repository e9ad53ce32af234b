//! Finds the tensors for which ONNX's own shape inference may give other sizes than a run does.
//!
//! ONNX's checker, and onnxruntime in its strict mode, refuse a file that declares a size which that
//! inference contradicts. So a file says nothing of these tensors, or of what is computed from them.

use rustc_hash::FxHashSet;

use crate::dim::Dim;
use crate::graph::Graph;
use crate::lang::Foreign;
use crate::op::{NodeId, Type, Value};

/// Those tensors, and the calls that give them.
pub fn misinferred(graph: &Graph) -> FxHashSet<NodeId> {
    let mut found = FxHashSet::default();
    for id in graph.live(&|_| true) {
        let node = graph.node(id);
        let operands = node.args().operands();
        let mut bodies = node.op.as_control().into_iter().flat_map(|op| &op.bodies);
        if operands.iter().any(|operand| found.contains(operand))
            || bodies.any(|body| !misinferred(body).is_empty())
            || is_misinferred(graph, id) == Some(true)
        {
            found.insert(id);
        }
    }
    found
}

/// Whether the inference of its own op goes wrong on a result. `None` if its types are not known.
fn is_misinferred(graph: &Graph, result: NodeId) -> Option<bool> {
    let node = graph.node(graph.as_result(result)?.0);
    let call = node.op.as_foreign()?;
    let operand = |at: usize| node.args.get(at)?.as_tensor();
    let input = graph.ty(operand(0)?)?;
    Some(match call.name.strip_prefix("onnx.")? {
        "MaxPool" | "AveragePool" | "LpPool" => miscounts_windows(call, input, graph.ty(result)?),
        // It adds the extra padding to a size that `SAME` has already fixed.
        "ConvTranspose" => pads_to_same(call) && call.attribute("output_padding").is_some(),
        "Resize" | "Upsample" => {
            let policy = text(call, "keep_aspect_ratio_policy").unwrap_or("stretch");
            let mut scales = numbers(call, "scales");
            for id in (1..node.args.len()).filter_map(operand) {
                if let Some(constant) = &graph.node(id).info.constant {
                    let floats = constant.to_vec::<f32>().unwrap_or_default();
                    scales.extend(floats.into_iter().map(f64::from));
                }
            }
            policy != "stretch" || rounds_otherwise(input, &scales)
        }
        // Runtimes also broadcast the data to the slope.
        "PRelu" => {
            let slope = graph.ty(operand(1)?)?;
            let mut sizes = input.shape.iter().rev().zip(slope.shape.iter().rev());
            slope.rank() > input.rank() || sizes.any(|(own, other)| own.is(1) && !other.is(1))
        }
        // Runtimes take a 0-D tensor as a vector, and an empty list of axes as none.
        "NonZero" => input.rank() == 0,
        "Squeeze" => graph.ty(operand(1)?)?.count().is(0),
        _ => false,
    })
}

/// It counts a last window that starts in the padding, and rounds a negative count toward zero.
fn miscounts_windows(call: &Foreign, input: &Type, output: &Type) -> bool {
    let is_ceiling = call.attribute("ceil_mode").and_then(Value::as_int) == Some(1);
    if pads_to_same(call) {
        return is_ceiling;
    }
    let window = numbers(call, "kernel_shape");
    let entry = |name: &str, at: usize, default: f64| {
        numbers(call, name).get(at).copied().unwrap_or(default)
    };
    let sizes = input.shape.iter().zip(&output.shape).skip(2);
    for (axis, (taps, (size, count))) in window.iter().zip(sizes).enumerate() {
        let Some((size, count)) = size.as_int().zip(count.as_int()) else {
            continue;
        };
        let span = (taps - 1.0) * entry("dilations", axis, 1.0) + 1.0;
        let padding = entry("pads", axis, 0.0) + entry("pads", axis + window.len(), 0.0);
        let steps = (size as f64 + padding - span) / entry("strides", axis, 1.0);
        let rounded = if is_ceiling {
            steps.ceil()
        } else {
            steps.floor()
        };
        if steps < 0.0 || rounded + 1.0 != count as f64 {
            return true;
        }
    }
    false
}

/// It scales a size in `f64`, and runtimes do in `f32`, where `10 * 0.7` reaches 7.
fn rounds_otherwise(input: &Type, scales: &[f64]) -> bool {
    let mut sizes = input.shape.iter().filter_map(Dim::as_int);
    sizes.any(|size| {
        let mut products = scales.iter().map(|scale| size as f64 * scale);
        products.any(|product| product.floor() != f64::from((product as f32).floor()))
    })
}

fn pads_to_same(call: &Foreign) -> bool {
    text(call, "auto_pad").is_some_and(|how| how.starts_with("SAME"))
}

fn text<'a>(call: &'a Foreign, attribute: &str) -> Option<&'a str> {
    call.attribute(attribute)?.as_text()
}

fn numbers(call: &Foreign, attribute: &str) -> Vec<f64> {
    let items = call.attribute(attribute).and_then(Value::as_list);
    let items = items.unwrap_or_default().iter();
    items.filter_map(Value::as_float).collect()
}
