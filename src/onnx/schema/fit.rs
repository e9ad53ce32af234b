//! Whether a node fits the schema of its op: its inputs, its outputs, their types and its attributes.

use std::fmt;

use smallvec::SmallVec;

use super::table::{Arity, Parameter, Schema, Types};
use crate::onnx::{data, proto};
use crate::tensor::DType;

/// The type of a value, as far as a schema constrains it. It may be one that we cannot compute with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Unknown,
    /// With ONNX's code for its element type.
    Tensor(i32),
    Sequence,
    Optional,
}

impl ValueType {
    pub fn of_dtype(dtype: Option<DType>) -> Self {
        dtype.map_or(Self::Unknown, |dtype| Self::Tensor(data::code(dtype)))
    }

    pub fn of_code(code: i64) -> Self {
        match code {
            1..64 => Self::Tensor(code as i32),
            _ => Self::Unknown,
        }
    }

    pub(in crate::onnx) fn declared(info: &proto::ValueInfo) -> Self {
        match (&info.ty, info.tensor()) {
            (_, Some(tensor)) => Self::of_code(tensor.elem_type.into()),
            (Some(ty), _) if ty.sequence.is_some() => Self::Sequence,
            (Some(ty), _) if ty.optional.is_some() => Self::Optional,
            _ => Self::Unknown,
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unknown => "of an unknown type",
            Self::Tensor(code) => data::type_name(*code),
            Self::Sequence => "a sequence",
            Self::Optional => "an optional",
        })
    }
}

impl Types {
    pub fn admit(self, ty: ValueType) -> bool {
        match ty {
            ValueType::Unknown => true,
            ValueType::Tensor(code) => self.elements >> code & 1 == 1,
            ValueType::Sequence => self.sequences,
            ValueType::Optional => self.optionals,
        }
    }

    /// The type that they leave no choice about, if they do not.
    fn only(self) -> ValueType {
        match (self.elements.count_ones(), self.sequences, self.optionals) {
            (1, false, false) => ValueType::Tensor(self.elements.trailing_zeros() as i32),
            (0, true, false) => ValueType::Sequence,
            (0, false, true) => ValueType::Optional,
            _ => ValueType::Unknown,
        }
    }
}

/// What a schema sees of a node. An input or an output that is left out is `None`.
pub struct Signature<'a> {
    pub inputs: SmallVec<[Option<ValueType>; 6]>,
    pub outputs: SmallVec<[Option<ValueType>; 2]>,
    pub attributes: SmallVec<[&'a str; 6]>,
}

/// How a node breaks its schema.
#[derive(Debug, PartialEq)]
pub enum Misfit<'a> {
    Missing(&'static str),
    TooManyInputs,
    TooManyOutputs,
    UnknownAttribute(&'a str),
    Type(&'static str, ValueType),
    /// Two parameters that must have one type.
    MixedTypes([(&'static str, ValueType); 2]),
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => write!(f, "`{name}` is required"),
            Self::TooManyInputs => write!(f, "it has too many inputs"),
            Self::TooManyOutputs => write!(f, "it has too many outputs"),
            Self::UnknownAttribute(name) => write!(f, "there is no attribute `{name}`"),
            Self::Type(name, ty) => write!(f, "`{name}` cannot be {ty}"),
            Self::MixedTypes([(first, a), (second, b)]) => {
                write!(
                    f,
                    "`{first}` is {a} and `{second}` is {b}, but they need one type"
                )
            }
        }
    }
}

/// The type of each variable, with the first parameter that had it.
#[derive(Default)]
pub struct Bindings(SmallVec<[(&'static Parameter, ValueType); 4]>);

impl Bindings {
    fn get(&self, parameter: &Parameter) -> Option<(&'static Parameter, ValueType)> {
        let shares = |(own, _): &(&Parameter, _)| own.variable == parameter.variable;
        self.0.iter().copied().find(shares)
    }

    fn bind(
        &mut self,
        parameter: &'static Parameter,
        ty: ValueType,
    ) -> Result<(), Misfit<'static>> {
        if !parameter.types.admit(ty) {
            return Err(Misfit::Type(parameter.name, ty));
        }
        if ty == ValueType::Unknown || parameter.arity == Arity::Mixed {
            return Ok(());
        }
        match self.get(parameter) {
            Some((first, bound)) if bound != ty => {
                return Err(Misfit::MixedTypes([
                    (first.name, bound),
                    (parameter.name, ty),
                ]));
            }
            Some(_) => {}
            None => self.0.push((parameter, ty)),
        }
        Ok(())
    }

    /// The type of a parameter, as far as it follows from the others.
    pub fn type_of(&self, parameter: &Parameter) -> ValueType {
        match self.get(parameter) {
            Some((_, ty)) if parameter.arity != Arity::Mixed => ty,
            _ => parameter.types.only(),
        }
    }
}

impl Schema {
    /// The types of its variables, if `node` fits.
    pub fn fit<'a>(&'static self, node: &Signature<'a>) -> Result<Bindings, Misfit<'a>> {
        for name in &node.attributes {
            if self.attribute(name).is_none() {
                return Err(Misfit::UnknownAttribute(name));
            }
        }
        for attribute in &self.attributes {
            if attribute.required && !node.attributes.contains(&attribute.name) {
                return Err(Misfit::Missing(attribute.name));
            }
        }
        check_presence(&self.inputs, &node.inputs)?;
        check_presence(&self.outputs, &node.outputs)?;

        let mut bindings = Bindings::default();
        for (at, ty) in node.inputs.iter().enumerate() {
            if let Some(ty) = *ty {
                bindings.bind(self.input(at).ok_or(Misfit::TooManyInputs)?, ty)?;
            }
        }
        for (at, ty) in node.outputs.iter().enumerate() {
            if let Some(ty) = *ty {
                bindings.bind(self.output(at).ok_or(Misfit::TooManyOutputs)?, ty)?;
            }
        }
        Ok(bindings)
    }
}

fn check_presence(
    parameters: &[Parameter],
    given: &[Option<ValueType>],
) -> Result<(), Misfit<'static>> {
    for (at, parameter) in parameters.iter().enumerate() {
        let is_needed = matches!(parameter.arity, Arity::Required | Arity::Repeated);
        if is_needed && !matches!(given.get(at), Some(Some(_))) {
            return Err(Misfit::Missing(parameter.name));
        }
    }
    Ok(())
}
