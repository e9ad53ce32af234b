//! Instruction sets, chosen at run time.
//!
//! A kernel is written once, generic over [`Isa`], and entered through [`dispatch!`]. Everything
//! between the macro and a vector operation must be `#[inline(always)]`, closures included:
//! a function that is not inlined is compiled for the baseline CPU. For the same reason a task
//! dispatches for itself, inside the closure that it gives to the thread pool.

#[cfg(target_arch = "aarch64")]
use fearless_simd::Neon;
use fearless_simd::prelude::*;
#[cfg(target_arch = "x86_64")]
use fearless_simd::{Avx2, Avx512, f32x8, f32x16};
use fearless_simd::{Fallback, f32x4};

/// The most lanes that any [`Isa`] has.
pub const MAX_LANES: usize = 16;

/// Proof that this CPU has an instruction set, with the vector that kernels use on it.
pub trait Isa: Copy + Send + Sync + 'static {
    /// The token that only detection can create.
    type Token: Simd;
    /// A vector of [`Self::LANES`] floats.
    type Vector: SimdFloat<Self::Token, Element = f32>;
    /// Floats in a vector.
    const LANES: usize = <Self::Vector as SimdBase<Self::Token>>::LEN;
    /// Vector registers, which bound the size of a tile.
    const REGISTERS: usize;

    /// The instruction set for long chains of dependent operations, such as polynomials.
    type Paired: Isa;

    /// The token.
    fn token(self) -> Self::Token;

    /// Vectors of two registers each, where that keeps more units busy; else the same.
    fn paired(self) -> Self::Paired;

    /// Runs `body` in a function of its own that is compiled for this instruction set.
    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.token().vectorize(body)
    }

    /// `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> Self::Vector {
        Self::Vector::splat(self.token(), value)
    }

    /// The first [`Self::LANES`] values of `from`.
    #[inline(always)]
    fn load(self, from: &[f32]) -> Self::Vector {
        Self::Vector::from_slice(self.token(), &from[..Self::LANES])
    }

    /// Writes the first [`Self::LANES`] values of `to`.
    #[inline(always)]
    fn store(self, vector: Self::Vector, to: &mut [f32]) {
        vector.store_slice(&mut to[..Self::LANES]);
    }

    /// As many values of `from` as fit, then `padding`.
    #[inline(always)]
    fn load_padded(self, from: &[f32], padding: f32) -> Self::Vector {
        if from.len() >= Self::LANES {
            return self.load(from);
        }
        let mut lanes = [padding; MAX_LANES];
        lanes[..from.len()].copy_from_slice(from);
        self.load(&lanes)
    }

    /// Writes as many lanes as fit in `to`.
    #[inline(always)]
    fn store_clipped(self, vector: Self::Vector, to: &mut [f32]) {
        if to.len() >= Self::LANES {
            return self.store(vector, to);
        }
        let mut lanes = [0.0; MAX_LANES];
        self.store(vector, &mut lanes);
        to.copy_from_slice(&lanes[..to.len()]);
    }

    /// Loads a vector with no bounds check.
    ///
    /// # Safety
    /// `from` must be valid for reading [`Self::LANES`] floats.
    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> Self::Vector {
        // SAFETY: the caller's promise.
        self.load(unsafe { std::slice::from_raw_parts(from, Self::LANES) })
    }

    /// Stores a vector with no bounds check.
    ///
    /// # Safety
    /// `to` must be valid for writing [`Self::LANES`] floats.
    #[inline(always)]
    unsafe fn write(self, vector: Self::Vector, to: *mut f32) {
        // SAFETY: the caller's promise.
        self.store(vector, unsafe { std::slice::from_raw_parts_mut(to, Self::LANES) });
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

/// AVX-512's vectors on pairs of AVX2 registers. Tests also run AVX-512's tiles on it, so that any
/// recent x86 CPU checks them.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug)]
pub struct Wide(Avx2);

macro_rules! impl_isa {
    ($isa:ty, $this:ident: $token:ty = $get:expr, $vector:ident * $registers:literal, $paired:ty = $pair:expr) => {
        impl Isa for $isa {
            type Token = $token;
            type Vector = $vector<$token>;
            type Paired = $paired;
            const REGISTERS: usize = $registers;

            #[inline(always)]
            fn token($this) -> $token {
                $get
            }

            #[inline(always)]
            fn paired($this) -> $paired {
                $pair
            }
        }
    };
}

impl_isa!(Fallback, self: Self = self, f32x4 * 16, Self = self);
#[cfg(target_arch = "aarch64")]
impl_isa!(Neon, self: Self = self, f32x4 * 32, Self = self);
#[cfg(target_arch = "x86_64")]
impl_isa!(Avx2, self: Self = self, f32x8 * 16, Wide = Wide(self));
#[cfg(target_arch = "x86_64")]
impl_isa!(Avx512, self: Self = self, f32x16 * 32, Self = self);
#[cfg(target_arch = "x86_64")]
impl_isa!(Wide, self: Avx2 = self.0, f32x16 * 32, Self = self);

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    /// Plain Rust, vectorized as far as the compiler manages.
    Portable(Fallback),
    /// 128-bit vectors on 64-bit Arm.
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    /// 256-bit vectors with fused multiply-add.
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    /// 512-bit vectors, as on Ice Lake, Zen 4 and later.
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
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
            Level::Neon($isa) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2($isa) => dispatch!(@enter $isa, $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512($isa) => dispatch!(@enter $isa, $body),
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
        let detected = fearless_simd::Level::new();
        let levels = [
            #[cfg(target_arch = "aarch64")]
            detected.as_neon().map(Self::Neon),
            #[cfg(target_arch = "x86_64")]
            detect_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            detected.as_avx2().map(Self::Avx2),
            #[cfg(all(test, target_arch = "x86_64"))]
            detected.as_avx2().map(|token| Self::Wide(Wide(token))),
            Some(Self::Portable(Fallback::new())),
        ];
        levels.into_iter().flatten().collect()
    }

    /// The fastest level that this CPU has.
    pub fn best() -> Self {
        Self::all()[0]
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
            Self::Neon(_) => "NEON",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
            #[cfg(all(test, target_arch = "x86_64"))]
            Self::Wide(_) => "emulated AVX-512",
        }
    }
}

/// The token for AVX-512 as on Ice Lake. The detection of `fearless_simd` also wants `xsaves`, which
/// some hypervisors hide; missing it would halve our speed.
#[cfg(target_arch = "x86_64")]
fn detect_avx512() -> Option<Avx512> {
    macro_rules! has {
        ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }
    let supported = fearless_simd::Level::new().as_avx2().is_some()
        && has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl" "avx512vnni" "avx512ifma")
        && has!("avx512vbmi" "avx512vbmi2" "avx512bitalg" "avx512vpopcntdq" "gfni" "vaes" "vpclmulqdq")
        && has!("adx" "aes" "pclmulqdq" "rdrand" "rdseed" "sha");
    // SAFETY: that is all that the token lists, but for the forms of `xsave`. Those save a task's
    // registers for an operating system, and no compiler emits them unasked.
    supported.then(|| unsafe { Avx512::assume_supported() })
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
