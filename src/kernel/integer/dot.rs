//! The multiply-add of each instruction set on bytes: unsigned inputs, signed weights.
//!
//! A 32-bit lane holds a few consecutive terms of one sum. Nothing saturates: AVX2 widens to 16
//! bits first, because its byte multiply clips the sum of two large products.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use fearless_simd::prelude::*;
#[cfg(target_arch = "x86_64")]
use fearless_simd::{Avx2, Avx512};

use crate::kernel::simd::Isa;

/// A vector of 32-bit words. Its arithmetic wraps, so it serves for signed sums too.
pub(super) type Words<I> = <<I as Isa>::Vector as SimdFloat<<I as Isa>::Token>>::Bits;

/// Sums of products of bytes. The defaults are portable, in the layout of VNNI.
pub(super) trait Dot: Isa {
    /// Terms in a word, each in an equal share of its bits.
    const TERMS: usize = 4;

    /// Loads [`Self::TERMS`] weights for each lane.
    ///
    /// # Safety
    /// `from` must be valid for reading `TERMS * LANES` bytes.
    #[inline(always)]
    unsafe fn weights(self, from: *const u8) -> Words<Self> {
        Words::<Self>::from_fn(self.token(), |lane| {
            // SAFETY: the caller's promise.
            u32::from_le_bytes(unsafe { *from.add(4 * lane).cast() })
        })
    }

    /// Adds to each of `sums` the products of the terms in its lane.
    #[inline(always)]
    fn dot(self, mut sums: Words<Self>, inputs: Words<Self>, weights: Words<Self>) -> Words<Self> {
        for shift in [0, 8, 16, 24] {
            let signed = (((weights >> shift) & 0xff) ^ 0x80) - 0x80;
            sums += ((inputs >> shift) & 0xff) * signed;
        }
        sums
    }
}

impl Dot for fearless_simd::Fallback {}
#[cfg(target_arch = "aarch64")]
impl Dot for fearless_simd::Neon {}
#[cfg(all(test, target_arch = "x86_64"))]
impl Dot for crate::kernel::simd::Wide {}

#[cfg(target_arch = "x86_64")]
impl Dot for Avx2 {
    const TERMS: usize = 2;

    #[inline(always)]
    unsafe fn weights(self, from: *const u8) -> Words<Self> {
        // SAFETY: the token proves AVX2, and the caller promises 16 bytes.
        unsafe { _mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())) }.simd_into(self)
    }

    #[inline(always)]
    fn dot(self, sums: Words<Self>, inputs: Words<Self>, weights: Words<Self>) -> Words<Self> {
        // SAFETY: the token proves AVX2.
        unsafe { _mm256_add_epi32(sums.into(), _mm256_madd_epi16(inputs.into(), weights.into())) }
            .simd_into(self)
    }
}

#[cfg(target_arch = "x86_64")]
impl Dot for Avx512 {
    #[inline(always)]
    unsafe fn weights(self, from: *const u8) -> Words<Self> {
        // SAFETY: the token proves AVX-512, and the caller promises 64 bytes.
        unsafe { _mm512_loadu_si512(from.cast()) }.simd_into(self)
    }

    #[inline(always)]
    fn dot(self, sums: Words<Self>, inputs: Words<Self>, weights: Words<Self>) -> Words<Self> {
        // SAFETY: the token proves AVX-512 as on Ice Lake, which has VNNI.
        unsafe { _mm512_dpbusd_epi32(sums.into(), inputs.into(), weights.into()) }.simd_into(self)
    }
}

/// [`Dot::TERMS`], for code that holds a token.
#[inline(always)]
pub(super) fn terms<I: Dot>(_: I) -> usize {
    I::TERMS
}
