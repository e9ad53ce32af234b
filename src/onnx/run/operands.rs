//! What a call is compiled for during a run. The less that says of the operands, the more runs, and
//! trips of a loop, share the result.

use crate::dim::{Dim, MAX_SIZE};
use crate::error::Result;
use crate::graph::Builder;
use crate::op::{Context, SIZES, Value};
use crate::tensor::{DType, MAX_RANK, Tensor};

/// An operand of up to this many elements may be one that gives axes, scales or the like.
const MAX_FIXED: usize = 4096;

/// An operand of up to this many integers may be one that gives sizes.
const MAX_SIZES: usize = 2 * MAX_RANK;

/// How much is said of the operands.
#[derive(Clone, Copy)]
pub enum Detail {
    /// Their dtypes and ranks, and which sizes are 0 or 1.
    Ranks,
    /// Also the signs of the small integer operands. From this position on, small ones are constants.
    Signs { fixed_from: usize },
    /// Their shapes. From this position on, small ones are constants.
    Shapes { fixed_from: usize },
}

impl Detail {
    /// Every detail for a call with `count` operands, the least first.
    pub fn all(count: usize) -> impl Iterator<Item = Self> {
        let signs = (1..=count)
            .rev()
            .map(|fixed_from| Self::Signs { fixed_from });
        let shapes = [count, 1, 0].map(|fixed_from| Self::Shapes { fixed_from });
        [Self::Ranks].into_iter().chain(signs).chain(shapes)
    }

    pub fn is_exact(self) -> bool {
        matches!(self, Self::Shapes { .. })
    }
}

/// A size, or an element of an operand.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Number {
    Exactly(i64),
    /// Any from 2 up, or from -2 down. Ops treat those between in ways of their own.
    Positive,
    Negative,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Operand {
    Absent,
    Constant(Tensor),
    Variable(DType, Vec<Number>),
    /// Integers that enter as sizes, with their dtype and their shape.
    Sizes(DType, Vec<usize>, Vec<Number>),
}

/// The operands of `op` at this detail, and the inputs that a graph from [`add`] takes for them.
pub fn describe(
    op: &str,
    tensors: &[Option<Tensor>],
    detail: Detail,
) -> Result<(Vec<Operand>, Vec<Tensor>)> {
    let fixed_from = match detail {
        Detail::Ranks => tensors.len(),
        Detail::Signs { fixed_from } | Detail::Shapes { fixed_from } => fixed_from,
    };
    let number = |value: i64| match value {
        _ if detail.is_exact() => Number::Exactly(value),
        2..=MAX_SIZE => Number::Positive,
        ..=-2 if value >= -MAX_SIZE => Number::Negative,
        _ => Number::Exactly(value),
    };
    let mut operands = Vec::new();
    let mut inputs = Vec::new();
    for (at, tensor) in tensors.iter().enumerate() {
        let Some(tensor) = tensor else {
            operands.push(Operand::Absent);
            continue;
        };
        let gives_sizes = matches!(detail, Detail::Signs { .. })
            && matches!(tensor.dtype(), DType::I32 | DType::I64)
            && tensor.shape().len() <= 1
            && tensor.len() <= MAX_SIZES;
        if at >= fixed_from && tensor.len() <= MAX_FIXED {
            operands.push(Operand::Constant(tensor.clone()));
        } else if gives_sizes {
            let mut numbers = Vec::new();
            for value in tensor.integers()? {
                numbers.push(number(value));
                if !matches!(number(value), Number::Exactly(_)) {
                    // A graph reads a size from an axis, so an empty tensor carries it.
                    let shape = [value.unsigned_abs() as usize, 0];
                    inputs.push(Tensor::new::<u8>(&shape, Vec::new())?);
                }
            }
            operands.push(Operand::Sizes(
                tensor.dtype(),
                tensor.shape().into(),
                numbers,
            ));
        } else {
            // The kernels of a convolution are planned for the shape of its filters.
            let keeps_shape = at > 0 && op.contains("Conv");
            let sizes = tensor.shape().iter().map(|&size| {
                if keeps_shape {
                    Number::Exactly(size as i64)
                } else {
                    number(size as i64)
                }
            });
            operands.push(Operand::Variable(tensor.dtype(), sizes.collect()));
            inputs.push(tensor.clone());
        }
    }
    Ok((operands, inputs))
}

/// Adds the operand at position `at` to a graph.
pub fn add(builder: &mut Builder, at: usize, operand: &Operand) -> Result<Value> {
    let mut symbols = Vec::new();
    let mut dim = |number: &Number| {
        if let Number::Exactly(value) = number {
            return Dim::from(*value);
        }
        let symbol = Dim::symbol(&format!("size_{at}_{}", symbols.len()));
        symbols.push(symbol.clone());
        symbol * if *number == Number::Negative { -1 } else { 1 }
    };
    let id = match operand {
        Operand::Absent => return Ok(Value::None),
        Operand::Constant(tensor) => builder.constant(tensor.clone())?,
        Operand::Variable(dtype, shape) => {
            let shape: Vec<Dim> = shape.iter().map(&mut dim).collect();
            builder.input(&format!("operand {at}"), *dtype, &shape)?
        }
        Operand::Sizes(dtype, shape, numbers) => {
            let values: Vec<Dim> = numbers.iter().map(&mut dim).collect();
            for symbol in &symbols {
                builder.input(&symbol.to_string(), DType::U8, &[symbol.clone(), 0.into()])?;
            }
            builder.call(SIZES, (*dtype, &shape[..], values))?
        }
    };
    for symbol in symbols {
        builder.require(symbol.at_least(2).into())?;
    }
    Ok(id.into())
}
