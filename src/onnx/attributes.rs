//! Attributes, between ONNX's messages and the values that rules see.
//!
//! Numbers, texts, tensors and lists of those are plain values. Any other attribute, such as a
//! subgraph, is a blob that holds its message. A tensor of a type that we lack may be a weight, so
//! its raw data stays mapped: it is a list of that blob and an array of bytes.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;

use super::data::{self, Maps};
use super::proto::{self, Attribute};
use crate::error::{Result, ensure};
use crate::op::Value;
use crate::tensor::DType;

pub fn read(attribute: &Attribute, maps: &Maps) -> Result<Value> {
    let text = |bytes: &Bytes| std::str::from_utf8(bytes).ok().map(Value::from);
    let plain = match kind(attribute) {
        Attribute::FLOAT => Some(attribute.f().into()),
        Attribute::INT => Some(attribute.i().into()),
        Attribute::STRING => text(&attribute.s.clone().unwrap_or_default()),
        Attribute::INTS => Some(attribute.ints[..].into()),
        // An empty list would come back as one of integers.
        Attribute::FLOATS if !attribute.floats.is_empty() => Some(attribute.floats[..].into()),
        Attribute::STRINGS if !attribute.strings.is_empty() => attribute
            .strings
            .iter()
            .map(text)
            .collect::<Option<Vec<_>>>()
            .map(Value::from),
        Attribute::TENSOR => attribute
            .t
            .as_deref()
            .map(|tensor| read_tensor(tensor, maps))
            .transpose()?,
        _ => None,
    };
    Ok(plain.unwrap_or_else(|| blob(attribute)))
}

/// The kind that an attribute states or, in the oldest files, the field that it fills.
fn kind(attribute: &Attribute) -> i32 {
    if attribute.kind != 0 {
        return attribute.kind;
    }
    let fields = [
        (attribute.f.is_some(), Attribute::FLOAT),
        (attribute.i.is_some(), Attribute::INT),
        (attribute.s.is_some(), Attribute::STRING),
        (attribute.t.is_some(), Attribute::TENSOR),
        (!attribute.floats.is_empty(), Attribute::FLOATS),
        (!attribute.ints.is_empty(), Attribute::INTS),
    ];
    let filled = fields.into_iter().find(|(is_filled, _)| *is_filled);
    filled.map_or(0, |(_, kind)| kind)
}

pub fn read_tensor(tensor: &proto::Tensor, maps: &Maps) -> Result<Value> {
    if let Some(array) = data::read(tensor, maps)? {
        return Ok(array.into());
    }
    let mut header = proto::Tensor {
        name: String::new(),
        ..tensor.clone()
    };
    let raw = header.raw_data.take().unwrap_or_default();
    let found = raw.len();
    let needed = data::raw_size(tensor)?;
    let name = data::type_name(tensor.data_type);
    ensure!(
        found == 0 || found >= needed,
        Model,
        "its {name} elements take {needed} bytes, but its data has {found}"
    );
    let attribute = Attribute {
        kind: Attribute::TENSOR,
        t: Some(header.into()),
        ..Attribute::default()
    };
    Ok([
        blob(&attribute),
        maps.tensor(DType::U8, &[found], raw)?.into(),
    ]
    .into())
}

pub fn blob(attribute: &Attribute) -> Value {
    Value::Blob(Arc::new(attribute.encode_to_vec().into()))
}

/// The message in a blob, or in the list that stands for a tensor.
pub fn opaque(value: &Value) -> Option<Attribute> {
    match (value, value.as_list()) {
        (Value::Blob(bytes), _) => Attribute::decode(Bytes::clone(bytes)).ok(),
        (_, Some([header @ Value::Blob(_), Value::Array(raw)])) => {
            let mut attribute = opaque(header)?;
            if !raw.is_empty() {
                attribute.t.as_mut()?.raw_data = Some(raw.shared_bytes());
            }
            Some(attribute)
        }
        _ => None,
    }
}

pub fn subgraph(value: &Value) -> Option<proto::Graph> {
    opaque(value)?.g.map(|graph| *graph)
}

/// The message for a value, unless ONNX has none. With `floats`, integers are written as floats.
pub fn write(name: &str, value: &Value, floats: bool) -> Option<Attribute> {
    let attribute = match value {
        Value::Bool(_) | Value::Dim(_) if !floats => Attribute {
            i: Some(integer(value)?),
            ..of_kind(Attribute::INT)
        },
        Value::Float(_) | Value::Dim(_) => Attribute {
            f: Some(float(value)?),
            ..of_kind(Attribute::FLOAT)
        },
        Value::DType(dtype) => Attribute {
            i: Some(data::code(*dtype).into()),
            ..of_kind(Attribute::INT)
        },
        Value::Text(_) => Attribute {
            s: text(value),
            ..of_kind(Attribute::STRING)
        },
        Value::Array(array) => Attribute {
            t: Some(data::write(array).into()),
            ..of_kind(Attribute::TENSOR)
        },
        _ => opaque(value).or_else(|| write_list(value.as_list()?, floats))?,
    };
    Some(Attribute {
        name: name.into(),
        ..attribute
    })
}

fn write_list(items: &[Value], as_floats: bool) -> Option<Attribute> {
    if !as_floats && let Some(ints) = items.iter().map(integer).collect() {
        return Some(Attribute {
            ints,
            ..of_kind(Attribute::INTS)
        });
    }
    if let Some(floats) = items.iter().map(float).collect() {
        return Some(Attribute {
            floats,
            ..of_kind(Attribute::FLOATS)
        });
    }
    Some(Attribute {
        strings: items.iter().map(text).collect::<Option<_>>()?,
        ..of_kind(Attribute::STRINGS)
    })
}

fn of_kind(kind: i32) -> Attribute {
    Attribute {
        kind,
        ..Attribute::default()
    }
}

fn integer(value: &Value) -> Option<i64> {
    match value {
        Value::Bool(truth) => Some((*truth).into()),
        other => other.as_int(),
    }
}

fn float(value: &Value) -> Option<f32> {
    Some(value.as_float()? as f32)
}

fn text(value: &Value) -> Option<Bytes> {
    Some(Bytes::copy_from_slice(value.as_text()?.as_bytes()))
}
