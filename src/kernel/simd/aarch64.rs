//! The instruction sets of 64-bit Arm, and their detection.

use fearless_simd::{Neon, Simd, f32x4};

use super::{Isa, Level};

/// NEON with the instructions that sum products of bytes.
#[derive(Clone, Copy, Debug)]
pub struct DotProduct(Neon);

impl Isa for DotProduct {
    type Vector = f32x4<Neon>;
    type Paired = Self;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn token(self) -> Neon {
        self.0
    }

    #[inline(always)]
    fn base(self) -> impl Simd {
        self.0
    }

    #[inline(always)]
    fn paired(self) -> Self {
        self
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "neon,dotprod")]
        fn compiled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: only the detection of these features makes a `Self`.
        unsafe { compiled(body) }
    }
}

/// The levels that this CPU has, the fastest first.
pub fn levels() -> impl Iterator<Item = Level> {
    let mut levels = Vec::new();
    if let Some(neon) = fearless_simd::Level::new().as_neon() {
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            levels.push(Level::Neon(neon, Some(DotProduct(neon))));
        }
        levels.push(Level::Neon(neon, None));
    }
    levels.into_iter()
}
