//! The primitives that combine many elements into each one of their result.

use super::moves::gathered_position;
use super::{
    Element, Type, axes, axis, broadcast, broadcast_index, ensure, natural, operand,
    require_at_most, require_equal,
};
use crate::op::Primitive;
use crate::optimize::check::prove::dtypes::DTypeVar;
use crate::optimize::check::prove::path::{Outcome, Path, Stop, Symbolic};
use crate::optimize::check::prove::terms::{Head, Scalar, Term};
use crate::tensor::DType;

pub fn reduction_type(path: &mut Path, op: &'static Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    path.require_dtype(dtype, |dtype| op.scalar.takes(dtype))?;
    let mut shape = old.to_vec();
    for axis in axes(path, &args[1], old.len())? {
        shape[axis] = Term::ONE;
    }
    Ok((dtype, shape))
}

pub fn reduction(path: &mut Path, at: &Element) -> Outcome<Term> {
    let x = at.args[0].tensor()?;
    let shape = path.shape(x);
    let mut axes = axes(path, &at.args[1], shape.len())?;
    axes.sort_unstable();
    // Floats are added in row-major order. Where order is nothing, both sides get the same one.
    if path.over_reals || matches!(at.op.name, "reduce-max" | "reduce-min") {
        axes.sort_by_key(|&axis| shape[axis]);
    }
    let sizes: Vec<Term> = axes.iter().map(|&axis| shape[axis]).collect();
    path.reduce(at.op.name, at, &sizes, |path, positions, depth| {
        let mut index = at.index.to_vec();
        for (&axis, &position) in axes.iter().zip(positions) {
            index[axis] = position;
        }
        path.element(x, &index, depth)
    })
}

/// All that is known of its elements is that the same call gives the same ones.
pub fn opaque(path: &mut Path, at: &Element) -> Outcome<Term> {
    Ok(path.read(at.tensor, at.index))
}

pub fn top_indices_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let axis = axis(path, &args[1], old.len())?;
    let count = args[2].int()?;
    path.require_dtype(dtype, |dtype| !dtype.is_complex())?;
    require_at_most(path, Term::ZERO, count)?;
    require_at_most(path, count, old[axis])?;
    let mut shape = old.to_vec();
    shape[axis] = count;
    Ok((DType::I64.into(), shape))
}

pub fn running_type(path: &mut Path, op: &'static Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, shape) = operand(path, &args[0])?;
    axis(path, &args[1], shape.len())?;
    path.require_dtype(dtype, |dtype| op.scalar.takes(dtype))?;
    Ok((dtype, shape.to_vec()))
}

pub fn blend_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let (tap_dtype, taps) = operand(path, &args[1])?;
    let (weight_dtype, weights) = operand(path, &args[2])?;
    let axis = axis(path, &args[3], old.len())?;
    ensure(taps.len() == 2 && weights.len() == 2)?;
    path.unify(dtype, weight_dtype)?;
    path.require_dtype(dtype, DType::is_float)?;
    path.require_dtype(tap_dtype, DType::is_integer)?;
    let same_shape = path.terms.all_equal(&taps, &weights);
    path.require(same_shape)?;
    let mut shape = old.to_vec();
    shape[axis] = taps[0];
    Ok((dtype, shape))
}

pub fn blend(path: &mut Path, at: &Element) -> Outcome<Term> {
    let axis = path.fixed(&at.args[3])? as usize;
    let taps = path.shape(at.args[1].tensor()?)[1];
    path.reduce("sum", at, &[taps], |path, positions, depth| {
        let entry = [at.index[axis], positions[0]];
        let mut index = at.index.to_vec();
        index[axis] = gathered_position(path, &Element { depth, ..*at }, &entry)?;
        let factors = [
            path.element(at.args[0].tensor()?, &index, depth)?,
            path.element(at.args[2].tensor()?, &entry, depth)?,
        ];
        let product = if path.over_reals {
            Scalar::Op("mul")
        } else {
            Scalar::BlendedProduct
        };
        Ok(path.terms.make(Head::Apply(product, at.dtype), &factors))
    })
}

pub fn matmul_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, a) = operand(path, &args[0])?;
    let (other_dtype, b) = operand(path, &args[1])?;
    let (a_batch, &[rows, inner]) = a.split_last_chunk().ok_or(Stop::Stuck)?;
    let (b_batch, &[depth, columns]) = b.split_last_chunk().ok_or(Stop::Stuck)?;
    path.unify(dtype, other_dtype)?;
    path.require_dtype(dtype, |dtype| dtype != DType::Bool)?;
    require_equal(path, inner, depth)?;
    let mut shape = broadcast(path, a_batch, b_batch)?;
    shape.extend([rows, columns]);
    Ok((dtype, shape))
}

pub fn matmul(path: &mut Path, at: &Element) -> Outcome<Term> {
    let [a, b] = [at.args[0].tensor()?, at.args[1].tensor()?];
    let (batch, &[row, column]) = at.index.split_last_chunk().expect("the result is a matrix");
    let inner = *path.shape(a).last().expect("so are the operands");
    path.reduce("sum", at, &[inner], |path, positions, depth| {
        let mut factors = Vec::new();
        for (operand, within) in [(a, [row, positions[0]]), (b, [positions[0], column])] {
            let own = path.shape(operand);
            let mut index =
                broadcast_index(path, &own[..own.len() - 2], &at.shape[..batch.len()], batch);
            index.extend(within);
            factors.push(path.element(operand, &index, depth)?);
        }
        Ok(term_of_sum(path, at.dtype, &factors))
    })
}

fn term_of_sum(path: &mut Path, dtype: DTypeVar, factors: &[Term]) -> Term {
    let product = if path.over_reals {
        Scalar::Op("mul")
    } else {
        Scalar::UnroundedProduct
    };
    path.terms.make(Head::Apply(product, dtype), factors)
}

/// `shape` with the number of windows along each spatial axis. Strides, pads and dilations are
/// arguments 2 to 4.
fn slide(
    path: &mut Path,
    args: &[Symbolic],
    shape: &[Term],
    window: &[Term],
) -> Outcome<Vec<Term>> {
    let strides = args[2].terms()?;
    let pads = natural(path, &args[3])?;
    let dilations = args[4].terms()?;
    let axes = window.len();
    ensure(
        [shape.len(), strides.len() + 2, dilations.len() + 2] == [axes + 2; 3]
            && pads.len() == 2 * axes,
    )?;
    let mut result = shape.to_vec();
    for axis in 0..axes {
        for positive in [strides[axis], dilations[axis], window[axis]] {
            require_at_most(path, Term::ONE, positive)?;
        }
        let terms = &mut *path.terms;
        let gaps = terms.plus(window[axis], -1);
        let reach = terms.mul(gaps, dilations[axis]);
        let span = terms.plus(reach, 1);
        let padded = terms.sum(&[shape[axis + 2], pads[axis], pads[axis + axes]]);
        let room = terms.sub(padded, span);
        let steps = terms.make(Head::Quotient, &[room, strides[axis]]);
        result[axis + 2] = terms.plus(steps, 1);
        require_at_most(path, Term::ZERO, room)?;
    }
    Ok(result)
}

/// The spatial index in the image of one tap of the window at `at`, and whether it is not in the padding.
fn tap(path: &mut Path, at: &Element, within: &[Term]) -> Outcome<(Vec<Term>, Term)> {
    let [strides, pads, dilations] = [
        at.args[2].terms()?,
        at.args[3].terms()?,
        at.args[4].terms()?,
    ];
    let mut index = Vec::new();
    for axis in 0..within.len() {
        let corner = path.terms.mul(at.index[axis + 2], strides[axis]);
        let shift = path.terms.mul(within[axis], dilations[axis]);
        let padded = path.terms.add(corner, shift);
        index.push(path.terms.sub(padded, pads[axis]));
    }
    let shape = path.shape(at.args[0].tensor()?);
    let inside = path.terms.in_range(&index, &shape[2..]);
    Ok((index, inside))
}

pub fn conv_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, x) = operand(path, &args[0])?;
    let (weights_dtype, weights) = operand(path, &args[1])?;
    let groups = args[5].int()?;
    ensure(x.len() >= 2 && weights.len() == x.len())?;
    path.unify(dtype, weights_dtype)?;
    path.require_dtype(dtype, |dtype| dtype != DType::Bool)?;
    require_at_most(path, Term::ONE, groups)?;
    let channels = path.terms.mul(weights[1], groups);
    require_equal(path, x[1], channels)?;
    let left_over = path.terms.make(Head::Remainder, &[weights[0], groups]);
    require_equal(path, left_over, Term::ZERO)?;
    let mut shape = slide(path, args, &x, &weights[2..])?;
    shape[1] = weights[0];
    Ok((dtype, shape))
}

pub fn conv(path: &mut Path, at: &Element) -> Outcome<Term> {
    let [x, weights] = [at.args[0].tensor()?, at.args[1].tensor()?];
    let filters = path.shape(weights);
    let groups = at.args[5].int()?;
    let mut first_channel = Term::ZERO;
    if groups != Term::ONE {
        let per_group = path.terms.make(Head::Quotient, &[filters[0], groups]);
        let group = path.terms.make(Head::Quotient, &[at.index[1], per_group]);
        first_channel = path.terms.mul(group, filters[1]);
    }
    let channels = path.shape(x)[1];
    path.reduce("sum", at, &filters[1..], |path, positions, depth| {
        let (spatial, inside) = tap(path, at, &positions[1..])?;
        let channel = path.terms.add(first_channel, positions[0]);
        if groups != Term::ONE {
            // Each group's channels are in range, which is slow to find from quotients.
            let premise = path
                .terms
                .in_range(&[at.index[1], positions[0]], &filters[..2]);
            let conclusion = path.terms.in_range(&[channel], &[channels]);
            let fact = path.terms.implies(premise, conclusion);
            path.facts.push(fact);
        }
        let factors = [
            path.element(x, &[&[at.index[0], channel], &spatial[..]].concat(), depth)?,
            path.element(weights, &[&[at.index[1]], positions].concat(), depth)?,
        ];
        let product = term_of_sum(path, at.dtype, &factors);
        let nothing = path.terms.literal(0.0, at.dtype);
        Ok(path.terms.select(inside, product, nothing))
    })
}

pub fn pool_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, x) = operand(path, &args[0])?;
    path.require_dtype(dtype, |dtype| {
        dtype.is_float() || (dtype.is_integer() && dtype.size() <= 4)
    })?;
    Ok((dtype, slide(path, args, &x, &args[1].terms()?)?))
}

pub fn pool(path: &mut Path, at: &Element) -> Outcome<Term> {
    let (how, neutral) = if at.op.name == "sum-pool" {
        ("sum", path.terms.literal(0.0, at.dtype))
    } else if path.dtype_is(at.dtype, DType::is_float)? {
        (
            "reduce-max",
            path.terms.literal(f64::NEG_INFINITY, at.dtype),
        )
    } else {
        (
            "reduce-max",
            path.terms.leaf(Head::Apply(Scalar::Lowest, at.dtype)),
        )
    };
    path.reduce(how, at, &at.args[1].terms()?, |path, positions, depth| {
        let (spatial, inside) = tap(path, at, positions)?;
        let element = path.element(
            at.args[0].tensor()?,
            &[&at.index[..2], &spatial].concat(),
            depth,
        )?;
        Ok(path.terms.select(inside, element, neutral))
    })
}
