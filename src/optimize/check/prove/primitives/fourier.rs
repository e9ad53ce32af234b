//! The Fourier transforms to complex numbers, as sums. Of the roots of unity a proof knows only
//! that those of the two directions are conjugates.

use super::reductions::opaque;
use super::{Element, Type, axes, ensure, operand};
use crate::op::{Primitive, Value};
use crate::optimize::check::prove::path::{Outcome, Path, Stop, Symbolic};
use crate::optimize::check::prove::terms::{Head, Scalar, Term};
use crate::tensor::DType;

pub const NORMALIZATIONS: [&str; 3] = ["backward", "ortho", "forward"];

fn normalization(args: &[Symbolic]) -> Outcome<&str> {
    match &args[2] {
        Symbolic::Fixed(Value::Text(text)) if NORMALIZATIONS.contains(&&**text) => Ok(text),
        _ => Err(Stop::Stuck),
    }
}

pub fn transform_type(path: &mut Path, op: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    normalization(args)?;
    let axes = axes(path, &args[1], old.len())?;
    let &last = axes.last().ok_or(Stop::Stuck)?;
    let mut shape = old.to_vec();
    if op.name == "fft-c2c" {
        path.require_dtype(dtype, DType::is_complex)?;
        return Ok((dtype, shape));
    }
    let real = path.dtype(dtype)?;
    ensure(!real.is_complex())?;
    let two = path.terms.int(2);
    let half = path.terms.make(Head::Quotient, &[old[last], two]);
    shape[last] = path.terms.plus(half, 1);
    Ok((real.complex().ok_or(Stop::Stuck)?.into(), shape))
}

pub fn transform(path: &mut Path, at: &Element) -> Outcome<Term> {
    if !path.over_reals {
        return opaque(path, at);
    }
    let x = at.args[0].tensor()?;
    let signal = path.shape(x);
    let mut axes = axes(path, &at.args[1], signal.len())?;
    axes.sort_unstable();
    let lengths: Vec<Term> = axes.iter().map(|&axis| signal[axis]).collect();
    let is_forward = at.args[3] == true.into();
    let count = path.terms.product(&lengths);
    let number =
        |path: &mut Path, value| path.terms.make(Head::FromInt(DType::F64.into()), &[value]);
    let divisor = match (normalization(at.args)?, is_forward) {
        ("ortho", _) => {
            let count = number(path, count);
            path.scalar_op("sqrt", DType::F64.into(), &[count])?
        }
        ("backward", false) | ("forward", true) => number(path, count),
        _ => number(path, Term::ONE),
    };
    path.reduce("sum", at, &lengths, |path, positions, depth| {
        let mut index = at.index.to_vec();
        let mut operands = vec![divisor];
        for (&axis, &position) in axes.iter().zip(positions) {
            let turns = path.terms.mul(position, at.index[axis]);
            operands.extend([number(path, turns), number(path, signal[axis])]);
            index[axis] = position;
        }
        let mut root = path
            .terms
            .make(Head::Apply(Scalar::Root, at.dtype), &operands);
        if is_forward {
            root = path.scalar_op("conj", at.dtype, &[root])?;
        }
        let sample = path.element(x, &index, depth)?;
        let sample = path.scalar_op("cast", at.dtype, &[sample])?;
        path.scalar_op("mul", at.dtype, &[sample, root])
    })
}
