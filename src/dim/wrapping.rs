//! Dims are integers without bound, and the elements of tensors wrap. This is where the two meet.

use super::{Dim, Facts, Term};

/// How many values 32 bits hold.
const MODULUS: i64 = 1 << 32;

/// The largest coefficient, and the highest power of one size, of what counts as a size of its own.
const MAX_COEFFICIENT: u64 = 1 << 24;
const MAX_POWER: usize = 2;

impl Dim {
    /// What an `i32` holds in place of this value.
    pub(crate) fn wrapped_to_i32(&self) -> Dim {
        let whole = self.unwrapped();
        let turns = (&whole + MODULUS / 2).floor_div(&MODULUS.into());
        whole - turns * MODULUS
    }

    /// The value that [`wrapped_to_i32`](Self::wrapped_to_i32) was given. The two agree in their low
    /// 32 bits.
    pub(crate) fn unwrapped(&self) -> Dim {
        let is_turns = |term: &Term| !term.atoms.is_empty() && term.coefficient % MODULUS == 0;
        Dim::collect(self.all_terms().filter(|term| !is_turns(term)))
    }
}

impl Facts {
    /// Whether `dim` is proved to lie from `least` to `most`.
    pub(crate) fn is_within(&self, dim: &Dim, least: i64, most: i64) -> bool {
        let (low, high) = self.bounds(dim);
        let is_above = low.is_some_and(|low| least <= low);
        let is_below = high.is_some_and(|high| high <= most);
        // Bounds know nothing of a limit on a product, which a proof does.
        is_above && (is_below || (most < i64::MAX && self.proves(dim.at_most(&most.into()))))
    }

    /// Whether an `i64` holds `dim`. A product of sizes has no bound that fits, but counts elements
    /// that memory holds; one that does overflow is an error when it is evaluated. A large factor or
    /// a high power is the mark of a hash, which wraps on purpose.
    pub(crate) fn fits_i64(&self, dim: &Dim) -> bool {
        let is_size = |term: Term| {
            let mut powers = term.atoms.chunk_by(|a, b| a == b);
            term.coefficient.unsigned_abs() <= MAX_COEFFICIENT
                && powers.all(|power| power.len() <= MAX_POWER)
        };
        let is_wrapped = || *dim == dim.wrapped_to_i32();
        dim.all_terms().all(is_size) || self.is_within(dim, i64::MIN, i64::MAX) || is_wrapped()
    }
}
