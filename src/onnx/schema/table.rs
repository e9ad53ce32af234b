//! Reads the generated table of signatures. The header of `table.txt` gives its format.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::standard_name;
use crate::onnx::proto;
use crate::op::Value;

/// One op from one version on.
pub struct Schema {
    pub inputs: Vec<Parameter>,
    pub outputs: Vec<Parameter>,
    pub attributes: Vec<Attribute>,
}

/// An input or an output.
pub struct Parameter {
    pub name: &'static str,
    pub arity: Arity,
    /// Parameters with the same variable have the same type.
    pub variable: &'static str,
    pub types: Types,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    Required,
    Optional,
    /// Any number of values of one type.
    Repeated,
    /// Any number of values, each of its own type.
    Mixed,
}

/// The types that a variable stands for.
#[derive(Clone, Copy)]
pub struct Types {
    /// A bit for the code of each element type of a tensor.
    pub elements: u64,
    pub sequences: bool,
    pub optionals: bool,
}

pub struct Attribute {
    pub name: &'static str,
    /// A value of [`proto::Attribute::kind`].
    pub kind: i32,
    pub required: bool,
    pub default: Option<Value>,
}

/// One row, which is parsed when it is first needed, as a model uses few of them.
struct Version {
    since: i64,
    /// `None` where the op was removed.
    fields: Option<&'static str>,
    schema: std::sync::OnceLock<Schema>,
}

/// For each op, its versions in order.
static TABLE: LazyLock<FxHashMap<&str, Vec<Version>>> = LazyLock::new(|| {
    let mut table = FxHashMap::<_, Vec<_>>::default();
    let rows = include_str!("table.txt").lines();
    for row in rows.filter(|row| !row.starts_with('#')) {
        let (head, fields) = match row.split_once('|') {
            Some((head, fields)) => (head, Some(fields)),
            None => (row, None),
        };
        let (op, since) = head.split_once(' ').expect(WELL_FORMED);
        table.entry(op).or_default().push(Version {
            since: since.parse().expect(WELL_FORMED),
            fields,
            schema: Default::default(),
        });
    }
    table
});

const WELL_FORMED: &str = "the generated table is well formed";

/// The names of all standard ops, with their domain.
pub fn op_names() -> impl Iterator<Item = String> {
    TABLE.keys().map(|name| format!("onnx.{name}"))
}

/// Whether some opset has the op. Runtimes also keep ops of their own in the standard domain.
pub fn is_standard(op: &str) -> bool {
    TABLE.contains_key(op)
}

impl Schema {
    /// The schema at `opset` of the op with this full name, such as `onnx.Add`.
    pub fn of(name: &str, opset: i64) -> Option<&'static Self> {
        Self::find(standard_name(name)?, opset)
    }

    /// The schema at `opset` of the standard op `op`, such as `Add`.
    pub fn find(op: &str, opset: i64) -> Option<&'static Self> {
        let versions = TABLE.get(op)?;
        let version = versions.iter().rfind(|version| version.since <= opset)?;
        let fields = version.fields?;
        Some(version.schema.get_or_init(|| Self::parse(fields)))
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|own| own.name == name)
    }

    pub fn takes_floats(&self, attribute: &str) -> bool {
        let kind = self.attribute(attribute).map(|own| own.kind);
        matches!(
            kind,
            Some(proto::Attribute::FLOAT | proto::Attribute::FLOATS)
        )
    }

    /// The parameter that input number `at` belongs to.
    pub fn input(&self, at: usize) -> Option<&Parameter> {
        parameter_at(&self.inputs, at)
    }

    /// The parameter that output number `at` belongs to.
    pub fn output(&self, at: usize) -> Option<&Parameter> {
        parameter_at(&self.outputs, at)
    }

    fn parse(fields: &'static str) -> Self {
        let fields: Vec<&str> = fields.split('|').collect();
        let [inputs, outputs, variables, attributes] = fields[..] else {
            panic!("{WELL_FORMED}")
        };
        let parameters = |field: &'static str| {
            let words = field.split_whitespace();
            words
                .map(|word| Parameter::parse(word, variables))
                .collect()
        };
        Self {
            inputs: parameters(inputs),
            outputs: parameters(outputs),
            attributes: attributes
                .split_whitespace()
                .map(Attribute::parse)
                .collect(),
        }
    }
}

fn parameter_at(parameters: &[Parameter], at: usize) -> Option<&Parameter> {
    match parameters.last() {
        Some(last) if at >= parameters.len() && last.repeats() => Some(last),
        _ => parameters.get(at),
    }
}

impl Parameter {
    pub fn repeats(&self) -> bool {
        matches!(self.arity, Arity::Repeated | Arity::Mixed)
    }

    fn parse(word: &'static str, variables: &str) -> Self {
        let arity = match word.chars().last() {
            Some('?') => Arity::Optional,
            Some('+') => Arity::Repeated,
            Some('*') => Arity::Mixed,
            _ => Arity::Required,
        };
        let word = word.trim_end_matches(['?', '+', '*']);
        let (name, variable) = word.split_once(':').expect(WELL_FORMED);
        let types = variables
            .split_whitespace()
            .find_map(|entry| entry.strip_prefix(variable)?.strip_prefix('='))
            .expect(WELL_FORMED);
        let (bits, containers) = types.split_once(',').unwrap_or((types, ""));
        Self {
            name,
            arity,
            variable,
            types: Types {
                elements: u64::from_str_radix(bits, 16).expect(WELL_FORMED),
                sequences: containers.contains("seq"),
                optionals: containers.contains("optional"),
            },
        }
    }
}

impl Attribute {
    fn parse(word: &'static str) -> Self {
        let (name, rest) = word.split_once(':').expect(WELL_FORMED);
        let (kind, default) = match rest.split_once('=') {
            Some((kind, default)) => (kind, Some(default)),
            None => (rest.trim_end_matches('!'), None),
        };
        let kind = kind.parse().expect(WELL_FORMED);
        Self {
            name,
            kind,
            required: rest.ends_with('!'),
            default: default.map(|text| parse_value(kind, text)),
        }
    }
}

fn parse_value(kind: i32, text: &str) -> Value {
    let list = |kind| Value::list(text.split(',').map(|item| parse_value(kind, item)));
    match kind {
        proto::Attribute::INT => text.parse::<i64>().expect(WELL_FORMED).into(),
        proto::Attribute::FLOAT => text.parse::<f64>().expect(WELL_FORMED).into(),
        proto::Attribute::INTS => list(proto::Attribute::INT),
        proto::Attribute::FLOATS => list(proto::Attribute::FLOAT),
        proto::Attribute::STRINGS => list(proto::Attribute::STRING),
        _ => text.into(),
    }
}
