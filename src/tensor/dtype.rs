//! Element types.

use std::fmt;

use half::f16;
use num_complex::{Complex32, Complex64};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DType {
    /// 16-bit IEEE float.
    F16,
    /// 32-bit float.
    F32,
    /// 64-bit float.
    F64,
    /// Complex: two 32-bit floats.
    C64,
    /// Complex: two 64-bit floats.
    C128,
    /// 8-bit signed integer.
    I8,
    /// 8-bit unsigned integer.
    U8,
    /// 16-bit signed integer.
    I16,
    /// 16-bit unsigned integer.
    U16,
    /// 32-bit signed integer.
    I32,
    /// 32-bit unsigned integer.
    U32,
    /// 64-bit signed integer.
    I64,
    /// 64-bit unsigned integer.
    U64,
    /// A truth value, stored as a byte that is 0 or 1.
    Bool,
}

use DType::*;

impl DType {
    pub(crate) const ALL: [Self; 14] = [
        F16, F32, F64, C64, C128, I8, U8, I16, U16, I32, U32, I64, U64, Bool,
    ];

    /// The name in rules, graphs and reports, such as `f32`.
    pub fn name(self) -> &'static str {
        match self {
            F16 => "f16",
            F32 => "f32",
            F64 => "f64",
            C64 => "c64",
            C128 => "c128",
            I8 => "i8",
            U8 => "u8",
            I16 => "i16",
            U16 => "u16",
            I32 => "i32",
            U32 => "u32",
            I64 => "i64",
            U64 => "u64",
            Bool => "bool",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            I8 | U8 | Bool => 1,
            F16 | I16 | U16 => 2,
            F32 | I32 | U32 => 4,
            F64 | C64 | I64 | U64 => 8,
            C128 => 16,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, F16 | F32 | F64)
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, C64 | C128)
    }

    pub(crate) fn is_integer(self) -> bool {
        self != Bool && self.range().is_some()
    }

    /// The least and greatest values of an integer type or of `bool`.
    pub(crate) fn range(self) -> Option<(i128, i128)> {
        let values = || 1i128 << (8 * self.size());
        match self {
            Bool => Some((0, 1)),
            U8 | U16 | U32 | U64 => Some((0, values() - 1)),
            I8 | I16 | I32 | I64 => Some((-values() / 2, values() / 2 - 1)),
            _ => None,
        }
    }

    /// The type of a complex number's parts; any other type is its own.
    pub(crate) fn real(self) -> Self {
        match self {
            C64 => F32,
            C128 => F64,
            other => other,
        }
    }

    /// The complex type with parts of this type.
    pub(crate) fn complex(self) -> Option<Self> {
        [C64, C128]
            .into_iter()
            .find(|complex| complex.real() == self.real())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that tensors hold: `f32`, `f64`, the integers and `bool`.
///
/// Half floats and complex numbers cross the API as bytes, or through [`Tensor::cast`](super::Tensor::cast).
pub trait Element: sealed::Stored {
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

pub(super) mod sealed {
    pub trait Stored: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {
        /// Reads one element, aligned or not.
        fn read(bytes: &[u8]) -> Self;
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Stored for $type {
            fn read(bytes: &[u8]) -> Self {
                bytemuck::pod_read_unaligned(bytes)
            }
        }
        impl Element for $type {
            const DTYPE: DType = $dtype;
        }
    )*};
}
elements!(f16: F16, f32: F32, f64: F64, Complex32: C64, Complex64: C128);
elements!(i8: I8, u8: U8, i16: I16, u16: U16, i32: I32, u32: U32, i64: I64, u64: U64);

impl sealed::Stored for bool {
    fn read(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }
}

impl Element for bool {
    const DTYPE: DType = Bool;
}
