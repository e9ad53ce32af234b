//! What a step is expected to take, in nanoseconds on one core.
//!
//! The constants are fitted to `eggshape bench --profile`, which shows each price beside its time.

use std::ops::Add;

use smallvec::SmallVec;

use crate::dim::Dim;
use crate::lang::Op;
use crate::op::{Args, Type, Value};

/// What any step costs, however small.
const STEP: f64 = 200.0;
const PER_FLOP: f64 = 1.0 / 230.0;
const PER_BYTE: f64 = 1.0 / 60.0;

/// The plain loop of an op checks its arguments, widens its operands into new memory, and then goes
/// element by element.
const PLAIN_STEP: f64 = 2000.0;
const PLAIN_PER_FLOP: f64 = 0.25;
const PLAIN_PER_ELEMENT: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub nanoseconds: f64,
    /// The arithmetic of the products in it, for a profile to give their rate.
    pub flops: f64,
}

impl Cost {
    /// A step that reads and writes `bytes`, and does what takes as long as `flops` of a product.
    pub fn step(flops: f64, bytes: f64) -> Self {
        Self::time(STEP + bytes * PER_BYTE) + Self::arithmetic(flops)
    }

    /// More arithmetic within a step.
    pub fn arithmetic(flops: f64) -> Self {
        Self::time(flops * PER_FLOP)
    }

    /// A step that multiplies and adds.
    pub fn product(flops: f64, bytes: f64) -> Self {
        Self {
            flops,
            ..Self::step(flops, bytes)
        }
    }

    /// A step that copies a tensor of this size.
    pub fn copy(tensor: &Extent) -> Self {
        Self::step(0.0, 2.0 * tensor.bytes())
    }

    /// The plain loop of a primitive.
    pub fn plain(call: &Extents) -> Self {
        let Op::Primitive(op) = call.op else {
            unreachable!("only a primitive has a plain loop")
        };
        let shapes = call.operands.iter().map(|operand| operand.shape.clone());
        let flops = (op.flops)(&Vec::from_iter(shapes), &call.result.shape);
        let read: f64 = call.operands.iter().map(Extent::count).sum();
        let elements = read + call.result.count();
        Self::time(PLAIN_STEP + flops * PLAIN_PER_FLOP + elements * PLAIN_PER_ELEMENT)
    }

    pub fn time(nanoseconds: f64) -> Self {
        Self {
            nanoseconds,
            flops: 0.0,
        }
    }

    /// The same work in this share of the time.
    #[must_use]
    pub fn times(self, share: f64) -> Self {
        Self {
            nanoseconds: share * self.nanoseconds,
            ..self
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nanoseconds: self.nanoseconds + other.nanoseconds,
            flops: self.flops + other.flops,
        }
    }
}

/// Gives each size a value: a typical one for a price, or that of a run for a profile.
pub type SizeOf<'a> = &'a dyn Fn(&Dim) -> f64;

/// A tensor at given sizes.
pub struct Extent {
    pub shape: Vec<f64>,
    element_bytes: f64,
}

impl Extent {
    fn new(ty: &Type, size_of: SizeOf) -> Self {
        Self {
            shape: ty.shape.iter().map(size_of).collect(),
            element_bytes: ty.dtype.size() as f64,
        }
    }

    pub fn count(&self) -> f64 {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> f64 {
        self.count() * self.element_bytes
    }

    /// The size of the last axis.
    pub fn width(&self) -> f64 {
        self.shape.last().copied().unwrap_or(1.0)
    }
}

/// A call at given sizes: all that a kernel's cost may depend on.
pub struct Extents<'a> {
    pub op: &'a Op,
    pub args: Args<'a>,
    pub result: Extent,
    /// Every tensor among the arguments, in order.
    pub operands: SmallVec<[Extent; 4]>,
}

impl Extents<'_> {
    /// The bytes of the operands and of the result.
    pub fn traffic(&self) -> f64 {
        self.result.bytes() + self.operands.iter().map(Extent::bytes).sum::<f64>()
    }
}

/// The cost of one node as a function of the sizes. It holds no weights, so a plan can keep it.
pub struct Formula {
    pub(super) cost: fn(&Extents) -> Cost,
    pub(super) op: Op,
    pub(super) args: Vec<Value>,
    pub(super) result: Type,
    pub(super) operands: Vec<Type>,
}

impl Formula {
    pub fn at(&self, size_of: SizeOf) -> Cost {
        let call = Extents::new(
            &self.op,
            Args(&self.args),
            &self.result,
            &self.operands,
            size_of,
        );
        (self.cost)(&call)
    }
}

impl<'a> Extents<'a> {
    pub(super) fn new<'t>(
        op: &'a Op,
        args: Args<'a>,
        result: &Type,
        operands: impl IntoIterator<Item = &'t Type>,
        size_of: SizeOf,
    ) -> Self {
        let operands = operands.into_iter().map(|ty| Extent::new(ty, size_of));
        Self {
            op,
            args,
            result: Extent::new(result, size_of),
            operands: operands.collect(),
        }
    }
}
