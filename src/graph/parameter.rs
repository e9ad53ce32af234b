//! The arguments of an op that are no tensors, as users see them.

use std::fmt;

use crate::dim::Dim;
use crate::lang::Op;
use crate::op::{NodeId, Sort, Value};
use crate::tensor::{DType, Tensor};

/// A parameter of an op, or an attribute of a foreign one. A [`Builder`](crate::Builder) takes it as an argument.
#[derive(Clone, Copy, PartialEq)]
pub struct Parameter<'a>(&'a Value);

impl<'a> Parameter<'a> {
    /// An integer, or a size that is the same in every run.
    pub fn as_int(self) -> Option<i64> {
        self.0.as_int()
    }

    /// A list of such integers.
    pub fn as_ints(self) -> Option<Vec<i64>> {
        self.0.as_list()?.iter().map(Value::as_int).collect()
    }

    /// A size, or an integer as one.
    pub fn as_dim(self) -> Option<&'a Dim> {
        self.0.as_dim()
    }

    /// A float, or an integer as one.
    pub fn as_float(self) -> Option<f64> {
        self.0.as_float()
    }

    /// A truth value.
    pub fn as_bool(self) -> Option<bool> {
        match self.0 {
            Value::Bool(truth) => Some(*truth),
            _ => None,
        }
    }

    /// A dtype.
    pub fn as_dtype(self) -> Option<DType> {
        match self.0 {
            Value::DType(dtype) => Some(*dtype),
            _ => None,
        }
    }

    /// A text.
    pub fn as_text(self) -> Option<&'a str> {
        self.0.as_text()
    }

    /// The data of a constant, or of an attribute that is a tensor.
    pub fn as_array(self) -> Option<&'a Tensor> {
        match self.0 {
            Value::Array(array) => Some(array),
            _ => None,
        }
    }

    /// An operand that stands within a list of parameters, as in an epilogue.
    pub fn as_operand(self) -> Option<NodeId> {
        self.0.as_tensor()
    }

    /// The items of a list.
    pub fn as_list(self) -> Option<Vec<Self>> {
        Some(self.0.as_list()?.iter().map(Self).collect())
    }
}

impl From<Parameter<'_>> for Value {
    fn from(parameter: Parameter<'_>) -> Self {
        parameter.0.clone()
    }
}

impl fmt::Display for Parameter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Parameter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The attributes of a foreign op, or else the arguments that are neither tensors nor lists of those.
pub fn parameters<'a>(op: &'a Op, args: &'a [Value]) -> Vec<(&'a str, Parameter<'a>)> {
    if let Some(foreign) = op.as_foreign() {
        let attributes = foreign.attributes.iter();
        return attributes
            .map(|(name, value)| (&**name, Parameter(value)))
            .collect();
    }
    let mut parameters = Vec::new();
    for ((name, sort), value) in op.params().into_iter().zip(args) {
        if sort != Sort::Tensors && value.as_tensor().is_none() {
            parameters.push((name, Parameter(value)));
        }
    }
    parameters
}
