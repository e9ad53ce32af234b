//! The primitives that work element by element.

use super::{Element, RESULT_DTYPES, Type, broadcast, broadcast_index, operand};
use crate::op::Primitive;
use crate::optimize::check::prove::path::{Outcome, Path, Stop, Symbolic};
use crate::optimize::check::prove::terms::Term;
use crate::tensor::DType;

pub fn elementwise_type(
    path: &mut Path,
    op: &'static Primitive,
    args: &[Symbolic],
) -> Outcome<Type> {
    let (dtype, first) = operand(path, &args[0])?;
    let mut shape = first.to_vec();
    for arg in &args[1..] {
        let (other_dtype, other) = operand(path, arg)?;
        path.unify(dtype, other_dtype)?;
        shape = broadcast(path, &shape, &other)?;
    }
    let results = &RESULT_DTYPES[op.name];
    let result = |dtype: DType| {
        results
            .iter()
            .find(|pair| pair.0 == dtype)
            .map(|pair| pair.1)
    };
    path.require_dtype(dtype, |dtype| result(dtype).is_some())?;
    let result_dtype = if path
        .dtypes
        .surely(dtype, |own| result(own) == Some(DType::Bool))
    {
        DType::Bool.into()
    } else if path.dtype_is(dtype, |own| result(own) == Some(own))? {
        dtype
    } else {
        result(path.dtype(dtype)?).ok_or(Stop::Stuck)?.into()
    };
    Ok((result_dtype, shape))
}

pub fn cast_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    Ok((args[1].dtype()?, operand(path, &args[0])?.1.to_vec()))
}

pub fn where_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (truth, condition) = operand(path, &args[0])?;
    let (dtype, a) = operand(path, &args[1])?;
    let (other_dtype, b) = operand(path, &args[2])?;
    path.require_dtype(truth, |dtype| dtype == DType::Bool)?;
    path.unify(dtype, other_dtype)?;
    let choices = broadcast(path, &a, &b)?;
    Ok((dtype, broadcast(path, &choices, &condition)?))
}

/// The elements of the operands that are broadcast to `at`.
pub fn broadcast_operands(path: &mut Path, at: &Element) -> Outcome<Vec<Term>> {
    let mut elements = Vec::new();
    for operand in Symbolic::operands(at.args) {
        let index = broadcast_index(path, &path.shape(operand), at.shape, at.index);
        elements.push(path.element(operand, &index, at.depth)?);
    }
    Ok(elements)
}

pub fn elementwise(path: &mut Path, at: &Element) -> Outcome<Term> {
    let operands = broadcast_operands(path, at)?;
    path.scalar_op(at.op.name, at.dtype, &operands)
}
