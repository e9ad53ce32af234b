//! What each instruction set does with numbers of fewer than 32 bits.
//!
//! Each method is an instruction or two. Its default is the same thing lane by lane, which is both
//! the portable code and what the instructions are tested against.

use half::f16;

use super::{Isa, MAX_LANES, Mask, ROUNDER, Vector};

/// A vector of 32-bit words. Its arithmetic wraps, so it serves for signed sums too.
pub type Words<I> = <<I as Isa>::Vector as Vector>::Bits;

pub trait Narrow: Isa {
    /// `word` in every lane.
    #[inline(always)]
    fn words(self, word: u32) -> Words<Self> {
        self.splat(f32::from_bits(word)).to_bits()
    }

    /// # Safety
    /// `from` must be aligned, and valid for reading a word for each lane.
    #[inline(always)]
    unsafe fn read_words(self, from: *const u32) -> Words<Self> {
        // SAFETY: the caller's promise.
        unsafe { self.read(from.cast()) }.to_bits()
    }

    /// The first words of `from`.
    #[inline(always)]
    fn load_words(self, from: &[u32]) -> Words<Self> {
        self.load(bytemuck::cast_slice(from)).to_bits()
    }

    /// Writes the first words of `to`.
    #[inline(always)]
    fn store_words(self, words: Words<Self>, to: &mut [u32]) {
        self.store(Vector::from_bits(words), bytemuck::cast_slice_mut(to));
    }

    /// A byte for each lane, with zeros above it.
    ///
    /// # Safety
    /// `from` must be valid for reading them.
    #[inline(always)]
    unsafe fn read_bytes(self, from: *const u8) -> Words<Self> {
        // SAFETY: the caller's promise.
        from_lanes(
            self,
            #[inline(always)]
            |lane| unsafe { *from.add(lane) }.into(),
        )
    }

    /// Two vectors of the first bytes of `from`. If there are too few, the rest are zeros.
    #[inline(always)]
    fn load_bytes(self, from: &[u8]) -> [Words<Self>; 2] {
        let mut padded;
        let mut start = from.as_ptr();
        if from.len() < 2 * Self::LANES {
            padded = [0; 2 * MAX_LANES];
            padded[..from.len()].copy_from_slice(from);
            start = padded.as_ptr();
        }
        // SAFETY: there are two vectors of bytes in either case.
        unsafe {
            [
                self.read_bytes(start),
                self.read_bytes(start.add(Self::LANES)),
            ]
        }
    }

    /// Sixteen bits for each lane, with zeros above them.
    ///
    /// # Safety
    /// `from` must be valid for reading them.
    #[inline(always)]
    unsafe fn read_shorts(self, from: *const u16) -> Words<Self> {
        // SAFETY: the caller's promise.
        from_lanes(
            self,
            #[inline(always)]
            |lane| unsafe { *from.add(lane) }.into(),
        )
    }

    /// A half for each lane, widened.
    ///
    /// # Safety
    /// `from` must be valid for reading them.
    #[inline(always)]
    unsafe fn read_halves(self, from: *const f16) -> Self::Vector {
        // SAFETY: the caller's promise.
        let widen = |lane| unsafe { *from.add(lane) }.to_f32_const().to_bits();
        Vector::from_bits(from_lanes(self, widen))
    }

    /// Writes a byte for each lane of two vectors: its nearest integer, ties to even, plus `zero`, within
    /// 0 and 255, and then `flip`ped by an exclusive or. NaN counts as too small.
    ///
    /// # Safety
    /// `to` must be valid for writing them.
    #[inline(always)]
    unsafe fn write_rounded(self, vectors: [Self::Vector; 2], zero: u8, flip: u8, to: *mut u8) {
        let low = self.splat(-f32::from(zero));
        let high = self.splat(f32::from(u8::MAX - zero));
        for (index, steps) in vectors.into_iter().enumerate() {
            let steps = steps.simd_gt(low).select(steps, low);
            let steps = steps.simd_lt(high).select(steps, high);
            let words = lanes(self, (steps + ROUNDER).to_bits());
            for (lane, &word) in words[..Self::LANES].iter().enumerate() {
                // SAFETY: the caller's promise.
                unsafe {
                    *to.add(index * Self::LANES + lane) = (word as u8).wrapping_add(zero) ^ flip
                };
            }
        }
    }

    /// The nearest float to each signed integer.
    #[inline(always)]
    fn to_floats(self, integers: Words<Self>) -> Self::Vector {
        let integers = lanes(self, integers);
        let convert = |lane: usize| (integers[lane].cast_signed() as f32).to_bits();
        Vector::from_bits(from_lanes(self, convert))
    }

    /// The entry of `table` that the lowest four bits of each lane name.
    #[inline(always)]
    fn look_up(self, table: &[f32; 16], indices: Words<Self>) -> Self::Vector {
        let indices = lanes(self, indices);
        let entry = |lane: usize| table[indices[lane] as usize % 16].to_bits();
        Vector::from_bits(from_lanes(self, entry))
    }

    /// Adds to each of `sums` the products of the two `i16`s in its lane.
    #[inline(always)]
    fn dot_pairs(self, sums: Words<Self>, left: Words<Self>, right: Words<Self>) -> Words<Self> {
        let left = lanes(self, left);
        let right = lanes(self, right);
        let product = |lane: usize, shift: u32| {
            i32::from((left[lane] >> shift) as i16) * i32::from((right[lane] >> shift) as i16)
        };
        let both = |lane| {
            product(lane, 0)
                .wrapping_add(product(lane, 16))
                .cast_unsigned()
        };
        sums + from_lanes(self, both)
    }

    /// [`Self::dot_pairs`] of one vector with each of two.
    #[inline(always)]
    fn dot_pairs_twice(
        self,
        sums: [Words<Self>; 2],
        left: Words<Self>,
        right: [Words<Self>; 2],
    ) -> [Words<Self>; 2] {
        [
            self.dot_pairs(sums[0], left, right[0]),
            self.dot_pairs(sums[1], left, right[1]),
        ]
    }
}

#[inline(always)]
fn lanes<I: Narrow>(isa: I, words: Words<I>) -> [u32; MAX_LANES] {
    let mut lanes = [0; MAX_LANES];
    isa.store_words(words, &mut lanes);
    lanes
}

#[inline(always)]
fn from_lanes<I: Narrow>(isa: I, word: impl Fn(usize) -> u32) -> Words<I> {
    let mut lanes = [0; MAX_LANES];
    for (lane, place) in lanes[..I::LANES].iter_mut().enumerate() {
        *place = word(lane);
    }
    isa.load_words(&lanes)
}

impl Narrow for fearless_simd::Fallback {}

#[cfg(target_arch = "aarch64")]
mod aarch64 {
    use std::arch::aarch64::*;

    use fearless_simd::{Neon, SimdFrom};

    use super::*;
    use crate::kernel::simd::DotProduct;

    impl Narrow for DotProduct {}

    impl Narrow for Neon {
        #[inline(always)]
        unsafe fn read_halves(self, from: *const f16) -> Self::Vector {
            let floats: float32x4_t;
            // SAFETY: every 64-bit Arm CPU has the instruction, and the caller promises the halves.
            unsafe {
                std::arch::asm!(
                    "fcvtl {0:v}.4s, {1:v}.4h",
                    lateout(vreg) floats,
                    in(vreg) vld1_u16(from.cast()),
                    options(pure, nomem, nostack),
                );
            }
            SimdFrom::simd_from(self, floats)
        }

        #[inline(always)]
        fn dot_pairs(
            self,
            sums: Words<Self>,
            left: Words<Self>,
            right: Words<Self>,
        ) -> Words<Self> {
            // SAFETY: the token proves NEON.
            let products = unsafe {
                let left = vreinterpretq_s16_u32(left.into());
                let right = vreinterpretq_s16_u32(right.into());
                let low = vmull_s16(vget_low_s16(left), vget_low_s16(right));
                vreinterpretq_u32_s32(vpaddq_s32(low, vmull_high_s16(left, right)))
            };
            sums + Words::<Self>::simd_from(self, products)
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use fearless_simd::{Avx2, SimdFrom};

    use super::*;
    use crate::kernel::simd::{Avx512, Lanes, Vnni};

    // These only multiply, and leave all else to the instruction set that they extend.
    impl Narrow for Vnni<Avx2> {}
    impl Narrow for Vnni<Avx512> {}
    impl Narrow for crate::kernel::simd::Bf16Dot {}

    #[cfg(test)]
    impl Narrow for crate::kernel::simd::Wide {}

    /// The compiler would regroup the sums of an unrolled loop, and so run out of registers. With both
    /// products first, Zen 3 also keeps its units busier.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_pairs(
        [mut low, mut high]: [__m256i; 2],
        left: __m256i,
        right: [__m256i; 2],
    ) -> [__m256i; 2] {
        // SAFETY: it touches only these registers.
        unsafe {
            std::arch::asm!(
                "vpmaddwd {product}, {left}, {first}",
                "vpmaddwd {left}, {left}, {second}",
                "vpaddd {low}, {low}, {product}",
                "vpaddd {high}, {high}, {left}",
                low = inout(ymm_reg) low,
                high = inout(ymm_reg) high,
                left = inout(ymm_reg) left => _,
                first = in(ymm_reg) right[0],
                second = in(ymm_reg) right[1],
                product = out(ymm_reg) _,
                options(nomem, nostack, preserves_flags),
            );
        }
        [low, high]
    }

    impl Narrow for Avx2 {
        #[inline(always)]
        unsafe fn read_bytes(self, from: *const u8) -> Words<Self> {
            // SAFETY: the token proves AVX2, and the caller promises 8 bytes.
            let words = unsafe { _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())) };
            SimdFrom::simd_from(self, words)
        }

        #[inline(always)]
        unsafe fn read_shorts(self, from: *const u16) -> Words<Self> {
            // SAFETY: the token proves AVX2, and the caller promises 16 bytes.
            let words = unsafe { _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())) };
            SimdFrom::simd_from(self, words)
        }

        #[inline(always)]
        unsafe fn read_halves(self, from: *const f16) -> Self::Vector {
            // SAFETY: the token proves F16C too, and the caller promises 16 bytes.
            let floats = unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) };
            SimdFrom::simd_from(self, floats)
        }

        #[inline(always)]
        unsafe fn write_rounded(
            self,
            [first, second]: [Self::Vector; 2],
            zero: u8,
            flip: u8,
            to: *mut u8,
        ) {
            // SAFETY: the token proves AVX2, and the caller promises 16 bytes.
            unsafe {
                // NaN passes this `min`, and converts to the least integer, as any huge number would.
                let high = _mm256_set1_ps(255.0);
                let first = _mm256_cvtps_epi32(_mm256_min_ps(high, first.into()));
                let second = _mm256_cvtps_epi32(_mm256_min_ps(high, second.into()));
                let shorts = _mm256_adds_epi16(
                    _mm256_packs_epi32(first, second),
                    _mm256_set1_epi16(zero.into()),
                );
                let upper = _mm256_extracti128_si256::<1>(shorts);
                let bytes = _mm_packus_epi16(_mm256_castsi256_si128(shorts), upper);
                // Packing works within each half of a register, which swaps the middle quarters.
                let bytes = _mm_shuffle_epi32::<0b11_01_10_00>(bytes);
                _mm_storeu_si128(
                    to.cast(),
                    _mm_xor_si128(bytes, _mm_set1_epi8(flip.cast_signed())),
                );
            }
        }

        #[inline(always)]
        fn to_floats(self, integers: Words<Self>) -> Self::Vector {
            // SAFETY: the token proves AVX2.
            SimdFrom::simd_from(self, unsafe { _mm256_cvtepi32_ps(integers.into()) })
        }

        #[inline(always)]
        fn look_up(self, table: &[f32; 16], indices: Words<Self>) -> Self::Vector {
            // SAFETY: the token proves AVX2.
            let entries = unsafe {
                let low = _mm256_permutevar8x32_ps(self.load(table).into(), indices.into());
                let high = _mm256_permutevar8x32_ps(self.load(&table[8..]).into(), indices.into());
                _mm256_blendv_ps(low, high, _mm256_castsi256_ps((indices << 28u32).into()))
            };
            SimdFrom::simd_from(self, entries)
        }

        #[inline(always)]
        fn dot_pairs(
            self,
            sums: Words<Self>,
            left: Words<Self>,
            right: Words<Self>,
        ) -> Words<Self> {
            // SAFETY: the token proves AVX2.
            let products = unsafe { _mm256_madd_epi16(left.into(), right.into()) };
            sums + Words::<Self>::simd_from(self, products)
        }

        #[inline(always)]
        fn dot_pairs_twice(
            self,
            sums: [Words<Self>; 2],
            left: Words<Self>,
            right: [Words<Self>; 2],
        ) -> [Words<Self>; 2] {
            let sums = [sums[0].into(), sums[1].into()];
            // SAFETY: the token proves AVX2.
            let [low, high] =
                unsafe { add_pairs(sums, left.into(), [right[0].into(), right[1].into()]) };
            [
                SimdFrom::simd_from(self, low),
                SimdFrom::simd_from(self, high),
            ]
        }
    }

    impl Narrow for Avx512 {
        #[inline(always)]
        unsafe fn read_bytes(self, from: *const u8) -> Words<Self> {
            // SAFETY: the token proves AVX-512, and the caller promises 16 bytes.
            Lanes(
                unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())) },
                self,
            )
        }

        #[inline(always)]
        unsafe fn read_shorts(self, from: *const u16) -> Words<Self> {
            // SAFETY: the token proves AVX-512, and the caller promises 32 bytes.
            Lanes(
                unsafe { _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())) },
                self,
            )
        }

        #[inline(always)]
        unsafe fn read_halves(self, from: *const f16) -> Self::Vector {
            // SAFETY: the token proves AVX-512, and the caller promises 32 bytes.
            Lanes(
                unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) },
                self,
            )
        }

        #[inline(always)]
        unsafe fn write_rounded(
            self,
            [first, second]: [Self::Vector; 2],
            zero: u8,
            flip: u8,
            to: *mut u8,
        ) {
            // SAFETY: the token proves AVX-512, and the caller promises 32 bytes.
            unsafe {
                // NaN passes this `min`, and converts to the least integer, as any huge number would.
                let high = _mm512_set1_ps(255.0);
                let first = _mm512_cvtps_epi32(_mm512_min_ps(high, first.0));
                let second = _mm512_cvtps_epi32(_mm512_min_ps(high, second.0));
                let shorts = _mm512_adds_epi16(
                    _mm512_packs_epi32(first, second),
                    _mm512_set1_epi16(zero.into()),
                );
                // Packing works within each quarter of a register, which then has four bytes of each vector.
                let order = _mm512_castsi256_si512(_mm256_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13));
                let bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(shorts, shorts));
                let flips = _mm256_set1_epi8(flip.cast_signed());
                _mm256_storeu_si256(
                    to.cast(),
                    _mm256_xor_si256(_mm512_castsi512_si256(bytes), flips),
                );
            }
        }

        #[inline(always)]
        fn to_floats(self, integers: Words<Self>) -> Self::Vector {
            // SAFETY: the token proves AVX-512.
            Lanes(unsafe { _mm512_cvtepi32_ps(integers.0) }, self)
        }

        #[inline(always)]
        fn look_up(self, table: &[f32; 16], indices: Words<Self>) -> Self::Vector {
            // SAFETY: the token proves AVX-512.
            Lanes(
                unsafe { _mm512_permutexvar_ps(indices.0, self.load(table).0) },
                self,
            )
        }

        #[inline(always)]
        fn dot_pairs(
            self,
            sums: Words<Self>,
            left: Words<Self>,
            right: Words<Self>,
        ) -> Words<Self> {
            // SAFETY: the token proves AVX-512.
            sums + Lanes(unsafe { _mm512_madd_epi16(left.0, right.0) }, self)
        }
    }
}
