//! Unscaled Fourier transforms along one axis, batched over the others and shared among threads.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use bytemuck::Pod;
use num_complex::Complex;
use realfft::RealFftPlanner;
use rustc_hash::FxHashSet;
use rustfft::{FftDirection, FftNum, FftPlanner};

use super::cpu::Disjoint;
use super::{Cpu, with_scratch};

/// Lengths whose plans are kept. Past that all are dropped, so that a model fed signals of ever
/// new lengths does not grow without end.
const KEPT_LENGTHS: usize = 64;

/// Lanes gathered at once from a strided axis, to use all of each cache line.
const GATHERED_LANES: usize = 8;

/// The planners of one precision, which remember their plans.
pub struct Plans<T: FftNum> {
    complex: FftPlanner<T>,
    real: RealFftPlanner<T>,
    lengths: FxHashSet<usize>,
}

impl<T: Real> Plans<T> {
    fn new() -> Self {
        Self {
            complex: FftPlanner::new(),
            real: RealFftPlanner::new(),
            lengths: FxHashSet::default(),
        }
    }

    fn get<P: ?Sized>(len: usize, plan: impl FnOnce(&mut Self) -> Arc<P>) -> Arc<P> {
        let mut plans = T::plans().lock().unwrap_or_else(PoisonError::into_inner);
        if plans.lengths.len() >= KEPT_LENGTHS && !plans.lengths.contains(&len) {
            *plans = Self::new();
        }
        plans.lengths.insert(len);
        plan(&mut plans)
    }
}

/// `f32` or `f64`.
pub trait Real: FftNum + Pod {
    /// The plans that the process has made in this precision.
    fn plans() -> &'static Mutex<Plans<Self>>;
}

macro_rules! impl_real {
    ($($float:ty),*) => {$(
        impl Real for $float {
            fn plans() -> &'static Mutex<Plans<Self>> {
                static PLANS: LazyLock<Mutex<Plans<$float>>> = LazyLock::new(|| Mutex::new(Plans::new()));
                &PLANS
            }
        }
    )*};
}
impl_real!(f32, f64);

/// A dense array seen as `[outer, axis, inner]`: each line along the middle is a lane.
#[derive(Clone, Copy, Debug)]
pub struct Lanes {
    /// The product of the sizes before the axis.
    pub outer: usize,
    /// The product of the sizes after it.
    pub inner: usize,
}

/// Complex to complex. The sign of the exponent is negative if `forward`.
pub fn complex<T: Real>(
    cpu: &Cpu,
    input: &[Complex<T>],
    lanes: Lanes,
    forward: bool,
    out: &mut [Complex<T>],
) {
    assert_eq!(input.len(), out.len());
    if out.is_empty() {
        return;
    }
    let len = out.len() / (lanes.outer * lanes.inner);
    let direction = if forward {
        FftDirection::Forward
    } else {
        FftDirection::Inverse
    };
    let plan = Plans::get(len, |plans| plans.complex.plan_fft(len, direction));
    let scratch_len = plan.get_outofplace_scratch_len();
    each_lane(
        cpu,
        input,
        lanes,
        out,
        scratch_len,
        &|lane, out, scratch| {
            plan.process_outofplace_with_scratch(lane, out, scratch);
        },
    );
}

/// Real lanes of length `len`, at least 1, to their first `len / 2 + 1` bins.
pub fn from_real<T: Real>(
    cpu: &Cpu,
    input: &[T],
    lanes: Lanes,
    forward: bool,
    out: &mut [Complex<T>],
) {
    if out.is_empty() {
        return;
    }
    let len = input.len() / (lanes.outer * lanes.inner);
    let plan = Plans::get(len, |plans| plans.real.plan_fft_forward(len));
    each_lane(
        cpu,
        input,
        lanes,
        out,
        plan.get_scratch_len(),
        &|lane, out, scratch| {
            plan.process_with_scratch(lane, out, scratch)
                .expect("lanes have the plan's lengths");
            if !forward {
                conjugate(out);
            }
        },
    );
}

/// Bins to real lanes of length `len`, as if extended by their conjugates. Bins past `len / 2` are
/// ignored, and so are the imaginary parts that such a spectrum cannot have.
pub fn to_real<T: Real>(
    cpu: &Cpu,
    input: &[Complex<T>],
    lanes: Lanes,
    forward: bool,
    out: &mut [T],
) {
    if out.is_empty() {
        return;
    }
    let len = out.len() / (lanes.outer * lanes.inner);
    let plan = Plans::get(len, |plans| plans.real.plan_fft_inverse(len));
    each_lane(
        cpu,
        input,
        lanes,
        out,
        plan.get_scratch_len(),
        &|lane, out, scratch| {
            let bins = &mut lane[..=len / 2];
            bins[0].im = T::zero();
            if len.is_multiple_of(2) {
                bins[len / 2].im = T::zero();
            }
            if forward {
                conjugate(bins);
            }
            plan.process_with_scratch(bins, out, scratch)
                .expect("lanes have the plan's lengths and symmetry");
        },
    );
}

fn conjugate<T: Real>(bins: &mut [Complex<T>]) {
    for bin in bins.iter_mut() {
        bin.im = -bin.im;
    }
}

/// Takes a copy of a lane, which it may spoil, the lane to write, and scratch memory.
type Transform<'a, T, In, Out> = dyn Fn(&mut [In], &mut [Out], &mut [Complex<T>]) + Sync + 'a;

/// Applies `transform` to every lane, in parallel. Lanes whose elements are not adjacent are gathered in
/// bundles of neighbours, and their results scattered.
fn each_lane<T: Real, In: Pod + Sync, Out: Pod + Send>(
    cpu: &Cpu,
    input: &[In],
    Lanes { outer, inner }: Lanes,
    out: &mut [Out],
    scratch_len: usize,
    transform: &Transform<T, In, Out>,
) {
    let in_len = input.len() / (outer * inner);
    let out_len = out.len() / (outer * inner);
    let bundle = inner.min(GATHERED_LANES);
    let across = inner.div_ceil(GATHERED_LANES);
    let grain = cpu.grain(outer * across, bundle * in_len * 4);
    let out = Disjoint::new(out);
    let run = |task: usize, copies: &mut [In], results: &mut [Out], scratch: &mut [Complex<T>]| {
        for item in task * grain..(outer * across).min((task + 1) * grain) {
            let slab = item / across;
            let first = item % across * bundle;
            let input = &input[slab * in_len * inner..][..in_len * inner];
            if inner == 1 {
                copies.copy_from_slice(input);
                // SAFETY: each lane belongs to one item, and each item to one task.
                let result = unsafe { out.slice(slab * out_len..(slab + 1) * out_len) };
                transform(copies, result, scratch);
                continue;
            }
            let count = bundle.min(inner - first);
            for (step, row) in input.chunks_exact(inner).enumerate() {
                for (lane, &value) in row[first..][..count].iter().enumerate() {
                    copies[lane * in_len + step] = value;
                }
            }
            for (copy, result) in copies
                .chunks_exact_mut(in_len)
                .zip(results.chunks_exact_mut(out_len))
                .take(count)
            {
                transform(copy, result, scratch);
            }
            for step in 0..out_len {
                let at = (slab * out_len + step) * inner + first;
                // SAFETY: as above.
                for (lane, value) in unsafe { out.slice(at..at + count) }.iter_mut().enumerate() {
                    *value = results[lane * out_len + step];
                }
            }
        }
    };
    cpu.run((outer * across).div_ceil(grain), &|task| {
        with_scratch(bundle * in_len, |copies| {
            with_scratch(if inner == 1 { 0 } else { bundle * out_len }, |results| {
                with_scratch(scratch_len, |scratch| run(task, copies, results, scratch));
            });
        });
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::Level;
    use crate::kernel::testing::noise;

    type Number = Complex<f64>;

    /// The first `bins` of the transform of the `len` values that `value` gives for each lane.
    fn by_definition(
        lanes: Lanes,
        len: usize,
        bins: usize,
        forward: bool,
        value: impl Fn(usize, usize, usize) -> Number,
    ) -> Vec<Number> {
        let turn = std::f64::consts::TAU / len as f64 * if forward { -1.0 } else { 1.0 };
        let bin = |at: usize| {
            let slab = at / lanes.inner / bins;
            let bin = at / lanes.inner % bins;
            let lane = at % lanes.inner;
            (0..len)
                .map(|step| value(slab, step, lane) * Number::cis(turn * (step * bin) as f64))
                .sum()
        };
        (0..lanes.outer * bins * lanes.inner).map(bin).collect()
    }

    fn check<T: Real + From<f32> + Into<f64>>(tolerance: f64) {
        let cpu = Cpu::new(Level::best(), 3);
        let widen = |value: Complex<T>| Number::new(value.re.into(), value.im.into());
        for (outer, len, inner) in [
            (1, 1, 1),
            (0, 4, 2),
            (2, 2, 3),
            (3, 7, 11),
            (90, 50, 1),
            (2, 101, 19),
        ] {
            let lanes = Lanes { outer, inner };
            let bins = len / 2 + 1;
            let floats: Vec<T> = noise(2 * outer * len * inner, 1)
                .into_iter()
                .map(T::from)
                .collect();
            let numbers: &[Complex<T>] = bytemuck::cast_slice(&floats);
            let reals = &floats[..numbers.len()];
            let at = |slab: usize, step: usize, lane: usize| (slab * len + step) * inner + lane;
            for forward in [true, false] {
                let compare = |kind: &str, actual: &[Complex<T>], expected: Vec<Number>| {
                    assert_eq!(actual.len(), expected.len());
                    let near = |(&actual, expected)| {
                        (widen(actual) - expected as Number).norm() < tolerance
                    };
                    assert!(
                        actual.iter().zip(expected).all(near),
                        "{kind} {len} {lanes:?} {forward}"
                    );
                };
                let mut out = numbers.to_vec();
                complex(&cpu, numbers, lanes, forward, &mut out);
                compare(
                    "complex",
                    &out,
                    by_definition(lanes, len, len, forward, |slab, step, lane| {
                        widen(numbers[at(slab, step, lane)])
                    }),
                );

                out.truncate(outer * bins * inner);
                from_real(&cpu, reals, lanes, forward, &mut out);
                compare(
                    "from real",
                    &out,
                    by_definition(lanes, len, bins, forward, |slab, step, lane| {
                        Number::from(reals[at(slab, step, lane)].into())
                    }),
                );

                let mut out = reals.to_vec();
                to_real(&cpu, numbers, lanes, forward, &mut out);
                let extended = by_definition(lanes, len, len, forward, |slab, step, lane| {
                    if step < bins {
                        widen(numbers[at(slab, step, lane)])
                    } else {
                        widen(numbers[at(slab, len - step, lane)]).conj()
                    }
                });
                let out: Vec<_> = out.into_iter().map(Complex::from).collect();
                compare(
                    "to real",
                    &out,
                    extended.iter().map(|value| value.re.into()).collect(),
                );
            }
        }
    }

    #[test]
    fn transforms_match_their_definition() {
        // Bins reach about 20, and each passes through a few dozen roundings.
        check::<f32>(2e-5);
        check::<f64>(1e-11);
    }
}
