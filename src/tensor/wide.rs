//! The three wide types in which plain evaluation computes, and conversion between dtypes.
//!
//! Integers and truth values widen to `i128`, floats to `f64`, complex numbers to two `f64`s. An op
//! is written once for each, not for each of 14 dtypes, and rounds or wraps once, at the end.

use half::f16;
use num_complex::{Complex32, Complex64};

use super::{DType, Tensor, collect, element_count};
use crate::error::Result;

/// Which wide type holds a dtype.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Integer,
    Real,
    Complex,
}

impl DType {
    pub(crate) fn domain(self) -> Domain {
        match self {
            _ if self.is_float() => Domain::Real,
            _ if self.is_complex() => Domain::Complex,
            _ => Domain::Integer,
        }
    }
}

/// Evaluates `$body` with `$wide` as the [`Wide`] type of `$dtype`.
macro_rules! in_domain {
    ($dtype:expr, $wide:ident => $body:expr) => {
        match $dtype.domain() {
            $crate::tensor::Domain::Integer => {
                type $wide = i128;
                $body
            }
            $crate::tensor::Domain::Real => {
                type $wide = f64;
                $body
            }
            $crate::tensor::Domain::Complex => {
                type $wide = num_complex::Complex64;
                $body
            }
        }
    };
}
pub(crate) use in_domain;

/// `i128`, `f64` or `Complex64`. Conversions truncate toward zero and drop imaginary parts.
pub trait Wide: Copy + Default + PartialEq {
    fn from_integer(value: i128) -> Self;
    fn from_complex(value: Complex64) -> Self;
    fn integer(self) -> i128;
    fn complex(self) -> Complex64;
    /// `self + a * b`, wrapping.
    fn plus_product(self, a: Self, b: Self) -> Self;

    fn from_real(value: f64) -> Self {
        Self::from_complex(value.into())
    }

    fn real(self) -> f64 {
        self.complex().re
    }

    fn single(self) -> f32 {
        self.real() as f32
    }
}

impl Wide for i128 {
    fn from_integer(value: i128) -> Self {
        value
    }
    fn from_complex(value: Complex64) -> Self {
        value.re as i128
    }
    fn integer(self) -> i128 {
        self
    }
    fn complex(self) -> Complex64 {
        (self as f64).into()
    }
    fn plus_product(self, a: Self, b: Self) -> Self {
        self.wrapping_add(a.wrapping_mul(b))
    }
    /// Going through `f64` would round twice.
    fn single(self) -> f32 {
        self as f32
    }
}

impl Wide for f64 {
    fn from_integer(value: i128) -> Self {
        value as f64
    }
    fn from_complex(value: Complex64) -> Self {
        value.re
    }
    fn integer(self) -> i128 {
        self as i128
    }
    fn complex(self) -> Complex64 {
        self.into()
    }
    fn plus_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

impl Wide for Complex64 {
    fn from_integer(value: i128) -> Self {
        (value as f64).into()
    }
    fn from_complex(value: Complex64) -> Self {
        value
    }
    fn integer(self) -> i128 {
        self.re as i128
    }
    fn complex(self) -> Complex64 {
        self
    }
    fn plus_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

impl Tensor {
    /// The elements, converted to a wide type.
    pub(crate) fn widen<W: Wide>(&self) -> Result<Vec<W>> {
        macro_rules! via {
            ($type:ty, $convert:ident) => {
                collect(self.len(), self.elements::<$type>().map(|x| W::$convert(x.into())))
            };
        }
        match self.dtype {
            DType::F16 => via!(f16, from_real),
            DType::F32 => via!(f32, from_real),
            DType::F64 => via!(f64, from_real),
            DType::C64 => {
                let parts = self.elements().map(|z: Complex32| Complex64::new(z.re.into(), z.im.into()));
                collect(self.len(), parts.map(W::from_complex))
            }
            DType::C128 => via!(Complex64, from_complex),
            DType::I8 => via!(i8, from_integer),
            DType::U8 | DType::Bool => via!(u8, from_integer),
            DType::I16 => via!(i16, from_integer),
            DType::U16 => via!(u16, from_integer),
            DType::I32 => via!(i32, from_integer),
            DType::U32 => via!(u32, from_integer),
            DType::I64 => via!(i64, from_integer),
            DType::U64 => via!(u64, from_integer),
        }
    }

    /// A tensor of `dtype` from wide values: floats round, integers wrap, and all but 0 is true.
    pub(crate) fn narrow<W: Wide>(dtype: DType, shape: &[usize], values: &[W]) -> Result<Self> {
        macro_rules! each {
            ($convert:expr) => {
                Self::new(shape, collect(values.len(), values.iter().copied().map($convert))?)
            };
        }
        match dtype {
            DType::F16 => each!(|x| f16::from_f64(x.real())),
            DType::F32 => each!(W::single),
            DType::F64 => each!(W::real),
            DType::C64 => each!(|x| Complex32::new(x.single(), x.complex().im as f32)),
            DType::C128 => each!(W::complex),
            DType::I8 => each!(|x| x.integer() as i8),
            DType::U8 => each!(|x| x.integer() as u8),
            DType::I16 => each!(|x| x.integer() as i16),
            DType::U16 => each!(|x| x.integer() as u16),
            DType::I32 => each!(|x| x.integer() as i32),
            DType::U32 => each!(|x| x.integer() as u32),
            DType::I64 => each!(|x| x.integer() as i64),
            DType::U64 => each!(|x| x.integer() as u64),
            DType::Bool => each!(|x| x != W::default()),
        }
    }

    /// A tensor in which every element is `value`.
    pub(crate) fn filled<W: Wide>(dtype: DType, shape: &[usize], value: W) -> Result<Self> {
        Self::narrow(dtype, &[], &[value])?.select(shape, std::iter::repeat_n(0, element_count(shape)?))
    }

    /// Converts the elements: floats round, or truncate toward zero to integers, which wrap.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        in_domain!(self.dtype, W => Self::narrow(dtype, &self.shape, &self.widen::<W>()?))
    }

    /// The elements of an integer tensor, with those above `i64::MAX` clamped.
    pub(crate) fn integers(&self) -> Result<Vec<i64>> {
        let wide = self.widen::<i128>()?;
        collect(wide.len(), wide.iter().map(|&value| value.try_into().unwrap_or(i64::MAX)))
    }

    /// The element at `offset`, in the fewest digits that identify it.
    pub(crate) fn show_element(&self, offset: usize) -> String {
        let element = self.select(&[], [offset]).expect("one element can be allocated");
        let value = element.widen::<Complex64>().map_or(Complex64::ZERO, |values| values[0]);
        match self.dtype {
            DType::F16 | DType::F32 => format!("{:?}", value.single()),
            DType::F64 => format!("{:?}", value.re),
            DType::C64 => format!("{:?}{:+?}i", value.re as f32, value.im as f32),
            DType::C128 => format!("{:?}{:+?}i", value.re, value.im),
            _ => element.widen::<i128>().map_or(0, |values| values[0]).to_string(),
        }
    }
}
