//! What each primitive is, for proofs: its type with its constraints, and its element at an index.
//!
//! This says again what `op` says of arrays, and `tests` holds the two against each other. A
//! primitive that is not here is not covered, and rules that use it are only tested.

mod elementwise;
mod fourier;
mod moves;
mod reductions;

pub use elementwise::broadcast_operands;
pub use moves::Merged;

use std::rc::Rc;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::dtypes::DTypeVar;
use super::path::{Outcome, Path, Source, Stop, Symbolic, TensorId};
use super::terms::{Head, Term};
use crate::op::{Kind, PRIMITIVES, Primitive, SIZES, Sort, Value};
use crate::tensor::{DType, Tensor};
use elementwise::{cast_type, elementwise, elementwise_type, where_type};
use fourier::{NORMALIZATIONS, transform, transform_type};
use moves::*;
use reductions::*;

type Type = (DTypeVar, Vec<Term>);

pub struct Semantics {
    names: &'static [&'static str],
    infer: fn(&mut Path, &'static Primitive, &[Symbolic]) -> Outcome<Type>,
    pub element: fn(&mut Path, &Element) -> Outcome<Term>,
}

/// One element of the result of a call. Its index is taken to be in range.
pub struct Element<'a> {
    pub op: &'static Primitive,
    pub args: &'a [Symbolic],
    pub tensor: TensorId,
    pub dtype: DTypeVar,
    pub shape: &'a [Term],
    pub index: &'a [Term],
    /// How many reductions enclose it.
    pub depth: usize,
}

const fn semantics(
    names: &'static [&'static str],
    infer: fn(&mut Path, &'static Primitive, &[Symbolic]) -> Outcome<Type>,
    element: fn(&mut Path, &Element) -> Outcome<Term>,
) -> Semantics {
    Semantics {
        names,
        infer,
        element,
    }
}

/// Of every primitive whose parameters are all tensors that it takes element by element.
static ELEMENTWISE: Semantics = semantics(&[], elementwise_type, elementwise);

#[rustfmt::skip]
static TABLE: &[Semantics] = &[
    semantics(&["cast"], cast_type, elementwise),
    semantics(&["where"], where_type, elementwise),
    semantics(&["iota"], iota_type, iota),
    semantics(&["reshape"], reshape_type, reshape),
    semantics(&["transpose"], transpose_type, transpose),
    semantics(&["slice"], slice_type, slice),
    semantics(&["expand"], expand_type, expand),
    semantics(&["concat"], concat_type, concat),
    semantics(&["pad"], pad_type, pad),
    semantics(&["gather"], gather_type, gather),
    semantics(&["gather-elements"], gather_elements_type, gather_elements),
    semantics(&["sum", "reduce-prod", "reduce-max", "reduce-min"], reduction_type, reduction),
    semantics(&["top-indices"], top_indices_type, opaque),
    semantics(&["cumulative-sum", "cumulative-prod"], running_type, opaque),
    semantics(&["blend"], blend_type, blend),
    semantics(&["matmul"], matmul_type, matmul),
    semantics(&["conv"], conv_type, conv),
    semantics(&["max-pool", "sum-pool"], pool_type, pool),
    semantics(&["fft-c2c", "fft-r2c"], transform_type, transform),
];

pub fn semantics_of(op: &Primitive) -> Option<&'static Semantics> {
    if let Some(listed) = TABLE.iter().find(|row| row.names.contains(&op.name)) {
        return Some(listed);
    }
    RESULT_DTYPES.contains_key(op.name).then_some(&ELEMENTWISE)
}

pub fn apply(path: &mut Path, op: &'static Primitive, args: Vec<Symbolic>) -> Outcome<TensorId> {
    if op.name == SIZES {
        let shape = natural(path, &args[1])?;
        return path.listed(args[0].dtype()?, shape, args[2].list()?.to_vec());
    }
    let Some(semantics) = semantics_of(op) else {
        return Err(Stop::Unproved(format!("proofs do not cover `{}`", op.name)));
    };
    let (dtype, shape) = (semantics.infer)(path, op, &args)?;
    Ok(path.add_node(Source::Primitive(op, semantics), args, dtype, shape.into()))
}

/// The only length that the shape rule allows a list, where the first operand has this rank.
pub fn list_length(op: &Primitive, parameter: &str, rank: usize) -> Option<usize> {
    let spatial = rank.saturating_sub(2);
    match (op.name, parameter) {
        ("transpose" | "pad", _) => Some(rank),
        ("conv" | "max-pool" | "sum-pool", "pads") => Some(2 * spatial),
        ("conv" | "max-pool" | "sum-pool", _) => Some(spatial),
        _ => None,
    }
}

/// The only texts that the shape rules allow a parameter, or none if any may do.
pub fn texts(parameter: &str) -> &'static [&'static str] {
    match parameter {
        "normalization" => &NORMALIZATIONS,
        _ => &[],
    }
}

/// As [`list_length`], for the built-in composites that hand these lists on to a convolution or a pool.
pub fn window_length(composite: &str, parameter: &str, rank: usize) -> Option<usize> {
    let spatial = rank.saturating_sub(2);
    let slides = matches!(
        composite,
        "average-pool"
            | "channels-last-conv"
            | "channels-last-integer-conv"
            | "channels-last-pool"
            | "integer-conv"
            | "scaled-integer-conv"
    );
    match parameter {
        "pads" if slides => Some(2 * spatial),
        "window" | "strides" | "dilations" if slides => Some(spatial),
        _ => None,
    }
}

/// For each elementwise primitive, the dtype that its own shape rule gives for each that it takes.
static RESULT_DTYPES: LazyLock<FxHashMap<&str, Vec<(DType, DType)>>> = LazyLock::new(|| {
    let mut table = FxHashMap::default();
    for &op in PRIMITIVES.values() {
        let takes_tensors = op.params.iter().all(|param| param.1 == Sort::Tensor);
        if op.kind != Kind::Elementwise || op.draws || !takes_tensors {
            continue;
        }
        let result = |dtype: DType| {
            let empty = Value::from(Tensor::filled(dtype, &[0], 0.0).ok()?);
            Some((dtype, op.run(&vec![empty; op.params.len()]).ok()?.dtype()))
        };
        table.insert(op.name, DType::ALL.into_iter().filter_map(result).collect());
    }
    table
});

pub fn keeps_float_dtype(op: &Primitive) -> bool {
    let results = RESULT_DTYPES.get(op.name);
    results.is_some_and(|results| results.contains(&(DType::F64, DType::F64)))
}

fn operand(path: &Path, arg: &Symbolic) -> Outcome<(DTypeVar, Rc<[Term]>)> {
    let tensor = arg.tensor()?;
    Ok((path.nodes[tensor].dtype, path.shape(tensor)))
}

fn ensure(holds: bool) -> Outcome<()> {
    if holds { Ok(()) } else { Err(Stop::Stuck) }
}

fn axis(path: &Path, arg: &Symbolic, rank: usize) -> Outcome<usize> {
    let axis = path.fixed(arg)?;
    ensure((0..rank as i64).contains(&axis))?;
    Ok(axis as usize)
}

fn axes(path: &Path, arg: &Symbolic, rank: usize) -> Outcome<Vec<usize>> {
    let mut axes = Vec::new();
    for item in arg.list()? {
        let axis = axis(path, item, rank)?;
        ensure(!axes.contains(&axis))?;
        axes.push(axis);
    }
    Ok(axes)
}

fn require_equal(path: &mut Path, a: Term, b: Term) -> Outcome<()> {
    let equal = path.terms.equal(a, b);
    path.require(equal)
}

fn require_at_most(path: &mut Path, a: Term, b: Term) -> Outcome<()> {
    let at_most = path.terms.at_most(a, b);
    path.require(at_most)
}

/// A list of sizes, none of them negative.
fn natural(path: &mut Path, arg: &Symbolic) -> Outcome<Vec<Term>> {
    let sizes = arg.terms()?;
    for &size in &sizes {
        require_at_most(path, Term::ZERO, size)?;
    }
    Ok(sizes)
}

fn broadcast(path: &mut Path, a: &[Term], b: &[Term]) -> Outcome<Vec<Term>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size != other {
            let fits = path.broadcastable(*size, other);
            path.require(fits)?;
            *size = path.terms.make(Head::Broadcast, &[*size, other]);
        }
    }
    Ok(shape)
}

/// The index in a tensor of shape `own` that is broadcast to `index` in `shape`.
pub fn broadcast_index(path: &mut Path, own: &[Term], shape: &[Term], index: &[Term]) -> Vec<Term> {
    let added = shape.len() - own.len();
    let mut positions = index[added..].to_vec();
    for (axis, position) in positions.iter_mut().enumerate() {
        if own[axis] != shape[added + axis] {
            let is_unit = path.terms.equal(own[axis], Term::ONE);
            *position = path.terms.select(is_unit, Term::ZERO, *position);
        }
    }
    positions
}
