//! The primitive ops, each defined once, as a value.
//!
//! A [`Primitive`] holds its name, parameters, shape rule with constraints, work estimate and plain
//! evaluation. The parser, the printer, the e-graph analysis, the constant folder and the op
//! reference all read that one definition. An op has one meaning: axes are never negative, and no
//! size is a sentinel. Larger ops are `op` forms in `rules/`.

mod boxes;
mod call;
mod elementwise;
mod fourier;
mod indexing;
mod info;
mod layout;
mod matmul;
mod order;
mod recipe;
mod recurrent;
mod reduce;
mod sampling;
mod source;
mod special;
mod value;
mod window;

use std::sync::LazyLock;

use indexmap::IndexMap;

pub use call::{Context, Eval, Infer};
pub use fourier::fourier_scale;
pub use info::{Info, Type};
pub use layout::position;
pub use recurrent::has_usual_activations;
pub use source::{CONSTANT, INPUT, RESULT, SIZES};
pub use value::{Args, NodeId, Sort, Value};

use crate::dim::{Dim, Facts};
use crate::error::Result;
use crate::tensor::Tensor;

/// What an op does with its data, which is most of what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It stands for a tensor that comes from elsewhere, with the dtype and shape that it is given.
    Declared,
    /// It has no operand.
    Source,
    /// It presents the same elements in another arrangement, which a runtime need not copy.
    View,
    /// It copies elements of its first argument, without looking at them.
    Move,
    /// Each element depends on the operands' elements at its own, broadcast, index.
    Elementwise,
    /// Any other arithmetic.
    Compute,
}

/// What the last bits of floats mean to an op. Exact arithmetic that feeds a jump keeps its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exactness {
    /// IEEE 754 defines every bit of the result, so all engines agree on it.
    Exact,
    /// Engines differ in the last bits: they add in other orders, or approximate a function.
    Inexact,
    /// The last bit of an operand can change the result by any amount, as in a floor or a comparison.
    Jumps,
}

/// An op that is written in Rust.
#[derive(Clone, Copy)]
pub struct Primitive {
    pub name: &'static str,
    /// One sentence for the op reference.
    pub doc: &'static str,
    pub params: &'static [(&'static str, Sort)],
    pub kind: Kind,
    /// Whether its two operands can be swapped.
    pub commutes: bool,
    /// Whether, given its parameters, different operands of one type have different results.
    pub one_to_one: bool,
    /// Whether its result is random, and so is never computed ahead of a run.
    pub draws: bool,
    /// What rounding means to a call with these arguments.
    pub exactness: fn(&dyn Context, Args) -> Exactness,
    /// The type of the result. It states the op's constraints with [`Infer::require`].
    pub infer: fn(&mut Infer) -> Result<Type>,
    /// The plainest loop that is right. The arguments have passed `infer` at their real sizes.
    pub eval: fn(&Eval) -> Result<Tensor>,
    /// Arithmetic operations, from the shapes of the operands and of the result.
    pub flops: fn(&[Vec<f64>], &[f64]) -> f64,
    /// The elements of a small integer result as dims. Views and moves need no rule of their own.
    pub contents: fn(&Infer, &[usize]) -> Option<Vec<Dim>>,
    /// What an elementwise op or a reduction does to single numbers.
    pub scalar: Scalar,
}

/// An operation on one or two numbers, for each domain that has it. Unary ones ignore the second.
#[derive(Clone, Copy)]
pub struct Scalar {
    /// `None` as a result is a division by zero.
    pub integer: Option<fn(i128, i128) -> Option<i128>>,
    pub real: Option<fn(f64, f64) -> f64>,
    pub complex: Option<fn(Complex, Complex) -> Complex>,
    /// Whether `integer` also serves truth values.
    pub boolean: bool,
    /// `None` as a result is a value that no dim is known to equal.
    pub dim: fn(&Facts, &Dim, &Dim) -> Option<Dim>,
}

type Complex = num_complex::Complex64;

impl Scalar {
    const NONE: Self = Self {
        integer: None,
        real: None,
        complex: None,
        boolean: false,
        dim: |_, _, _| None,
    };

    pub fn takes(&self, dtype: crate::DType) -> bool {
        match dtype.domain() {
            crate::tensor::Domain::Integer => {
                self.integer.is_some() && (dtype.is_integer() || self.boolean)
            }
            crate::tensor::Domain::Real => self.real.is_some(),
            crate::tensor::Domain::Complex => self.complex.is_some(),
        }
    }
}

impl Primitive {
    /// An inexact [`Kind::Compute`] op that does one operation per element; override fields with `..`.
    pub const fn new(
        name: &'static str,
        doc: &'static str,
        params: &'static [(&'static str, Sort)],
        infer: fn(&mut Infer) -> Result<Type>,
        eval: fn(&Eval) -> Result<Tensor>,
    ) -> Self {
        Self {
            name,
            doc,
            params,
            kind: Kind::Compute,
            commutes: false,
            one_to_one: false,
            draws: false,
            exactness: |_, _| Exactness::Inexact,
            infer,
            eval,
            flops: |_, result| result.iter().product(),
            contents: |_, _| None,
            scalar: Scalar::NONE,
        }
    }

    /// The same op, as one whose result tells its operand.
    pub const fn one_to_one(self) -> Self {
        Self {
            one_to_one: true,
            ..self
        }
    }

    /// The same op, as one of a kind that does no arithmetic.
    pub const fn only(self, kind: Kind) -> Self {
        Self {
            kind,
            flops: |_, _| 0.0,
            ..self.exact()
        }
    }

    /// The same op, as one that is [`Exactness::Exact`].
    pub const fn exact(self) -> Self {
        Self {
            exactness: |_, _| Exactness::Exact,
            ..self
        }
    }

    /// The same op, as one that [`Exactness::Jumps`].
    pub const fn jumps(self) -> Self {
        Self {
            exactness: |_, _| Exactness::Jumps,
            ..self
        }
    }
}

/// Every primitive by name, in the order of the op reference.
pub static PRIMITIVES: LazyLock<IndexMap<&'static str, &'static Primitive>> = LazyLock::new(|| {
    let tables: &[&'static [Primitive]] = &[
        source::OPS,
        elementwise::OPS,
        layout::OPS,
        reduce::OPS,
        matmul::OPS,
        window::OPS,
        fourier::OPS,
        indexing::OPS,
        order::OPS,
        sampling::OPS,
        boxes::OPS,
        recurrent::OPS,
        special::OPS,
    ];
    tables
        .iter()
        .copied()
        .flatten()
        .map(|op| (op.name, op))
        .collect()
});
