//! Element types.

use std::fmt;

use half::{bf16, f16};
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
    /// 16-bit brain float: the upper half of an `f32`.
    Bf16,
    /// 8-bit float with 4 bits of exponent, and no infinities.
    F8E4M3Fn,
    /// 8-bit float with 4 bits of exponent, and neither infinities nor -0.
    F8E4M3Fnuz,
    /// 8-bit float with 5 bits of exponent.
    F8E5M2,
    /// 8-bit float with 5 bits of exponent, and neither infinities nor -0.
    F8E5M2Fnuz,
    /// 4-bit float with neither infinities nor NaN, stored in the low half of a byte.
    F4E2M1,
    /// 4-bit signed integer, stored as an `i8`.
    I4,
    /// 4-bit unsigned integer, stored as a `u8`.
    U4,
    /// 2-bit signed integer, stored as an `i8`.
    I2,
    /// 2-bit unsigned integer, stored as a `u8`.
    U2,
}

use DType::*;

impl DType {
    pub(crate) const ALL: [Self; 24] = [
        F16, F32, F64, C64, C128, I8, U8, I16, U16, I32, U32, I64, U64, Bool, Bf16, F8E4M3Fn,
        F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F4E2M1, I4, U4, I2, U2,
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
            Bf16 => "bf16",
            F8E4M3Fn => "float8e4m3fn",
            F8E4M3Fnuz => "float8e4m3fnuz",
            F8E5M2 => "float8e5m2",
            F8E5M2Fnuz => "float8e5m2fnuz",
            F4E2M1 => "float4e2m1",
            I4 => "int4",
            U4 => "uint4",
            I2 => "int2",
            U2 => "uint2",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            I8 | U8 | Bool | I4 | U4 | I2 | U2 => 1,
            F8E4M3Fn | F8E4M3Fnuz | F8E5M2 | F8E5M2Fnuz | F4E2M1 => 1,
            F16 | Bf16 | I16 | U16 => 2,
            F32 | I32 | U32 => 4,
            F64 | C64 | I64 | U64 => 8,
            C128 => 16,
        }
    }

    /// The bits of an element in a model's file, which packs those of less than a byte.
    pub(crate) fn bits(self) -> usize {
        match self {
            I2 | U2 => 2,
            I4 | U4 | F4E2M1 => 4,
            _ => 8 * self.size(),
        }
    }

    /// The byte that stores the element whose bits are the low ones of `byte`.
    pub(crate) fn low_bits(self, byte: u8) -> u8 {
        let spare = 8 - self.bits();
        match self {
            I4 | I2 => ((byte << spare).cast_signed() >> spare).cast_unsigned(),
            _ => byte << spare >> spare,
        }
    }

    /// The dtype in which NumPy holds these numbers: itself, or a wider one.
    pub(crate) fn in_numpy(self) -> Self {
        match self {
            I4 | I2 => I8,
            U4 | U2 => U8,
            F16 | F64 => self,
            _ if self.is_float() => F32,
            _ => self,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, F16 | Bf16 | F32 | F64) || self.minifloat().is_some()
    }

    /// The binary digits of a float, or of a complex number's parts, and its greatest finite value.
    pub(crate) fn precision(self) -> Option<(u32, f64)> {
        match self.real() {
            F16 => Some((f16::MANTISSA_DIGITS, f16::MAX.into())),
            Bf16 => Some((bf16::MANTISSA_DIGITS, bf16::MAX.into())),
            F32 => Some((f32::MANTISSA_DIGITS, f32::MAX.into())),
            F64 => Some((f64::MANTISSA_DIGITS, f64::MAX)),
            _ => self
                .minifloat()
                .map(|format| (format.digits(), format.greatest())),
        }
    }

    /// Whether it has every value of `narrow`.
    pub(crate) fn holds(self, narrow: Self) -> bool {
        if let Some((least, most)) = self.range() {
            return narrow
                .range()
                .is_some_and(|(low, high)| least <= low && high <= most);
        }
        let (digits, greatest) = self.precision().expect("what has no range is a float");
        match (narrow.range(), narrow.precision()) {
            (Some((low, high)), _) => high.max(-low) <= 1 << digits && high as f64 <= greatest,
            // Each of the smallest floats lacks some value of each other one.
            _ if self.minifloat().is_some() => self == narrow,
            _ if narrow.is_complex() && !self.is_complex() => false,
            (_, precision) => precision.is_some_and(|own| own.0 <= digits && own.1 <= greatest),
        }
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, C64 | C128)
    }

    pub(crate) fn is_integer(self) -> bool {
        self != Bool && self.range().is_some()
    }

    /// The least and greatest values of an integer type or of `bool`.
    pub(crate) fn range(self) -> Option<(i128, i128)> {
        let values = || 1i128 << self.bits();
        match self {
            Bool => Some((0, 1)),
            U2 | U4 | U8 | U16 | U32 | U64 => Some((0, values() - 1)),
            I2 | I4 | I8 | I16 | I32 | I64 => Some((-values() / 2, values() / 2 - 1)),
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
