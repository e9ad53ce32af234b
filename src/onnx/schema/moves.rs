//! Carries a call of a standard op to another opset, one version at a time.
//!
//! Most differences between two versions follow from their schemas: an attribute that became an
//! input, one that is new and has the old behaviour as its default, a default that changed. Those
//! are made here, for every op. `changes` has the rest.

use std::sync::Arc;

use super::fit::{Signature, ValueType};
use super::table::{Arity, Parameter, Schema};
use super::{OPSETS, changes, standard_name};
use crate::dim::Dim;
use crate::lang::Foreign;
use crate::onnx::{data, proto};
use crate::op::{Info, Type, Value};
use crate::tensor::{DType, Tensor};

/// Attributes that became inputs under another name.
const RENAMED: [(&str, &str); 2] = [("k", "K"), ("value", "constant_value")];

/// The inputs that take a vector of one element, where the attribute was a number.
const VECTORS_OF_ONE: [&str; 1] = ["K"];

/// A call of a standard op, with what is known of its operands.
#[derive(Clone)]
pub struct Call<'a> {
    /// Its name within the standard domain.
    pub op: &'a str,
    pub opset: i64,
    /// `None` for one that is left out.
    pub inputs: Vec<Option<Operand<'a>>>,
    pub attributes: Vec<(Arc<str>, Value)>,
    pub outputs: usize,
    /// Whether it is a `Resize` that was an `Upsample`, and so has no scale below 1.
    pub(super) only_enlarges: bool,
}

#[derive(Clone)]
pub enum Operand<'a> {
    /// The operand at this position of the original call.
    Original(usize, &'a Info),
    /// A constant that a move has added.
    Constant(Tensor),
}

impl Operand<'_> {
    pub(super) fn ty(&self) -> Option<Type> {
        match self {
            Self::Original(_, info) => info.ty.clone(),
            Self::Constant(tensor) => Some(Type::of(tensor)),
        }
    }

    pub(super) fn dtype(&self) -> Option<DType> {
        match self {
            Self::Original(_, info) => Some(info.ty.as_ref()?.dtype),
            Self::Constant(tensor) => Some(tensor.dtype()),
        }
    }

    pub(in crate::onnx) fn constant(&self) -> Option<&Tensor> {
        match self {
            Self::Original(_, info) => info.constant.as_deref(),
            Self::Constant(tensor) => Some(tensor),
        }
    }

    /// Whether it is known to have no elements.
    pub(in crate::onnx) fn is_empty(&self) -> bool {
        self.ty().is_some_and(|ty| ty.count().is(0))
    }
}

impl<'a> Call<'a> {
    /// `None` for an op of another domain. The operands that its subgraphs capture are left out.
    pub fn new(call: &'a Foreign, operands: &[Option<&'a Info>]) -> Option<Self> {
        let own = &operands[..operands.len().saturating_sub(call.captures.len())];
        let operand =
            |(at, info): (usize, &Option<&'a Info>)| Some(Operand::Original(at, (*info)?));
        Some(Self {
            op: standard_name(&call.name)?,
            opset: match call.version {
                0 => *OPSETS.end(),
                version => version,
            },
            inputs: own.iter().enumerate().map(operand).collect(),
            attributes: call.attributes.clone(),
            outputs: call.outputs,
            only_enlarges: false,
        })
    }

    /// The call that is valid at `opset` and means the same, if there is one.
    pub fn moved_to(mut self, opset: i64) -> Option<Self> {
        if !OPSETS.contains(&opset) || self.opset > *OPSETS.end() {
            return None;
        }
        while self.opset != opset {
            self.step(self.opset + (opset - self.opset).signum())?;
        }
        while self.inputs.pop_if(|last| last.is_none()).is_some() {}
        self.attributes.sort_by(|a, b| a.0.cmp(&b.0));
        if self.is_valid() { Some(self) } else { None }
    }

    /// Whether its own opset has such a call.
    pub fn is_valid(&self) -> bool {
        let input =
            |operand: &Option<Operand>| Some(ValueType::of_dtype(operand.as_ref()?.dtype()));
        let signature = Signature {
            inputs: self.inputs.iter().map(input).collect(),
            outputs: smallvec::smallvec![Some(ValueType::Unknown); self.outputs],
            attributes: self.attributes.iter().map(|(name, _)| &**name).collect(),
        };
        let fits = |schema: &'static Schema| schema.fit(&signature).is_ok();
        self.schema().is_some_and(fits) && changes::is_allowed(self)
    }

    fn schema(&self) -> Option<&'static Schema> {
        Schema::find(self.op, self.opset)
    }

    /// Moves to an opset next to its own.
    fn step(&mut self, opset: i64) -> Option<()> {
        let from = self.schema()?;
        changes::prepare(self, opset)?;
        self.opset = opset;
        let to = self.schema()?;
        if !std::ptr::eq(from, to) {
            self.spell_changed_defaults(from, to);
            let leftovers = self.match_inputs(from, to);
            self.match_attributes(from, to)?;
            for (parameter, operand) in leftovers {
                self.make_attribute(parameter, &operand, to)?;
            }
        }
        changes::complete(self);
        Some(())
    }

    /// Gives each attribute its default, where leaving it out would mean something else under `to`.
    fn spell_changed_defaults(&mut self, from: &Schema, to: &Schema) {
        for attribute in &from.attributes {
            let differs = match to.attribute(attribute.name) {
                Some(other) => other.default != attribute.default,
                None => input_for(attribute.name, to).is_some(),
            };
            if let Some(default) = &attribute.default
                && differs
                && self.spelled(attribute.name).is_none()
            {
                self.set(attribute.name, default.clone());
            }
        }
    }

    /// Puts the inputs at their places under `to`, and returns those that have none.
    fn match_inputs<'s>(
        &mut self,
        from: &'s Schema,
        to: &Schema,
    ) -> Vec<(&'s Parameter, Operand<'a>)> {
        // Names were tidied now and then, but inputs move only when their number changes.
        if from.inputs.len() == to.inputs.len() {
            return Vec::new();
        }
        let given = std::mem::replace(&mut self.inputs, vec![None; to.inputs.len()]);
        let mut leftovers = Vec::new();
        for (parameter, operand) in from.inputs.iter().zip(given) {
            match to.inputs.iter().position(|own| own.name == parameter.name) {
                Some(at) => self.inputs[at] = operand,
                None => leftovers.extend(operand.map(|operand| (parameter, operand))),
            }
        }
        leftovers
    }

    /// Turns each attribute that `to` lacks into an input, or drops it if it is at its default.
    fn match_attributes(&mut self, from: &Schema, to: &Schema) -> Option<()> {
        for (name, value) in std::mem::take(&mut self.attributes) {
            if to.attribute(&name).is_some() {
                self.attributes.push((name, value));
            } else if let Some(at) = input_for(&name, to) {
                let tensor = self.as_input(&value, from.attribute(&name)?.kind, &to.inputs[at])?;
                self.set_input(at, tensor);
            } else if from.attribute(&name)?.default.as_ref() != Some(&value) {
                return None;
            }
        }
        Some(())
    }

    fn as_input(&self, value: &Value, kind: i32, parameter: &Parameter) -> Option<Tensor> {
        let tensor = match kind {
            proto::Attribute::INT if VECTORS_OF_ONE.contains(&parameter.name) => {
                Tensor::vector(vec![value.as_int()?])
            }
            proto::Attribute::INT => Tensor::scalar(value.as_int()?),
            proto::Attribute::INTS => Tensor::vector(integers(value)?),
            proto::Attribute::FLOAT => Tensor::scalar(value.as_float()? as f32),
            proto::Attribute::FLOATS => {
                let floats = value
                    .as_list()?
                    .iter()
                    .map(|item| Some(item.as_float()? as f32));
                Tensor::vector(floats.collect::<Option<_>>()?)
            }
            _ => return None,
        };
        // A bound or a fill value has the type of the data.
        if parameter.variable == self.schema()?.inputs[0].variable {
            return tensor.cast(self.input(0)?.dtype()?).ok();
        }
        Some(tensor)
    }

    /// Turns an input that `to` lacks into its attribute, which takes a constant.
    fn make_attribute(&mut self, input: &Parameter, operand: &Operand, to: &Schema) -> Option<()> {
        // An optional list that is empty says the same as none.
        if input.arity == Arity::Optional && operand.is_empty() {
            return Some(());
        }
        let renamed = RENAMED.iter().find(|(_, name)| *name == input.name);
        let attribute = to.attribute(renamed.map_or(input.name, |(name, _)| name))?;
        let tensor = operand.constant()?;
        let items: Vec<Value> = match tensor.dtype().range() {
            Some(_) => tensor
                .integers()
                .ok()?
                .into_iter()
                .map(Value::from)
                .collect(),
            None => {
                let floats = tensor.widen::<f64>().ok()?;
                // An attribute is an `f32`.
                if floats.iter().any(|&float| f64::from(float as f32) != float) {
                    return None;
                }
                floats.into_iter().map(Value::from).collect()
            }
        };
        let value = match (attribute.kind, &items[..]) {
            (proto::Attribute::INTS | proto::Attribute::FLOATS, _) => Value::list(items),
            (_, [item]) => item.clone(),
            _ => return None,
        };
        self.set(attribute.name, value);
        Some(())
    }
}

/// What the rules in `changes`, and other readers of a call, look at and edit.
impl<'a> Call<'a> {
    pub(in crate::onnx) fn input(&self, at: usize) -> Option<&Operand<'a>> {
        self.inputs.get(at)?.as_ref()
    }

    pub(in crate::onnx) fn shape(&self, at: usize) -> Option<Vec<Dim>> {
        Some(self.input(at)?.ty()?.shape)
    }

    pub(in crate::onnx) fn dtype(&self, at: usize) -> Option<DType> {
        self.input(at)?.dtype()
    }

    pub(super) fn rank(&self, at: usize) -> Option<i64> {
        Some(self.shape(at)?.len() as i64)
    }

    /// The elements of a constant operand.
    pub(in crate::onnx) fn floats(&self, at: usize) -> Option<Vec<f64>> {
        self.input(at)?.constant()?.widen().ok()
    }

    pub(in crate::onnx) fn integers(&self, at: usize) -> Option<Vec<i64>> {
        self.input(at)?.constant()?.integers().ok()
    }

    pub(super) fn set_input(&mut self, at: usize, tensor: Tensor) {
        if self.inputs.len() <= at {
            self.inputs.resize(at + 1, None);
        }
        self.inputs[at] = Some(Operand::Constant(tensor));
    }

    pub(super) fn remove_input(&mut self, at: usize) {
        if let Some(input) = self.inputs.get_mut(at) {
            *input = None;
        }
    }

    /// An attribute, if the call spells it out.
    pub(super) fn spelled(&self, name: &str) -> Option<&Value> {
        let found = self.attributes.iter().find(|(own, _)| **own == *name);
        found.map(|(_, value)| value)
    }

    /// An attribute, or else its default.
    pub(in crate::onnx) fn attribute(&self, name: &str) -> Option<&Value> {
        self.spelled(name)
            .or_else(|| self.schema()?.attribute(name)?.default.as_ref())
    }

    pub(in crate::onnx) fn int(&self, name: &str) -> Option<i64> {
        match self.attribute(name)? {
            Value::Bool(truth) => Some((*truth).into()),
            Value::DType(dtype) => Some(data::code(*dtype).into()),
            value => value.as_int(),
        }
    }

    pub(in crate::onnx) fn ints(&self, name: &str) -> Option<Vec<i64>> {
        integers(self.attribute(name)?)
    }

    pub(in crate::onnx) fn text(&self, name: &str) -> Option<&str> {
        self.attribute(name)?.as_text()
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.remove(name);
        self.attributes.push((name.into(), value.into()));
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.attributes.retain(|(own, _)| **own != *name);
    }
}

fn integers(value: &Value) -> Option<Vec<i64>> {
    value.as_list()?.iter().map(Value::as_int).collect()
}

/// The position of the input that stands for `attribute` under `schema`.
fn input_for(attribute: &str, schema: &Schema) -> Option<usize> {
    let renamed = RENAMED.iter().find(|(name, _)| *name == attribute);
    let name = renamed.map_or(attribute, |(_, name)| name);
    schema.inputs.iter().position(|input| input.name == name)
}
