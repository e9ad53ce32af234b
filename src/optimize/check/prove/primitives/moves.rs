//! The primitives that make, view or move elements, and compute none.

use super::{
    Element, Type, axes, axis, broadcast_operands, ensure, natural, operand, require_at_most,
    require_equal,
};
use crate::op::Primitive;
use crate::optimize::check::prove::path::{Outcome, Path, Stop, Symbolic};
use crate::optimize::check::prove::terms::{Head, Term};
use crate::tensor::DType;

pub fn iota_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    require_at_most(path, Term::ZERO, args[0].int()?)?;
    Ok((DType::I64.into(), vec![args[0].int()?]))
}

pub fn iota(path: &mut Path, at: &Element) -> Outcome<Term> {
    Ok(path.terms.make(Head::FromInt(at.dtype), at.index))
}

pub fn reshape_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let new = natural(path, &args[1])?;
    let counts = [path.terms.product(&old), path.terms.product(&new)];
    if counts.contains(&Term::ONE) {
        // The same constraint, in a form that needs no reasoning about products.
        for &size in old.iter().chain(&new) {
            require_equal(path, size, Term::ONE)?;
        }
    } else {
        require_equal(path, counts[0], counts[1])?;
    }
    Ok((dtype, new))
}

pub fn reshape(path: &mut Path, at: &Element) -> Outcome<Term> {
    let x = at.args[0].tensor()?;
    let old = path.shape(x);
    let long_axes = |shape: &[Term]| -> Vec<usize> {
        (0..shape.len())
            .filter(|&axis| shape[axis] != Term::ONE)
            .collect()
    };
    let pick =
        |items: &[Term], axes: &[usize]| Vec::from_iter(axes.iter().map(|&axis| items[axis]));
    let [old_axes, new_axes] = [long_axes(&old), long_axes(at.shape)];
    let positions = pick(at.index, &new_axes);
    let [from, to] = [pick(at.shape, &new_axes), pick(&old, &old_axes)];
    let outer = path.merged.len();
    let exact = regroup_whole_axes(path, &positions, &from, &to);
    let is_exact = exact.is_some();
    let positions = exact.unwrap_or_else(|| regroup(path, &positions, &from, &to));
    let mut index = vec![Term::ZERO; old.len()];
    for (axis, position) in old_axes.into_iter().zip(positions) {
        index[axis] = position;
    }
    let is_new = |position: &Term| *position != Term::ZERO && !at.index.contains(position);
    let is_split = path.merged[..outer]
        .iter()
        .any(|merged| at.index.contains(&merged.position));
    if index.iter().any(is_new) && !(is_exact && is_split) {
        // This is all that the solver is told of digits.
        let [premise, conclusion] = [
            path.terms.in_range(at.index, at.shape),
            path.terms.in_range(&index, &old),
        ];
        let fact = path.terms.implies(premise, conclusion);
        path.facts.push(fact);
    }
    let element = path.element(x, &index, at.depth);
    path.merged.truncate(outer);
    element
}

/// A position that a reshape has made of several. It may be taken apart again only while the element
/// of that reshape is being read, as only then are its parts sure to be in range.
pub struct Merged {
    position: Term,
    size: Term,
    /// Each position that it was made of, with its size.
    parts: Vec<(Term, Term)>,
}

/// As [`regroup`], if each size of `to` is that of some neighbouring axes: of `from`, or of those
/// which were merged into them.
fn regroup_whole_axes(
    path: &mut Path,
    index: &[Term],
    from: &[Term],
    to: &[Term],
) -> Option<Vec<Term>> {
    let mut axes = Vec::new();
    for (&position, &size) in index.iter().zip(from) {
        let mut merges = path.merged.iter();
        match merges.rfind(|merged| (merged.position, merged.size) == (position, size)) {
            Some(merged) => axes.extend_from_slice(&merged.parts),
            None => axes.push((position, size)),
        }
    }
    let mut rest = &axes[..];
    let mut groups = Vec::new();
    for &size in to {
        let (positions, sizes): (Vec<Term>, Vec<Term>) = rest.iter().copied().unzip();
        let count = (1..=rest.len()).find(|&count| path.terms.product(&sizes[..count]) == size)?;
        groups.push(Merged {
            position: path.terms.offset(&positions[..count], &sizes[..count]),
            size,
            parts: rest.split_off(..count)?.to_vec(),
        });
    }
    if !rest.is_empty() {
        return None;
    }
    let positions = groups.iter().map(|group| group.position).collect();
    path.merged
        .extend(groups.into_iter().filter(|group| group.parts.len() > 1));
    Some(positions)
}

/// The index in `to` with the offset that `index` has in `from`. Both have as many elements, and some.
fn regroup(path: &mut Path, index: &[Term], from: &[Term], to: &[Term]) -> Vec<Term> {
    let same_count = |path: &mut Path, a: &[Term], b: &[Term]| {
        let counts = [path.terms.product(a), path.terms.product(b)];
        let equal = path.terms.equal(counts[0], counts[1]);
        equal == Term::TRUE || path.hypotheses.contains(&equal)
    };
    // An axis that both have, with as many elements on one side of it, keeps its position.
    for (i, &size) in from.iter().enumerate() {
        for j in (0..to.len()).filter(|&j| to[j] == size) {
            if same_count(path, &from[..i], &to[..j])
                || same_count(path, &from[i + 1..], &to[j + 1..])
            {
                let before = regroup(path, &index[..i], &from[..i], &to[..j]);
                let after = regroup(path, &index[i + 1..], &from[i + 1..], &to[j + 1..]);
                return [before, vec![index[i]], after].concat();
            }
        }
    }
    if to.is_empty() {
        return Vec::new();
    }
    // The last digit is what the others leave, so that the digits give back the offset by algebra alone.
    let offset = path.terms.offset(index, from);
    let operands = [&[offset], to].concat();
    let mut digits = vec![Term::ZERO; to.len()];
    for (axis, digit) in digits[..to.len() - 1].iter_mut().enumerate() {
        *digit = path.terms.make(Head::Digit(axis), &operands);
    }
    let covered = path.terms.offset(&digits, to);
    digits[to.len() - 1] = path.terms.sub(offset, covered);
    digits
}

pub fn transpose_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, shape) = operand(path, &args[0])?;
    let order = axes(path, &args[1], shape.len())?;
    ensure(order.len() == shape.len())?;
    Ok((dtype, order.iter().map(|&axis| shape[axis]).collect()))
}

pub fn transpose(path: &mut Path, at: &Element) -> Outcome<Term> {
    let mut index = at.index.to_vec();
    for (axis, &position) in axes(path, &at.args[1], index.len())?
        .into_iter()
        .zip(at.index)
    {
        index[axis] = position;
    }
    path.element(at.args[0].tensor()?, &index, at.depth)
}

pub fn slice_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let axis = axis(path, &args[1], old.len())?;
    let [start, count, step] = [args[2].int()?, args[3].int()?, args[4].int()?];
    let terms = &mut *path.terms;
    let stands_still = terms.equal(step, Term::ZERO);
    let moves = terms.not(stands_still);
    let gaps = terms.plus(count, -1);
    let reach = terms.mul(gaps, step);
    let last = terms.add(start, reach);
    let within = terms.in_range(&[start, last], &[old[axis]; 2]);
    let is_empty = terms.equal(count, Term::ZERO);
    let fits = terms.or(&[is_empty, within]);
    path.require(moves)?;
    path.require(fits)?;
    require_at_most(path, Term::ZERO, count)?;
    let mut shape = old.to_vec();
    shape[axis] = count;
    Ok((dtype, shape))
}

pub fn slice(path: &mut Path, at: &Element) -> Outcome<Term> {
    let x = at.args[0].tensor()?;
    let axis = axis(path, &at.args[1], at.index.len())?;
    let mut index = at.index.to_vec();
    let distance = path.terms.mul(index[axis], at.args[4].int()?);
    index[axis] = path.terms.add(at.args[2].int()?, distance);
    if path.terms.as_int(at.args[4].int()?).is_none() {
        // All between the first and the last position are in range, which is slow to find from products.
        let premise = path
            .terms
            .in_range(&at.index[axis..=axis], &at.shape[axis..=axis]);
        let size = path.shape(x)[axis];
        let conclusion = path.terms.in_range(&index[axis..=axis], &[size]);
        let fact = path.terms.implies(premise, conclusion);
        path.facts.push(fact);
    }
    path.element(x, &index, at.depth)
}

pub fn expand_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let new = natural(path, &args[1])?;
    ensure(old.len() <= new.len())?;
    for (&from, &to) in old.iter().rev().zip(new.iter().rev()) {
        let cases = [
            path.terms.equal(from, to),
            path.terms.equal(from, Term::ONE),
        ];
        let fits = path.terms.or(&cases);
        path.require(fits)?;
    }
    Ok((dtype, new))
}

pub fn expand(path: &mut Path, at: &Element) -> Outcome<Term> {
    Ok(broadcast_operands(path, at)?[0])
}

pub fn concat_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let [first, rest @ ..] = args[0].list()? else {
        return Err(Stop::Stuck);
    };
    let (dtype, first) = operand(path, first)?;
    let axis = axis(path, &args[1], first.len())?;
    let mut shape = first.to_vec();
    for part in rest {
        let (own_dtype, own) = operand(path, part)?;
        ensure(own.len() == shape.len())?;
        path.unify(dtype, own_dtype)?;
        for other in (0..shape.len()).filter(|&other| other != axis) {
            require_equal(path, shape[other], own[other])?;
        }
        shape[axis] = path.terms.add(shape[axis], own[axis]);
    }
    Ok((dtype, shape))
}

pub fn concat(path: &mut Path, at: &Element) -> Outcome<Term> {
    let axis = axis(path, &at.args[1], at.index.len())?;
    let mut index = at.index.to_vec();
    let mut cases = Vec::new();
    for part in Symbolic::operands(at.args) {
        let size = path.shape(part)[axis];
        cases.push((
            path.terms.less(index[axis], size),
            path.element(part, &index, at.depth)?,
        ));
        index[axis] = path.terms.sub(index[axis], size);
    }
    Ok(path.first_case(&cases))
}

pub fn pad_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let (value_dtype, value) = operand(path, &args[1])?;
    let before = natural(path, &args[2])?;
    let after = natural(path, &args[3])?;
    ensure(value.is_empty() && before.len() == old.len() && after.len() == old.len())?;
    path.unify(dtype, value_dtype)?;
    let padded = |axis: usize| path.terms.sum(&[old[axis], before[axis], after[axis]]);
    Ok((dtype, (0..old.len()).map(padded).collect()))
}

pub fn pad(path: &mut Path, at: &Element) -> Outcome<Term> {
    let x = at.args[0].tensor()?;
    let shifts = at.index.iter().zip(at.args[2].terms()?);
    let index: Vec<Term> = shifts
        .map(|(&position, before)| path.terms.sub(position, before))
        .collect();
    let shape = path.shape(x);
    let inside = path.terms.in_range(&index, &shape);
    let element = path.element(x, &index, at.depth)?;
    let value = path.element(at.args[1].tensor()?, &[], at.depth)?;
    Ok(path.terms.select(inside, element, value))
}

pub fn gather_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let (index_dtype, indices) = operand(path, &args[1])?;
    let axis = axis(path, &args[2], old.len())?;
    path.require_dtype(index_dtype, DType::is_integer)?;
    Ok((dtype, [&old[..axis], &indices, &old[axis + 1..]].concat()))
}

pub fn gather(path: &mut Path, at: &Element) -> Outcome<Term> {
    let x = at.args[0].tensor()?;
    let axis = path.fixed(&at.args[2])? as usize;
    let end = axis + path.shape(at.args[1].tensor()?).len();
    let position = gathered_position(path, at, &at.index[axis..end])?;
    let index = [&at.index[..axis], &[position], &at.index[end..]].concat();
    path.element(x, &index, at.depth)
}

pub fn gather_elements_type(path: &mut Path, _: &Primitive, args: &[Symbolic]) -> Outcome<Type> {
    let (dtype, old) = operand(path, &args[0])?;
    let (index_dtype, indices) = operand(path, &args[1])?;
    let axis = axis(path, &args[2], old.len())?;
    ensure(indices.len() == old.len())?;
    path.require_dtype(index_dtype, DType::is_integer)?;
    for other in (0..old.len()).filter(|&other| other != axis) {
        require_at_most(path, indices[other], old[other])?;
    }
    Ok((dtype, indices.to_vec()))
}

pub fn gather_elements(path: &mut Path, at: &Element) -> Outcome<Term> {
    let mut index = at.index.to_vec();
    index[path.fixed(&at.args[2])? as usize] = gathered_position(path, at, at.index)?;
    path.element(at.args[0].tensor()?, &index, at.depth)
}

/// The position that one of the indices of a gather names. A negative one counts from the end.
pub fn gathered_position(path: &mut Path, at: &Element, entry: &[Term]) -> Outcome<Term> {
    let (indices, size) = path.indexing(at.tensor)?;
    let element = path.element(indices, entry, at.depth)?;
    let given = path.integer(element)?;
    if path.left_side.contains(&at.tensor) {
        // Only runs in which the left side succeeds are compared.
        let shape = path.shape(indices);
        let [premise, conclusion] = [
            path.terms.in_range(entry, &shape),
            path.is_index(given, size),
        ];
        let fact = path.terms.implies(premise, conclusion);
        path.facts.push(fact);
    }
    let is_negative = path.terms.less(given, Term::ZERO);
    let from_end = path.terms.add(given, size);
    Ok(path.terms.select(is_negative, from_end, given))
}
