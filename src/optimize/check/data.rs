//! The kinds of numbers that both sides of a rule are run on.

use num_complex::Complex64;

use super::budget::affordable_count;
use crate::error::Result;
use crate::random::Random;
use crate::tensor::{DType, Tensor};

/// Numbers that plausible identities forget: 0, negative ones, and ones that do not divide evenly.
pub const AWKWARD: &[f64] = &[
    0.0, 0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 7.0, 0.5, -0.5, 1.5,
];

const NOT_FINITE: &[f64] = &[
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    -0.0,
    1.0,
    -2.0,
    300.0,
    -129.0,
    70001.5,
];

/// The powers of two at which some dtype runs out of digits or of range.
const DTYPE_ENDS: [u32; 10] = [7, 8, 11, 15, 16, 24, 31, 32, 53, 63];

#[derive(Clone, Copy, PartialEq)]
pub enum Data<'a> {
    /// Small numbers of either sign.
    Ordinary,
    /// Small numbers that every function and every division takes.
    Positive,
    Among(&'a [f64]),
    /// Hundreds, which overflow `exp`.
    Large,
    /// Close together, and far from 0, so that a difference of sums cancels.
    Clustered,
    /// So near 0 that `1 + x` loses most of their digits.
    Tiny,
    /// Their squares overflow, but they have room for a factor.
    Huge,
    /// The ends of the dtype, and of the narrower ones.
    Edges,
    /// The greatest value throughout, so that sums grow as fast as they can.
    Greatest,
    /// One value throughout, of which two can be added and three cannot.
    Heavy,
}

impl Data<'_> {
    pub const AWKWARD: Self = Self::Among(AWKWARD);
    pub const NOT_FINITE: Self = Self::Among(NOT_FINITE);

    /// What a rule that rounds is given instead. Any regrouping overflows at the very end of a dtype.
    pub fn with_room_to_round(self, dtype: DType) -> Self {
        match self {
            // Models do reach the end of `f16`, so a rule must not add up halves that were not.
            Self::Greatest if dtype == DType::F16 => Self::Heavy,
            Self::Edges | Self::Greatest if dtype.range().is_none() => Self::Huge,
            other => other,
        }
    }

    pub fn tensor(self, dtype: DType, shape: &[usize], random: &mut Random) -> Result<Tensor> {
        let elements = 0..affordable_count(shape)?;
        if let Some(range) = dtype.range() {
            let integers = elements.map(|_| self.integer(range, random));
            return Tensor::narrow(dtype, shape, &Vec::from_iter(integers));
        }
        let format = Format::of(dtype);
        let number = |_| {
            let real = self.float(format, random);
            let imaginary = if dtype.is_complex() {
                self.float(format, random)
            } else {
                0.0
            };
            Complex64::new(real, imaginary)
        };
        Tensor::narrow(dtype, shape, &Vec::from_iter(elements.map(number)))
    }

    /// It may be out of range, and then it wraps.
    fn integer(self, (least, most): (i128, i128), random: &mut Random) -> i128 {
        match self {
            Self::Greatest | Self::Heavy => most,
            Self::Positive if most == 1 => 1,
            _ if most == 1 => random.below(2) as i128,
            Self::Ordinary | Self::Tiny => random.between(-6, 6).into(),
            Self::Positive => random.between(1, 5).into(),
            Self::Among(numbers) => (*random.pick(numbers) as i64).into(),
            Self::Large => random.between(-1000, 1000).into(),
            Self::Clustered => most - random.below(8) as i128,
            Self::Huge => random.bits().into(),
            Self::Edges => {
                let end = 1i128 << random.pick(&DTYPE_ENDS);
                *random.pick(&[least, most, 0, end, end, -end]) + i128::from(random.between(-1, 1))
            }
        }
    }

    fn float(self, format: Format, random: &mut Random) -> f64 {
        let signed = 2.0 * random.unit() - 1.0;
        match self {
            Self::Ordinary => 2.0 * signed,
            Self::Positive => 1.1 + signed,
            Self::Among(numbers) => *random.pick(numbers),
            Self::Large => signed * random.pick(&[20.0, 120.0, 1000.0]),
            Self::Clustered => 4.0 / format.epsilon.sqrt() + signed,
            Self::Tiny => signed * format.epsilon.powf(0.75),
            Self::Huge => signed * format.greatest.powf(0.65),
            Self::Greatest => format.greatest,
            Self::Heavy => 0.4 * format.greatest,
            Self::Edges => {
                let end = 2f64.powi(*random.pick(&DTYPE_ENDS) as i32)
                    + random.between(-2, 2) as f64 / 2.0;
                let Format {
                    epsilon,
                    least_normal,
                    greatest,
                } = format;
                let edges = [
                    greatest,
                    greatest / 2.0,
                    least_normal,
                    least_normal * epsilon,
                    1.0 + epsilon,
                    0.0,
                    end,
                    end,
                ];
                random.pick(&edges).copysign(signed)
            }
        }
    }
}

/// The precision and the range of a float, or of the parts of a complex number.
#[derive(Clone, Copy)]
pub struct Format {
    /// The gap above 1.
    pub epsilon: f64,
    pub least_normal: f64,
    pub greatest: f64,
}

impl Format {
    pub fn of(dtype: DType) -> Self {
        let (digits, greatest) = dtype
            .precision()
            .unwrap_or((f64::MANTISSA_DIGITS, f64::MAX));
        Self {
            epsilon: 2f64.powi(1 - digits as i32),
            least_normal: dtype.least_normal(),
            greatest,
        }
    }
}
