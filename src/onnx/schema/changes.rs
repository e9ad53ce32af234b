//! The differences between versions that ONNX states only in prose.

use super::moves::Call;
use crate::dim::Dim;
use crate::op::Value;
use crate::tensor::{DType, Tensor};

/// Values of text attributes that came later than the attribute did: op, value, first opset.
const NEW_VALUES: [(&str, &str, i64); 9] = [
    ("Pad", "wrap", 19),
    ("Resize", "cubic", 11),
    ("Resize", "half_pixel_symmetric", 19),
    ("ScatterElements", "max", 18),
    ("ScatterElements", "min", 18),
    ("ScatterElements", "mean", 29),
    ("ScatterND", "max", 18),
    ("ScatterND", "min", 18),
    ("ScatterND", "mean", 29),
];

/// Whether the opset of `call` allows it, beyond what the schema says.
pub fn is_allowed(call: &Call) -> bool {
    let has_value = |text| {
        let mut values = call.attributes.iter();
        values.any(|(_, value)| value.as_text() == Some(text))
    };
    for (op, value, since) in NEW_VALUES {
        if op == call.op && call.opset < since && has_value(value) {
            return false;
        }
    }
    match (call.op, call.opset) {
        ("Max" | "Min" | "Sum" | "Mean", ..8) => (1..call.inputs.len())
            .all(|at| call.shape(at).is_some() && call.shape(at) == call.shape(0)),
        ("QuantizeLinear" | "DequantizeLinear", ..13) => has_one_element(call, 1),
        ("GridSample", ..20) => call.rank(0).is_none_or(|rank| rank == 4),
        ("Mod", ..28) => {
            call.int("fmod") == Some(1) || call.dtype(0).is_none_or(|own| own.range().is_some())
        }
        ("Gemm", ..29) => call.rank(0).is_none_or(|rank| rank == 2),
        ("Resize", 13..) => !has_value("tf_half_pixel_for_nn"),
        _ => true,
    }
}

fn has_one_element(call: &Call, at: usize) -> bool {
    call.shape(at)
        .is_some_and(|shape| shape.iter().all(|size| size.is(1)))
}

/// Edits `call` so that the differences between the schemas are all that keep it from `opset`, which
/// is next to its own. It is `None` if the call means something that `opset` cannot say.
pub fn prepare(call: &mut Call, opset: i64) -> Option<()> {
    if opset > call.opset {
        upgrade(call, opset)
    } else {
        downgrade(call, call.opset)?;
        // Pools gained `dilations` with no stated default, but ones change nothing.
        if call.op.ends_with("Pool") && call.ints("dilations").is_some_and(|steps| are_ones(&steps))
        {
            call.remove("dilations");
        }
        Some(())
    }
}

/// From the opset before `version` to it.
fn upgrade(call: &mut Call, version: i64) -> Option<()> {
    match (call.op, version) {
        ("Upsample", 10) => {
            call.op = "Resize";
            call.only_enlarges = true;
        }
        ("Scatter", 11) => call.op = "ScatterElements",
        ("Resize", 11) => {
            if call.text("mode") == Some("nearest") {
                call.set("nearest_mode", old_rounding(call, 1)?);
            }
            call.set("coordinate_transformation_mode", "asymmetric");
        }
        ("Resize", 13) => {
            for at in [1, 2] {
                if call.input(at).is_some_and(|operand| operand.is_empty()) {
                    call.remove_input(at);
                }
            }
        }
        ("RoiAlign", 16) => call.set("coordinate_transformation_mode", "output_half_pixel"),
        ("Split", 18) if call.input(1).is_none() => call.set("num_outputs", call.outputs),
        ("GridSample", 20) => {
            let mode = call.text("mode")?.trim_start_matches("bi").to_owned();
            call.set("mode", mode.as_str());
        }
        _ => return means_the_same(call, version),
    }
    Some(())
}

/// From `version` to the opset before it.
fn downgrade(call: &mut Call, version: i64) -> Option<()> {
    if version == 11 {
        count_axes_from_the_start(call)?;
    }
    match (call.op, version) {
        ("Resize", 10) => {
            require(call.floats(1)?.iter().all(|&scale| scale >= 1.0))?;
            call.op = "Upsample";
        }
        ("Slice", 10) if call.integers(4).is_some_and(|steps| are_ones(&steps)) => {
            call.remove_input(4);
        }
        ("ScatterElements", 11) => call.op = "Scatter",
        ("Resize", 11) => downgrade_resize(call)?,
        ("Gemm", 11) if call.input(2).is_none() => {
            call.set_input(2, Tensor::vector(vec![0f32]).cast(call.dtype(0)?).ok()?);
        }
        // The old defaults are the limits of `f32`.
        ("Clip", 11) if call.dtype(0)? == DType::F64 => {
            require(call.input(1).is_some() && call.input(2).is_some())?;
        }
        ("QuantizeLinear" | "DequantizeLinear", 13) if has_one_element(call, 1) => {
            call.remove("axis");
        }
        ("RoiAlign", 16) => {
            require(call.text("coordinate_transformation_mode")? == "output_half_pixel")?;
            call.remove("coordinate_transformation_mode");
        }
        ("Split", 18) if call.input(1).is_none() => spell_split(call)?,
        ("Resize", 18) if call.spelled("axes").is_some() => scale_all_axes(call)?,
        ("DFT", 20) if call.input(2).is_none() => {
            call.set_input(2, Tensor::scalar(call.rank(0)? - 2));
        }
        ("GridSample", 20) if call.text("mode")? != "nearest" => {
            call.set("mode", format!("bi{}", call.text("mode")?).as_str());
        }
        ("MaxPool" | "AveragePool" | "LpPool", 22)
            if call.outputs == 1 && may_start_in_padding(call) =>
        {
            return None;
        }
        (op, 13 | 18) if op.starts_with("Reduce") => {
            if call.integers(1).is_some_and(|axes| !axes.is_empty()) {
                call.remove("noop_with_empty_axes");
            }
        }
        _ => return means_the_same(call, version),
    }
    Some(())
}

/// Whether the last window of a pool in `ceil_mode` could start past the image. From opset 22 on it is
/// left out, and before that ONNX's inference counts it. Such a pool is written with pads instead.
fn may_start_in_padding(call: &Call) -> bool {
    let window = call.ints("kernel_shape").unwrap_or_default();
    let entry = |name, at: usize, default| {
        call.ints(name)
            .and_then(|list| list.get(at).copied())
            .unwrap_or(default)
    };
    let overhangs = |axis: usize| {
        let reach = entry("dilations", axis, 1).saturating_mul(window[axis].saturating_sub(1));
        let pad = entry("pads", axis + window.len(), 0);
        entry("strides", axis, 1).saturating_add(pad) > reach.saturating_add(1)
    };
    call.int("ceil_mode") == Some(1) && (0..window.len()).any(overhangs)
}

/// Gives `call`, which has just reached its opset, the inputs that are required there but say nothing.
pub fn complete(call: &mut Call) {
    if call.op == "Resize" && (11..13).contains(&call.opset) {
        for at in [1, 2] {
            if call.input(at).is_none() {
                call.set_input(at, Tensor::vector(Vec::<f32>::new()));
            }
        }
    }
}

/// `None` if `call` means one thing before `version` and another from it on.
fn means_the_same(call: &Call, version: i64) -> Option<()> {
    require(match (call.op, version) {
        ("Scan", 9) | ("GroupNormalization", 21) | ("HammingWindow", 29) => false,
        // The further outputs changed their type or their meaning.
        ("Dropout", 10) | ("BatchNormalization", 14) => call.outputs == 1,
        // They used to work on all the axes from `axis` on.
        ("Softmax" | "LogSoftmax" | "Hardmax", 13) => {
            let axis = call.int("axis")?;
            axis == -1 || axis == call.rank(0)? - 1
        }
        // A mask with too few keys used to be broadcast, and is now padded.
        ("Attention", 24) if call.input(3).is_some() => {
            let keys = call.shape(1)?;
            let count = keys.get(keys.len().checked_sub(2)?);
            let mask = call.shape(3)?;
            let is_whole = call.input(4).is_none() && mask.last() == count;
            let was_whole = call.opset < version && mask.last()?.as_int().is_some_and(|n| n > 1);
            is_whole || was_whole
        }
        _ => true,
    })
}

fn are_ones(steps: &[i64]) -> bool {
    steps.iter().all(|&step| step == 1)
}

fn require(condition: bool) -> Option<()> {
    if condition { Some(()) } else { None }
}

/// Before opset 11, the nearest entry is the one below when enlarging, and the one above when shrinking.
fn old_rounding(call: &Call, scales_at: usize) -> Option<&'static str> {
    if call.only_enlarges {
        return Some("floor");
    }
    let scales = call.floats(scales_at)?;
    if scales.iter().all(|&scale| scale >= 1.0) {
        return Some("floor");
    }
    require(scales.iter().all(|&scale| scale <= 1.0))?;
    Some("ceil")
}

fn downgrade_resize(call: &mut Call) -> Option<()> {
    require(call.text("coordinate_transformation_mode")? == "asymmetric")?;
    if call.text("mode")? == "nearest" {
        require(call.text("nearest_mode")? == old_rounding(call, 2)?)?;
    }
    // The others are read only by modes that came with them.
    call.attributes.retain(|(name, _)| &**name == "mode");
    call.remove_input(1);
    Some(())
}

/// Replaces `axes` by a scale of 1 for each other axis.
fn scale_all_axes(call: &mut Call) -> Option<()> {
    require(call.input(1).is_none_or(|region| region.is_empty()))?;
    require(call.input(3).is_none())?;
    let rank = call.rank(0)?;
    let mut scales = vec![1f32; rank as usize];
    for (axis, scale) in call.ints("axes")?.into_iter().zip(call.floats(2)?) {
        *scales.get_mut(from_the_start(axis, rank) as usize)? = scale as f32;
    }
    call.remove("axes");
    call.set_input(2, Tensor::vector(scales));
    Some(())
}

/// Without `num_outputs`, all pieces are equal unless their sizes are listed.
fn spell_split(call: &mut Call) -> Option<()> {
    let axis = from_the_start(call.int("axis")?, call.rank(0)?);
    let size = call.shape(0)?.get(axis as usize).and_then(Dim::as_size)?;
    let most = size.div_ceil(call.outputs.max(1));
    let piece = |at: usize| size.saturating_sub(at * most).min(most) as i64;
    call.set_input(1, Tensor::vector((0..call.outputs).map(piece).collect()));
    call.remove("num_outputs");
    Some(())
}

fn from_the_start(axis: i64, rank: i64) -> i64 {
    if axis < 0 { axis + rank } else { axis }
}

/// Before opset 11, no axis counts from the end.
fn count_axes_from_the_start(call: &mut Call) -> Option<()> {
    let added = match call.op {
        "Unsqueeze" => call.ints("axes")?.len() as i64,
        "OneHot" => 1,
        _ => 0,
    };
    let rank = call.rank(0).map(|rank| rank + added);
    let counted = |axis: i64| match axis {
        ..0 => Some(from_the_start(axis, rank?)),
        _ => Some(axis),
    };
    let all_counted = |axes: Vec<i64>| axes.into_iter().map(counted).collect::<Option<Vec<_>>>();
    if let Some(axis) = call.spelled("axis").and_then(Value::as_int) {
        call.set("axis", counted(axis)?);
    }
    if call.spelled("axes").is_some() {
        call.set("axes", Value::list(all_counted(call.ints("axes")?)?));
    }
    if call.op == "Slice" && call.input(3).is_some() {
        let axes = Tensor::vector(all_counted(call.integers(3)?)?);
        call.set_input(3, axes.cast(call.dtype(3)?).ok()?);
    }
    Some(())
}
