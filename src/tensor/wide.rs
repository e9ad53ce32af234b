//! The three wide types in which plain evaluation computes, and conversion between dtypes.
//!
//! Integers and truth values widen to `i128`, floats to `f64`, complex numbers to two `f64`s. An op
//! is written once for each, not for each dtype, and rounds or wraps once, at the end.

use std::iter::repeat_n;

use bytemuck::Pod;
use half::{bf16, f16};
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

/// Holds every integer but a `u64`, and vectorizes. The runtime computes in it.
impl Wide for i64 {
    fn from_integer(value: i128) -> Self {
        value as i64
    }
    fn from_complex(value: Complex64) -> Self {
        value.re as i64
    }
    fn integer(self) -> i128 {
        self.into()
    }
    fn complex(self) -> Complex64 {
        (self as f64).into()
    }
    fn plus_product(self, a: Self, b: Self) -> Self {
        self.wrapping_add(a.wrapping_mul(b))
    }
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

/// Fills `to` with elements of `dtype` that lie `step` apart from the start of `bytes`.
pub fn read_wide<W: Wide>(dtype: DType, bytes: &[u8], step: usize, to: &mut [W]) {
    fn each<T: Pod, W: Copy>(bytes: &[u8], step: usize, to: &mut [W], convert: impl Fn(T) -> W) {
        let read = |bytes: &[u8]| convert(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]));
        match step {
            0 => to.fill(read(bytes)),
            1 => {
                for (to, from) in to.iter_mut().zip(bytes.chunks_exact(size_of::<T>())) {
                    *to = read(from);
                }
            }
            _ => {
                for (to, from) in to.iter_mut().zip(bytes.chunks(step * size_of::<T>())) {
                    *to = read(from);
                }
            }
        }
    }
    macro_rules! via {
        ($type:ty, $convert:ident) => {
            each(bytes, step, to, |x: $type| W::$convert(x.into()))
        };
    }
    match dtype {
        DType::F16 => via!(f16, from_real),
        DType::Bf16 => via!(bf16, from_real),
        DType::F8E4M3Fn | DType::F8E4M3Fnuz | DType::F8E5M2 | DType::F8E5M2Fnuz | DType::F4E2M1 => {
            let format = dtype.minifloat().expect("these are minifloats");
            each(bytes, step, to, |code| W::from_real(format.decode(code)));
        }
        DType::F32 => via!(f32, from_real),
        DType::F64 => via!(f64, from_real),
        DType::C64 => each(bytes, step, to, |z: Complex32| {
            W::from_complex(Complex64::new(z.re.into(), z.im.into()))
        }),
        DType::C128 => via!(Complex64, from_complex),
        DType::I8 | DType::I4 | DType::I2 => via!(i8, from_integer),
        DType::U8 | DType::U4 | DType::U2 | DType::Bool => via!(u8, from_integer),
        DType::I16 => via!(i16, from_integer),
        DType::U16 => via!(u16, from_integer),
        DType::I32 => via!(i32, from_integer),
        DType::U32 => via!(u32, from_integer),
        DType::I64 => via!(i64, from_integer),
        DType::U64 => via!(u64, from_integer),
    }
}

/// Writes wide values as elements of `dtype`: floats round, integers wrap, and all but 0 is true.
pub fn write_narrow<W: Wide>(dtype: DType, values: &[W], to: &mut [u8]) {
    fn each<T: Pod, W: Copy>(values: &[W], to: &mut [u8], convert: impl Fn(W) -> T) {
        for (to, &value) in to.chunks_exact_mut(size_of::<T>()).zip(values) {
            to.copy_from_slice(bytemuck::bytes_of(&convert(value)));
        }
    }
    match dtype {
        DType::F16 => each(values, to, |x| f16::from_f64(x.real())),
        DType::Bf16 => each(values, to, |x| bf16::from_f32(x.single())),
        DType::F8E4M3Fn | DType::F8E4M3Fnuz | DType::F8E5M2 | DType::F8E5M2Fnuz | DType::F4E2M1 => {
            let format = dtype.minifloat().expect("these are minifloats");
            each(values, to, |x| format.encode(x.real()));
        }
        DType::I4 | DType::U4 | DType::I2 | DType::U2 => {
            each(values, to, |x| dtype.low_bits(x.integer() as u8))
        }
        DType::F32 => each(values, to, W::single),
        DType::F64 => each(values, to, W::real),
        DType::C64 => each(values, to, |x| {
            Complex32::new(x.single(), x.complex().im as f32)
        }),
        DType::C128 => each(values, to, W::complex),
        DType::I8 | DType::U8 => each(values, to, |x| x.integer() as u8),
        DType::I16 | DType::U16 => each(values, to, |x| x.integer() as u16),
        DType::I32 | DType::U32 => each(values, to, |x| x.integer() as u32),
        DType::I64 | DType::U64 => each(values, to, |x| x.integer() as u64),
        DType::Bool => each(values, to, |x| u8::from(x != W::default())),
    }
}

impl Tensor {
    /// The elements, converted to a wide type.
    pub(crate) fn widen<W: Wide>(&self) -> Result<Vec<W>> {
        let mut values = collect(self.len(), repeat_n(W::default(), self.len()))?;
        read_wide(self.dtype, self.bytes(), 1, &mut values);
        Ok(values)
    }

    /// A tensor of `dtype` from wide values, converted as by [`write_narrow`].
    pub(crate) fn narrow<W: Wide>(dtype: DType, shape: &[usize], values: &[W]) -> Result<Self> {
        let len = values.len() * dtype.size();
        let mut bytes = collect(len, repeat_n(0, len))?;
        write_narrow(dtype, values, &mut bytes);
        Self::from_bytes(dtype, shape, bytes)
    }

    /// A tensor in which every element is `value`.
    pub(crate) fn filled<W: Wide>(dtype: DType, shape: &[usize], value: W) -> Result<Self> {
        Self::narrow(dtype, &[], &[value])?.select(shape, repeat_n(0, element_count(shape)?))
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
        collect(
            wide.len(),
            wide.iter()
                .map(|&value| value.try_into().unwrap_or(i64::MAX)),
        )
    }

    /// The element at `offset`, in the fewest digits that identify it.
    pub(crate) fn show_element(&self, offset: usize) -> String {
        let element = self
            .select(&[], [offset])
            .expect("one element can be allocated");
        let value = element
            .widen::<Complex64>()
            .map_or(Complex64::ZERO, |values| values[0]);
        match self.dtype {
            DType::F64 => format!("{:?}", value.re),
            dtype if dtype.is_float() => format!("{:?}", value.single()),
            DType::C64 => format!("{:?}{:+?}i", value.re as f32, value.im as f32),
            DType::C128 => format!("{:?}{:+?}i", value.re, value.im),
            _ => element
                .widen::<i128>()
                .map_or(0, |values| values[0])
                .to_string(),
        }
    }
}
