//! The JSON form of a Paddle program, checked and turned into plain data.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::error::{Error, Result, bail, ensure, error};
use crate::lang::sort_attributes;
use crate::op::Value;
use crate::tensor::DType;

/// Attributes that say where or how an op runs, and not what it computes.
const IGNORED: [&str; 9] = [
    "struct_name",
    "place",
    "stop_gradient",
    "persistable",
    "op_role",
    "chunk_id",
    "use_cudnn",
    "use_mkldnn",
    "use_onednn",
];

/// What Paddle's files call a dtype.
pub struct DTypeNames {
    pub dtype: DType,
    in_types: &'static str,
    in_attributes: &'static str,
    /// Its code in the file of weights.
    pub code: u64,
}

const fn names(
    dtype: DType,
    in_types: &'static str,
    in_attributes: &'static str,
    code: u64,
) -> DTypeNames {
    DTypeNames {
        dtype,
        in_types,
        in_attributes,
        code,
    }
}

pub const DTYPES: [DTypeNames; 11] = [
    names(DType::Bool, "bool", "bool", 0),
    names(DType::I16, "i16", "int16", 1),
    names(DType::I32, "i32", "int32", 2),
    names(DType::I64, "i64", "int64", 3),
    names(DType::F16, "f16", "float16", 4),
    names(DType::F32, "f32", "float32", 5),
    names(DType::F64, "f64", "float64", 6),
    names(DType::U8, "ui8", "uint8", 20),
    names(DType::I8, "i8", "int8", 21),
    names(DType::C64, "c64", "complex64", 23),
    names(DType::C128, "c128", "complex128", 24),
];

/// The number by which ops name a value. 0 is an optional operand that is absent, and the arguments
/// of blocks count down from -1.
pub type Id = i64;

pub struct Program {
    pub parameters: Vec<Parameter>,
    /// In the order in which they run.
    pub ops: Vec<Operation>,
}

pub struct Parameter {
    pub name: String,
    pub id: Id,
    pub ty: Recorded,
}

pub struct Operation {
    /// With its dialect, as Paddle prints it: `pd_op.relu`, `builtin.combine`.
    pub name: String,
    /// For messages: its number in the file, its name and its layer.
    pub place: String,
    pub operands: Vec<Id>,
    pub results: Vec<(Id, Recorded)>,
    pub attributes: Vec<(Arc<str>, Value)>,
    /// The branches of an `if`, or the body of a `while`.
    pub blocks: Vec<Block>,
}

pub struct Block {
    pub arguments: Vec<Id>,
    pub ops: Vec<Operation>,
}

/// A type as the file has it. Only those of inputs and parameters have sizes that can be trusted.
pub enum Recorded {
    /// A size of `None` is dynamic.
    Tensor(DType, Vec<Option<usize>>),
    /// A list of so many tensors.
    List(usize),
    /// A type that eggshape does not have, by its name.
    Other(String),
}

impl Recorded {
    pub fn tensor(&self) -> Result<(DType, &[Option<usize>])> {
        match self {
            Self::Tensor(dtype, sizes) => Ok((*dtype, sizes)),
            Self::List(_) => bail!(Unsupported, "a list of tensors is not supported here"),
            Self::Other(name) => bail!(Unsupported, "the type `{name}` is not supported"),
        }
    }
}

/// These ops and those in their blocks, at any depth.
pub fn with_nested(ops: &[Operation]) -> Vec<&Operation> {
    let mut all = Vec::new();
    for op in ops {
        all.push(op);
        all.extend(op.blocks.iter().flat_map(|block| with_nested(&block.ops)));
    }
    all
}

impl Operation {
    pub fn attribute(&self, name: &str) -> &Value {
        self.attributes
            .iter()
            .find(|(own, _)| **own == *name)
            .map_or(&Value::None, |(_, value)| value)
    }
}

pub fn parse(text: &str) -> Result<Program> {
    let json: Json = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|cause| error!(Model, "this is not valid JSON: {cause}"))?;
    let is_program = json["base_code"]["magic"] == "pir";
    ensure!(
        is_program,
        Model,
        "this JSON is not a Paddle program: its `base_code.magic` is not \"pir\""
    );
    let mut parameters = Vec::new();
    let ops = block(&json["program"]["regions"][0], &mut parameters)?.ops;
    Ok(Program { parameters, ops })
}

/// The one block of a region. The parser's limit on nesting bounds this recursion.
fn block(region: &Json, parameters: &mut Vec<Parameter>) -> Result<Block> {
    let json = &region["blocks"][0];
    let mut block = Block {
        arguments: Vec::new(),
        ops: Vec::new(),
    };
    for argument in json["args"].as_array().into_iter().flatten() {
        let id = argument["#"].as_i64();
        let id = id.ok_or_else(|| error!(Model, "an argument of a block has no number"))?;
        block.arguments.push(id);
    }
    for (index, op) in list(json, "ops")?.iter().enumerate() {
        let at_op = |error: Error| error.at(format_args!("op {index}"));
        match op["#"].as_str() {
            Some("p") => parameters.push(parameter(op).map_err(at_op)?),
            Some(name) => {
                let op = operation(op, index, name, parameters).map_err(at_op)?;
                block.ops.push(op);
            }
            None => return Err(at_op(error!(Model, "it has no name"))),
        }
    }
    Ok(block)
}

fn list<'a>(json: &'a Json, key: &str) -> Result<&'a [Json]> {
    json[key]
        .as_array()
        .map(Vec::as_slice)
        .ok_or_else(|| error!(Model, "the list `{key}` is missing"))
}

fn id(json: &Json) -> Result<Id> {
    json["%"]
        .as_i64()
        .ok_or_else(|| error!(Model, "an operand or a result has no number"))
}

fn parameter(op: &Json) -> Result<Parameter> {
    let name = op["A"][3]
        .as_str()
        .ok_or_else(|| error!(Model, "the parameter has no name"))?;
    Ok(Parameter {
        name: name.into(),
        id: id(&op["O"])?,
        ty: recorded(&op["O"]["TT"])?,
    })
}

fn operation(
    op: &Json,
    index: usize,
    name: &str,
    parameters: &mut Vec<Parameter>,
) -> Result<Operation> {
    let (dialect, short) = match name.split_once('.') {
        Some(("0", short)) => ("builtin", short),
        Some(("1", short)) => ("pd_op", short),
        Some(("2", short)) => ("cf", short),
        other => other.unwrap_or(("custom_op", name)),
    };
    let mut place = format!("op {index} ({short})");
    let mut attributes = Vec::new();
    for entry in list(op, "A")? {
        let key = entry["N"]
            .as_str()
            .ok_or_else(|| error!(Model, "an attribute has no name"))?;
        if let ("struct_name", Some(layer)) = (key, entry["AT"]["D"].as_str()) {
            place += &format!(" of `{}`", layer.trim_matches('/'));
        }
        if !IGNORED.contains(&key) {
            let value = attribute(&entry["AT"])
                .map_err(|error| error.at(format_args!("attribute `{key}`")))?;
            attributes.push((Arc::<str>::from(key), value));
        }
    }
    sort_attributes(&mut attributes)?;
    let result = |result: &Json| Ok((id(result)?, recorded(&result["TT"])?));
    let mut blocks = Vec::new();
    for region in op["regions"].as_array().into_iter().flatten() {
        blocks.push(block(region, parameters)?);
    }
    Ok(Operation {
        blocks,
        name: format!("{dialect}.{short}"),
        place,
        operands: list(op, "I")?.iter().map(id).collect::<Result<_>>()?,
        results: list(op, "O")?.iter().map(result).collect::<Result<_>>()?,
        attributes,
    })
}

/// The tag of a type or an attribute, without its dialect.
fn kind(json: &Json) -> &str {
    json["#"]
        .as_str()
        .and_then(|tag| tag.rsplit('.').next())
        .unwrap_or("none")
}

fn recorded(ty: &Json) -> Result<Recorded> {
    let element = kind(&ty["D"][0]).trim_start_matches("t_");
    match (
        kind(ty),
        DTYPES.iter().find(|entry| entry.in_types == element),
    ) {
        ("t_vec", _) => Ok(Recorded::List(list(ty, "D")?.len())),
        ("t_dtensor", Some(entry)) => {
            let size = |size: &Json| Some(size.as_i64()?.try_into().ok());
            let sizes = ty["D"][1]
                .as_array()
                .and_then(|sizes| sizes.iter().map(size).collect());
            Ok(Recorded::Tensor(
                entry.dtype,
                sizes.ok_or_else(|| error!(Model, "a shape is not a list of integers"))?,
            ))
        }
        ("t_dtensor", None) => Ok(Recorded::Other(element.into())),
        (other, _) => Ok(Recorded::Other(other.into())),
    }
}

fn attribute(json: &Json) -> Result<Value> {
    let data = &json["D"];
    match (kind(json), json["VD"].as_str()) {
        (_, Some(word)) => word
            .parse::<f64>()
            .map(Value::from)
            .map_err(|_| error!(Model, "`{word}` is not a number")),
        ("a_f32", _) if data.is_number() => Ok(data.as_f64().map(|number| number as f32).into()),
        ("a_f64", _) if data.is_number() => Ok(data.as_f64().into()),
        ("a_dtype", _) if data == "Undefined(ALL_DTYPE)" => Ok(Value::None),
        ("a_dtype", _) => match DTYPES.iter().find(|entry| data == entry.in_attributes) {
            Some(entry) => Ok(entry.dtype.into()),
            None => bail!(Unsupported, "the dtype {data} is not supported"),
        },
        _ => plain(data),
    }
}

/// The parser's limit on nesting bounds this recursion.
fn plain(json: &Json) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::None,
        Json::Bool(truth) => (*truth).into(),
        Json::Number(number) => number.as_i64().map_or(number.as_f64().into(), Value::from),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(plain).collect::<Result<Vec<_>>>()?.into(),
        Json::Object(_) => attribute(json)?,
    })
}
