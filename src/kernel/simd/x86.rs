//! The instruction sets of x86-64, and their detection.

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::*;

use fearless_simd::{Avx2, Simd, f32x8, f32x16};

use super::{Avx512, Isa, Lanes, Level, Vector, Words, impl_isa};

/// AVX-512's vectors on pairs of AVX2 registers. Tests also run AVX-512's tiles on it, so that any
/// recent x86 CPU checks them.
#[derive(Clone, Copy, Debug)]
pub struct Wide(Avx2);

/// An instruction set that also sums products of bytes in one instruction.
#[derive(Clone, Copy, Debug)]
pub struct Vnni<I>(I);

/// AVX-512 with the instruction that sums products of `bf16`s.
#[derive(Clone, Copy, Debug)]
pub struct Bf16Dot(Avx512);

impl Bf16Dot {
    pub fn detect(level: Level) -> Option<Self> {
        match level {
            Level::Avx512(avx512, _) if has!("avx512bf16") => Some(Self(avx512)),
            _ => None,
        }
    }

    /// Adds to each of `sums`, which are floats, the products of the two `bf16`s in its lane.
    #[inline(always)]
    pub fn dot(self, sums: Words<Self>, left: Words<Self>, right: Words<Self>) -> Words<Self> {
        // SAFETY: the token proves the instruction, and all these types are 64 bytes of any value.
        unsafe {
            let left = std::mem::transmute::<__m512i, __m512bh>(left.0);
            let right = std::mem::transmute::<__m512i, __m512bh>(right.0);
            let sums = _mm512_dpbf16_ps(_mm512_castsi512_ps(sums.0), left, right);
            Lanes(_mm512_castps_si512(sums), self.0)
        }
    }
}

impl_isa!(Avx2, f32x8<Avx2>, registers: 16, self => token: self, base: self, paired: Wide = Wide(self));
impl_isa!(Wide, f32x16<Avx2>, registers: 32, self => token: self.0, base: self.0, paired: Self = self);
impl_isa!(
    Vnni<Avx2>, f32x8<Avx2>, registers: 16, self => token: self.0, base: self.0, paired: Self = self,
    features: "avxvnni"
);
impl_isa!(
    Avx512, Lanes<__m512>, registers: 32, self => token: self, base: self.avx2(), paired: Self = self,
    features: "avx512f,avx512bw,avx512dq,avx512vl"
);
impl_isa!(
    Vnni<Avx512>, Lanes<__m512>, registers: 32, self => token: self.0, base: self.0.avx2(), paired: Self = self,
    features: "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni"
);
impl_isa!(
    Bf16Dot, Lanes<__m512>, registers: 32, self => token: self.0, base: self.0.avx2(), paired: Self = self,
    features: "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16"
);

/// The levels that this CPU has, the fastest first.
pub fn levels() -> impl Iterator<Item = Level> {
    let mut levels = Vec::new();
    if let Some(avx2) = fearless_simd::Level::new().as_avx2() {
        if let Some(avx512) = Avx512::detect(avx2) {
            if has!("avx512vnni") {
                levels.push(Level::Avx512(avx512, Some(Vnni(avx512))));
            }
            levels.push(Level::Avx512(avx512, None));
        }
        if has!("avxvnni") {
            levels.push(Level::Avx2(avx2, Some(Vnni(avx2))));
        }
        levels.push(Level::Avx2(avx2, None));
        #[cfg(test)]
        levels.push(Level::Wide(Wide(avx2)));
    }
    levels.into_iter()
}
