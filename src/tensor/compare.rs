//! Whether two tensors agree, give or take rounding.

use num_complex::Complex64;

use super::{DType, Tensor};
use crate::dim::show_shape;
use crate::error::Result;

impl DType {
    /// How far a float may be from the right one: as a share of that, and of the largest in its
    /// tensor, since a sum that cancels keeps the error of its terms. Long chains of ops fit.
    pub(crate) fn tolerance(self) -> Option<(f64, f64)> {
        match self.real() {
            Self::F16 => Some((1e-2, 4e-3)),
            Self::Bf16 => Some((8e-2, 3e-2)),
            Self::F32 => Some((1e-3, 1e-4)),
            Self::F64 => Some((1e-7, 1e-10)),
            // One rounding the other way.
            _ => self
                .minifloat()
                .map(|format| (2.0 / f64::from(1 << format.digits()), 0.0)),
        }
    }
}

/// A tensor of tiny numbers is judged as if its largest were this, since it may be all that is left
/// of a cancellation.
const MIN_MAGNITUDE: f64 = 1e-2;

impl Tensor {
    /// The offsets of the elements that are not those of `wanted`, which has the same type.
    /// Integers must be equal; a NaN matches only a NaN, and an infinity only itself.
    pub(crate) fn differing(&self, wanted: &Self) -> Result<Vec<usize>> {
        let offsets = 0..self.len();
        let Some((relative, share)) = self.dtype.tolerance() else {
            let size = self.dtype.size();
            let differs = |&at: &usize| {
                let element = at * size..(at + 1) * size;
                self.bytes()[element.clone()] != wanted.bytes()[element]
            };
            return Ok(offsets.filter(differs).collect());
        };
        let found = self.widen::<Complex64>()?;
        let wanted = wanted.widen::<Complex64>()?;
        let largest = wanted
            .iter()
            .map(|z| z.norm())
            .filter(|magnitude| magnitude.is_finite())
            .fold(MIN_MAGNITUDE, f64::max);
        let near = |found: Complex64, wanted: Complex64| {
            if wanted.is_finite() {
                (found - wanted).norm() <= relative * wanted.norm() + share * largest
            } else {
                found == wanted || (found.is_nan() && wanted.is_nan())
            }
        };
        Ok(offsets.filter(|&at| !near(found[at], wanted[at])).collect())
    }

    /// How this tensor differs from `wanted` by more than rounding, if it does.
    ///
    /// Dtypes, shapes and integers must be equal. An `f32` may be off by 1e-3 of itself plus 1e-4
    /// of the largest element; for `f16` those are 1e-2 and 4e-3, and for `f64` 1e-7 and 1e-10.
    pub fn difference(&self, wanted: &Self) -> Result<Option<String>> {
        if self.dtype != wanted.dtype || self.shape != wanted.shape {
            let show = |x: &Self| format!("{}{}", x.dtype, show_shape(&x.shape));
            return Ok(Some(format!(
                "it is {} in place of {}",
                show(self),
                show(wanted)
            )));
        }
        let differing = self.differing(wanted)?;
        let Some(&first) = differing.first() else {
            return Ok(None);
        };
        Ok(Some(format!(
            "{} of its {} elements differ; number {first} is {} in place of {}",
            differing.len(),
            self.len(),
            self.show_element(first),
            wanted.show_element(first)
        )))
    }
}
