//! Instruction sets, chosen at run time.
//!
//! A kernel is written once, generic over [`Isa`], and entered through [`dispatch!`]. Everything
//! between the macro and a vector operation must be `#[inline(always)]`, closures included:
//! a function that is not inlined is compiled for the baseline CPU. For the same reason a task
//! dispatches for itself, inside the closure that it gives to the thread pool.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod narrow;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::hint::assert_unchecked;

#[cfg(target_arch = "aarch64")]
pub use aarch64::DotProduct;
#[cfg(target_arch = "x86_64")]
pub use avx512::{Avx512, Lanes};
#[cfg(target_arch = "x86_64")]
use fearless_simd::Avx2;
#[cfg(target_arch = "aarch64")]
use fearless_simd::Neon;
use fearless_simd::{Fallback, Simd, f32x4};
pub use narrow::{Narrow, Words};
pub use vector::{MANTISSA_BITS, Mask, ROUNDER, Vector};
#[cfg(all(test, target_arch = "x86_64"))]
pub use x86::Wide;
#[cfg(target_arch = "x86_64")]
pub use x86::{Bf16Dot, Vnni};

/// The most lanes that any [`Isa`] has.
pub const MAX_LANES: usize = 16;

/// Proof that this CPU has an instruction set, with the vector that kernels use on it.
pub trait Isa: Copy + Send + Sync + 'static {
    type Vector: Vector;
    /// Floats in a vector.
    const LANES: usize = Self::Vector::LANES;
    /// Vector registers, which bound the size of a tile.
    const REGISTERS: usize;

    /// The instruction set for long chains of dependent operations, such as polynomials.
    type Paired: Isa;

    /// What makes a vector.
    fn token(self) -> <Self::Vector as Vector>::Token;

    /// What makes the vectors of `fearless_simd`, for work that is narrower than a register.
    fn base(self) -> impl Simd;

    /// Vectors of two registers each, where that keeps more units busy; else the same.
    fn paired(self) -> Self::Paired;

    /// Runs `body` in a function of its own that is compiled for this instruction set.
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.base().vectorize(body)
    }

    /// `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        Vector::splat(self.token(), value)
    }

    /// The first [`Self::LANES`] values of `from`.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Vector {
        Vector::load(self.token(), from)
    }

    /// Writes the first [`Self::LANES`] values of `to`.
    #[inline(always)]
    fn store(self, vector: Self::Vector, to: &mut [f32]) {
        vector.store(to);
    }

    /// As many values of `from` as fit, then `padding`.
    #[inline(always)]
    fn load_padded(self, from: &[f32], padding: f32) -> Self::Vector {
        if from.len() >= Self::LANES {
            return self.load(from);
        }
        self.splat(padding).with_first(from)
    }

    /// Writes as many lanes as fit in `to`.
    #[inline(always)]
    fn store_clipped(self, vector: Self::Vector, to: &mut [f32]) {
        if to.len() >= Self::LANES {
            return self.store(vector, to);
        }
        vector.store_first(to);
    }

    /// Loads a vector with no bounds check.
    ///
    /// # Safety
    /// `from` must be valid for reading [`Self::LANES`] floats.
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise.
        self.load(unsafe {
            // Or else a pointer from wrapping arithmetic is tested at every load.
            assert_unchecked(!from.is_null());
            std::slice::from_raw_parts(from, Self::LANES)
        })
    }

    /// Stores a vector with no bounds check.
    ///
    /// # Safety
    /// `to` must be valid for writing [`Self::LANES`] floats.
    #[inline(always)]
    unsafe fn write(self, vector: Self::Vector, to: *mut f32) {
        // SAFETY: the caller's promise.
        self.store(vector, unsafe {
            assert_unchecked(!to.is_null());
            std::slice::from_raw_parts_mut(to, Self::LANES)
        });
    }

    /// Replaces each vector of `values` by `function` of it. Spare lanes hold zero.
    #[inline(always)]
    fn update(self, values: &mut [f32], function: impl Fn(Self::Vector) -> Self::Vector) {
        let mut vectors = values.chunks_exact_mut(Self::LANES);
        for vector in &mut vectors {
            self.store(function(self.load(vector)), vector);
        }
        let rest = vectors.into_remainder();
        if !rest.is_empty() {
            self.store_clipped(function(self.load_padded(rest, 0.0)), rest);
        }
    }
}

/// Implements [`Isa`]. With `features`, its functions are compiled for those and for AVX2's.
macro_rules! impl_isa {
    (
        $isa:ty, $vector:ty, registers: $registers:literal,
        $this:ident => token: $token:expr, base: $base:expr, paired: $paired:ty = $pair:expr
        $(, features: $features:literal)?
    ) => {
        impl Isa for $isa {
            type Vector = $vector;
            type Paired = $paired;
            const REGISTERS: usize = $registers;

            #[inline(always)]
            fn token($this) -> <$vector as Vector>::Token {
                $token
            }

            #[inline(always)]
            fn base($this) -> impl Simd {
                $base
            }

            #[inline(always)]
            fn paired($this) -> $paired {
                $pair
            }

            $(#[inline(always)]
            fn enter<R>(self, body: impl FnOnce() -> R) -> R {
                #[inline]
                #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave")]
                #[target_feature(enable = $features)]
                fn compiled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: only the detection of these features makes a `Self`.
                unsafe { compiled(body) }
            })?
        }
    };
}
#[cfg(target_arch = "x86_64")]
use impl_isa;

impl_isa!(Fallback, f32x4<Self>, registers: 16, self => token: self, base: self, paired: Self = self);
#[cfg(target_arch = "aarch64")]
impl_isa!(Neon, f32x4<Self>, registers: 32, self => token: self, base: self, paired: Self = self);

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// Plain Rust, vectorized as far as the compiler manages.
    Portable(Fallback),
    /// 128-bit vectors on 64-bit Arm.
    #[cfg(target_arch = "aarch64")]
    Neon(Neon, Option<DotProduct>),
    /// 256-bit vectors with fused multiply-add.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2, Option<Vnni<Avx2>>),
    /// 512-bit vectors.
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512, Option<Vnni<Avx512>>),
    /// Emulated 512-bit vectors.
    #[cfg(all(test, target_arch = "x86_64"))]
    Wide(Wide),
}

/// Evaluates `$body` with `$isa` bound to the [`Isa`] of a [`Level`], compiled for it.
macro_rules! dispatch {
    ($level:expr, $isa:ident => $body:expr) => {{
        use $crate::kernel::simd::Level;
        match $level {
            Level::Portable($isa) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "aarch64")]
            Level::Neon($isa, _) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2($isa, _) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512($isa, _) => dispatch!(@enter $isa, $body),
            #[cfg(all(test, target_arch = "x86_64"))]
            Level::Wide($isa) => dispatch!(@enter $isa, $body),
        }
    }};
    (@enter $isa:ident, $body:expr) => {
        $crate::kernel::simd::Isa::enter($isa, #[inline(always)] || $body)
    };
}
pub(crate) use dispatch;

impl Level {
    /// Every level that this CPU has, the fastest first.
    pub fn all() -> Vec<Self> {
        let mut levels = Vec::new();
        #[cfg(target_arch = "aarch64")]
        levels.extend(aarch64::levels());
        #[cfg(target_arch = "x86_64")]
        levels.extend(x86::levels());
        levels.push(Self::Portable(Fallback::new()));
        levels
    }

    /// The fastest level that this CPU has.
    pub fn best() -> Self {
        Self::all()[0]
    }

    /// The fastest level that this CPU has, and that is no higher than the one called `cap`.
    /// `None` if that is not among [`Self::CAPS`].
    pub fn best_up_to(cap: &str) -> Option<Self> {
        let rank = |name: &str| {
            Self::CAPS
                .iter()
                .position(|own| own.eq_ignore_ascii_case(name))
        };
        let highest = rank(cap)?;
        let mut levels = Self::all().into_iter();
        levels.find(|level| rank(level.cap()).is_some_and(|rank| rank <= highest))
    }

    /// The names of the levels, from the lowest.
    pub const CAPS: [&str; 6] = [
        "portable",
        "neon",
        "avx2",
        "avx2-vnni",
        "avx512",
        "avx512-vnni",
    ];

    fn cap(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, vnni) => vnni.map_or("avx2", |_| "avx2-vnni"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_, vnni) => vnni.map_or("avx512", |_| "avx512-vnni"),
            #[cfg(all(test, target_arch = "x86_64"))]
            Self::Wide(_) => "avx512",
        }
    }

    /// Floats in a vector.
    pub fn lanes(self) -> usize {
        dispatch!(self, isa => lanes_and_registers(isa).0)
    }

    /// Vector registers.
    pub fn registers(self) -> usize {
        dispatch!(self, isa => lanes_and_registers(isa).1)
    }

    /// The usual name of the instruction set.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable(_) => "portable",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_, dot) => dot.map_or("NEON", |_| "NEON with dot products"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_, vnni) => vnni.map_or("AVX2", |_| "AVX2 with VNNI"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_, vnni) => vnni.map_or("AVX-512", |_| "AVX-512 with VNNI"),
            #[cfg(all(test, target_arch = "x86_64"))]
            Self::Wide(_) => "emulated AVX-512",
        }
    }
}

#[inline(always)]
fn lanes_and_registers<I: Isa>(_: I) -> (usize, usize) {
    (I::LANES, I::REGISTERS)
}

/// Hints that the cache line at `address` will be read soon. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 CPU has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
