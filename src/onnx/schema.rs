//! Which calls an opset has: by the signatures of ONNX's ops, and by the versions that changed a meaning.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::data;
use super::import::OLDEST_OPSET;
use crate::lang::Foreign;
use crate::op::Value;
use crate::tensor::DType;

/// The opsets that a model can be moved to.
pub const OPSETS: RangeInclusive<i64> = OLDEST_OPSET..=29;

/// The versions at which a call came to mean something else, though it may fit both signatures.
const NEW_MEANINGS: &[(&str, i64)] = &[
    ("Scan", 9),
    ("Dropout", 10),
    ("Resize", 11),
    ("Softmax", 13),
    ("LogSoftmax", 13),
    ("Hardmax", 13),
    ("RoiAlign", 16),
    ("DFT", 20),
    ("GridSample", 20),
    ("GroupNormalization", 21),
    ("Attention", 24),
    ("HammingWindow", 29),
];

/// Values of attributes that came later than the attribute did.
const NEW_VALUES: &[(&str, i64)] = &[
    ("max", 18),
    ("min", 18),
    ("wrap", 19),
    ("half_pixel_symmetric", 19),
];

/// From this version on, axes may count from the end.
const NEGATIVE_AXES: i64 = 11;

/// One op from one version on.
pub struct Schema {
    fewest_inputs: usize,
    inputs: Vec<&'static str>,
    outputs: Vec<&'static str>,
    attributes: Vec<&'static str>,
}

/// For each op, its versions in order; `None` where it was removed.
type Table = FxHashMap<&'static str, Vec<(i64, Option<Schema>)>>;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for line in include_str!("schemas.txt")
        .lines()
        .filter(|line| !line.starts_with('#'))
    {
        let mut fields = line
            .split('|')
            .map(|field| field.split_whitespace().collect::<Vec<_>>());
        let mut next = || fields.next().unwrap_or_default();
        let (head, inputs, outputs, attributes) = (next(), next(), next(), next());
        let schema = head.get(2).and_then(|fewest| fewest.parse().ok());
        let schema = schema.map(|fewest_inputs| Schema {
            fewest_inputs,
            inputs,
            outputs,
            attributes,
        });
        table
            .entry(head[0])
            .or_default()
            .push((head[1].parse().expect("the table has versions"), schema));
    }
    table
});

impl Schema {
    pub fn of(name: &str, opset: i64) -> Option<&'static Self> {
        TABLE
            .get(name.strip_prefix("onnx.")?)?
            .iter()
            .rfind(|version| version.0 <= opset)?
            .1
            .as_ref()
    }

    fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes
            .iter()
            .copied()
            .find(|own| own.trim_end_matches(['.', '!']) == name)
    }

    pub fn takes_floats(&self, attribute: &str) -> bool {
        self.attribute(attribute)
            .is_some_and(|own| own.contains('.'))
    }
}

/// The names of all standard ops, with their domain.
pub fn op_names() -> impl Iterator<Item = String> {
    TABLE.keys().map(|name| format!("onnx.{name}"))
}

/// Whether there is a parameter at this place, and it takes the dtype, if that is known.
fn admits(parameters: &[&str], at: usize, dtype: Option<DType>) -> bool {
    let parameter = parameters
        .get(at)
        .or(parameters.last().filter(|last| last.ends_with('+')));
    let dtypes =
        parameter.and_then(|bits| u32::from_str_radix(bits.trim_end_matches('+'), 16).ok());
    dtypes.is_some_and(|bits| dtype.is_none_or(|dtype| bits >> data::code(dtype) & 1 == 1))
}

/// Whether `call` is valid at `opset`, and means there what it does at its own version.
pub fn has_call(opset: i64, call: &Foreign, inputs: &[Option<DType>]) -> bool {
    let Some(name) = call.name.strip_prefix("onnx.") else {
        return true;
    };
    let Some(schema) = Schema::of(&call.name, opset).filter(|_| OPSETS.contains(&opset)) else {
        return false;
    };
    let version = if call.version == 0 {
        *OPSETS.end()
    } else {
        call.version
    };
    let crosses = |since: i64| (version < since) != (opset < since);
    let inputs = &inputs[..inputs.len().saturating_sub(call.captures.len())];
    let is_new = |(key, value): &(_, Value)| {
        let (mut negative, key): (_, &std::sync::Arc<str>) = (false, key);
        value.for_each_leaf(&mut |leaf| negative |= leaf.as_int().is_some_and(|int| int < 0));
        (negative && key.starts_with("ax") && crosses(NEGATIVE_AXES) && opset < version)
            || NEW_VALUES.iter().any(|&(text, since)| {
                value.as_text() == Some(text) && crosses(since) && opset < since
            })
    };
    let required = schema.attributes.iter().filter(|own| own.ends_with('!'));
    let splits_evenly = name == "Split" && inputs.len() == 1 && crosses(18);
    inputs.len() >= schema.fewest_inputs
        && inputs
            .iter()
            .enumerate()
            .all(|(at, &dtype)| admits(&schema.inputs, at, dtype))
        && admits(&schema.outputs, call.outputs.saturating_sub(1), None)
        && call
            .attributes
            .iter()
            .all(|attribute| schema.attribute(&attribute.0).is_some() && !is_new(attribute))
        && required
            .into_iter()
            .all(|own| call.attribute(own.trim_end_matches(['.', '!'])).is_some())
        && !NEW_MEANINGS
            .iter()
            .any(|&(op, since)| op == name && crosses(since))
        && !splits_evenly
}

/// Whether output `index` of `call` may have this dtype at `opset`.
pub fn has_result(opset: i64, call: &Foreign, index: usize, dtype: Option<DType>) -> bool {
    Schema::of(&call.name, opset).is_none_or(|schema| admits(&schema.outputs, index, dtype))
}

/// Whether a call is one that exporters write and runtimes take, but that ONNX's checker refuses once
/// the rank of its first operand is stated.
pub fn is_malformed(call: &Foreign, rank: Option<usize>) -> bool {
    &*call.name == "onnx.STFT" && rank == Some(2)
}
