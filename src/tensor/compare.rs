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
            Self::F32 => Some((1e-3, 1e-4)),
            Self::F64 => Some((1e-7, 1e-10)),
            _ => None,
        }
    }
}

impl Tensor {
    /// The offsets of the elements that are not those of `wanted`, which has the same type.
    /// Integers must be equal; a NaN matches only a NaN, and an infinity only itself.
    pub(crate) fn differing(&self, wanted: &Self) -> Result<Vec<usize>> {
        let Some((relative, share)) = self.dtype.tolerance() else {
            let [found, wanted] =
                [self, wanted].map(|tensor| tensor.bytes.chunks_exact(self.dtype.size()));
            return Ok(found
                .zip(wanted)
                .enumerate()
                .filter(|(_, (a, b))| a != b)
                .map(|(at, _)| at)
                .collect());
        };
        let (found, wanted) = (self.widen::<Complex64>()?, wanted.widen::<Complex64>()?);
        let largest = wanted
            .iter()
            .map(|z| z.norm())
            .filter(|size| size.is_finite())
            .fold(1e-2, f64::max);
        let near = |a: Complex64, b: Complex64| match b.is_finite() {
            true => (a - b).norm() <= relative * b.norm() + share * largest,
            false => a == b || (a.is_nan() && b.is_nan()),
        };
        Ok((0..found.len())
            .filter(|&at| !near(found[at], wanted[at]))
            .collect())
    }

    /// How this tensor differs from `wanted` by more than rounding, if it does.
    ///
    /// Dtypes, shapes and integers must be equal. An `f32` may be off by 1e-3 of itself plus 1e-4
    /// of the largest element; for `f16` those are 1e-2 and 4e-3, and for `f64` 1e-7 and 1e-10.
    pub fn difference(&self, wanted: &Self) -> Result<Option<String>> {
        if (self.dtype, &self.shape) != (wanted.dtype, &wanted.shape) {
            let [found, wanted] =
                [self, wanted].map(|x| format!("{}{}", x.dtype, show_shape(&x.shape)));
            return Ok(Some(format!("it is {found} in place of {wanted}")));
        }
        let differing = self.differing(wanted)?;
        Ok(differing.first().map(|&at| {
            let (count, found, wanted) = (
                differing.len(),
                self.show_element(at),
                wanted.show_element(at),
            );
            format!(
                "{count} of its {} elements differ; number {at} is {found} in place of {wanted}",
                self.len()
            )
        }))
    }
}
