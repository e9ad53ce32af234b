//! Chains of elementwise operations on floats, run as a short program over chunks that stay in the
//! first-level cache. A truth value is 1 or 0.

use smallvec::SmallVec;

use super::layout::merge_axes;
use super::simd::{Isa, Mask, Vector, dispatch};
use super::{Activation, Cpu, Layout, math, with_scratch};

/// Floats in a chunk: a dozen chunks fit the first-level cache.
const CHUNK: usize = 512;

/// The shortest rows worth a chunk of their own, which lets broadcast rows be read in place.
const MIN_ROW: usize = 128;

/// A function of one float.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Neg,
    Abs,
    Sqrt,
    Exp,
    Log,
    Erf,
    Sin,
    Cos,
    Floor,
    Ceil,
    Round,
    IsNan,
    Activation(Activation),
}

/// A function of two floats. `Max` and `Min` pass NaN on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    Equal,
    Unequal,
    Less,
    LessEqual,
    /// The first, but times the second below 0.
    Leaky,
}

/// One step of a program. Values are numbered: the inputs first, then the result of each step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instruction {
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    /// The second value where the first is true, else the third.
    Select(usize, usize, usize),
}

/// The elements of an input.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Floats(&'a [f32]),
    /// Bytes that are 0 or 1.
    Flags(&'a [u8]),
}

/// Fills `out` with the last value of `program`. Each input has a source and a layout, all of
/// the output's shape.
pub fn map(
    cpu: &Cpu,
    program: &[Instruction],
    sources: &[Source],
    layouts: &mut [Layout],
    out: &mut [f32],
) {
    assert!(sources.len() == layouts.len() && layouts[0].count() == out.len());
    if out.is_empty() {
        return;
    }
    merge_axes(layouts);
    let layouts = &*layouts;
    let size = CHUNK.min(out.len());
    let width = layouts[0].shape[layouts[0].rank() - 1];
    let grain = cpu.grain(out.len(), program.len()).next_multiple_of(16);
    cpu.chunks(out, grain, |start, out| {
        let staged = size + MIN_ROW;
        let len = sources.len() * staged + program.len() * size;
        with_scratch(len, |scratch| {
            let (staging, results) = scratch.split_at_mut(sources.len() * staged);
            let mut done = 0;
            while done < out.len() {
                let first = start + done;
                let mut len = size.min(out.len() - done);
                // A chunk that ends with its row lets `fetch` read a broadcast row in place.
                if width >= MIN_ROW {
                    len = len.min(width - first % width);
                }
                let mut values = SmallVec::new();
                for (at, staging) in staging.chunks_mut(staged).enumerate() {
                    values.push(fetch(sources[at], &layouts[at], (first, len), staging, done == 0));
                }
                let chunk = &mut out[done..done + len];
                dispatch!(cpu.level(), isa => run(isa, program, values, results.chunks_mut(size), chunk));
                done += len;
            }
        });
    });
}

/// `len` elements of an input from `start` on: where they lie if they are adjacent, else in `staging`,
/// which has room for a short row more. It is `fresh` unless it holds what the last call left there.
fn fetch<'a>(
    source: Source<'a>,
    layout: &Layout,
    (start, len): (usize, usize),
    staging: &'a mut [f32],
    fresh: bool,
) -> &'a [f32] {
    let last = layout.rank() - 1;
    let width = layout.shape[last];
    let step = layout.strides[last];
    let mut row = start / width;
    let mut column = start % width;
    // One repeated value, or one short row, is staged once for all chunks.
    let rows_are_alike = layout.strides[..last].iter().all(|&stride| stride == 0);
    if rows_are_alike && step == 0 {
        if fresh {
            stage(source, layout.offset, 0, staging);
        }
        return &staging[..len];
    }
    if rows_are_alike && last > 0 && width < MIN_ROW {
        if fresh {
            for run in staging.chunks_mut(width) {
                stage(source, layout.offset, step, run);
            }
        }
        return &staging[column..][..len];
    }
    if let Source::Floats(values) = source
        && (step == 1 && column + len <= width || layout.is_dense())
    {
        return &values[layout.position(last, row) + column..][..len];
    }
    let mut done = 0;
    while done < len {
        let run = (width - column).min(len - done);
        let position = layout.position(last, row) + column * step;
        stage(source, position, step, &mut staging[done..done + run]);
        done += run;
        row += 1;
        column = 0;
    }
    &staging[..len]
}

/// Fills `to` with the elements of `source` that lie `step` apart from `start` on.
fn stage(source: Source, start: usize, step: usize, to: &mut [f32]) {
    match (source, step) {
        (Source::Floats(values), 0) => to.fill(values[start]),
        (Source::Floats(values), 1) => to.copy_from_slice(&values[start..][..to.len()]),
        (Source::Floats(values), _) => {
            for (to, from) in to.iter_mut().zip(values[start..].iter().step_by(step)) {
                *to = *from;
            }
        }
        (Source::Flags(flags), 0) => to.fill(flags[start].into()),
        (Source::Flags(flags), 1) => {
            for (to, &flag) in to.iter_mut().zip(&flags[start..]) {
                *to = flag.into();
            }
        }
        (Source::Flags(flags), _) => {
            for (index, to) in to.iter_mut().enumerate() {
                *to = flags[start + index * step].into();
            }
        }
    }
}

/// Runs `program` on one chunk of `values`. Its last step writes to `out`, and the others to `results`.
#[inline(always)]
fn run<'a, I: Isa>(
    isa: I,
    program: &[Instruction],
    mut values: SmallVec<[&'a [f32]; 24]>,
    results: impl Iterator<Item = &'a mut [f32]>,
    out: &'a mut [f32],
) {
    let len = out.len();
    let targets = results
        .take(program.len() - 1)
        .map(|result| &mut result[..len])
        .chain([out]);
    for (&instruction, to) in program.iter().zip(targets) {
        match instruction {
            Instruction::Unary(function, x) => function.apply(isa, values[x], to),
            Instruction::Binary(function, a, b) => function.apply(isa, [values[a], values[b]], to),
            Instruction::Select(condition, a, b) => {
                let operands = [values[condition], values[a], values[b]];
                zip(
                    isa,
                    operands,
                    to,
                    #[inline(always)]
                    |[condition, a, b]| condition.simd_eq(0.0).select(b, a),
                );
            }
        }
        values.push(to);
    }
}

/// Sets each vector of `to` to `function` of the vectors of `from` at the same place.
#[inline(always)]
fn zip<I: Isa, const N: usize>(
    isa: I,
    from: [&[f32]; N],
    to: &mut [f32],
    function: impl Fn([I::Vector; N]) -> I::Vector,
) {
    assert!(from.iter().all(|from| from.len() == to.len()));
    let whole = to.len() / I::LANES * I::LANES;
    isa.enter(
        #[inline(always)]
        move || {
            let mut operands = [isa.splat(0.0); N];
            for start in (0..whole).step_by(I::LANES) {
                for (operand, from) in operands.iter_mut().zip(from) {
                    // SAFETY: a whole vector from `start` lies within each slice.
                    *operand = unsafe { isa.read(from.as_ptr().add(start)) };
                }
                // SAFETY: as above.
                unsafe { isa.write(function(operands), to.as_mut_ptr().add(start)) };
            }
            if whole < to.len() {
                for (operand, from) in operands.iter_mut().zip(from) {
                    *operand = isa.load_padded(&from[whole..], 1.0);
                }
                isa.store_clipped(function(operands), &mut to[whole..]);
            }
        },
    );
}

impl Unary {
    #[inline(always)]
    fn apply<I: Isa>(self, isa: I, from: &[f32], to: &mut [f32]) {
        macro_rules! each {
            ($x:ident => $result:expr) => {
                zip(
                    isa,
                    [from],
                    to,
                    #[inline(always)]
                    |[$x]| $result,
                )
            };
        }
        match self {
            Self::Neg => each!(x => -x),
            Self::Abs => each!(x => x.abs()),
            Self::Sqrt => each!(x => x.sqrt()),
            Self::Exp => each!(x => math::exp(isa, x)),
            Self::Log => each!(x => math::log(isa, x)),
            Self::Erf => each!(x => math::erf(isa, x)),
            Self::Sin => {
                each!(x => math::sin(isa, x));
                mend_large_angles(from, to, libm::sin);
            }
            Self::Cos => {
                each!(x => math::cos(isa, x));
                mend_large_angles(from, to, libm::cos);
            }
            Self::Floor => each!(x => x.floor()),
            Self::Ceil => each!(x => x.ceil()),
            Self::Round => each!(x => x.round_ties_even()),
            Self::IsNan => each!(x => x.is_nan().select(isa.splat(1.0), isa.splat(0.0))),
            Self::Activation(activation) => {
                to.copy_from_slice(from);
                activation.apply(isa, &mut super::MatrixMut::new(to, 1, from.len()));
            }
        }
    }
}

/// Computes those of `to` again, by `function`, whose angles are too large for a vector's.
#[inline(always)]
fn mend_large_angles(from: &[f32], to: &mut [f32], function: fn(f64) -> f64) {
    let is_large = |angle: f32| angle.abs() > math::MAX_ANGLE;
    // With no early exit, the search vectorizes.
    if from
        .iter()
        .fold(false, |found, &angle| found | is_large(angle))
    {
        for (to, &angle) in to.iter_mut().zip(from) {
            if is_large(angle) {
                *to = function(angle.into()) as f32;
            }
        }
    }
}

impl Binary {
    #[inline(always)]
    fn apply<I: Isa>(self, isa: I, from: [&[f32]; 2], to: &mut [f32]) {
        macro_rules! each {
            ($a:ident, $b:ident => $result:expr) => {
                zip(
                    isa,
                    from,
                    to,
                    #[inline(always)]
                    |[$a, $b]| $result,
                )
            };
        }
        match self {
            Self::Add => each!(a, b => a + b),
            Self::Sub => each!(a, b => a - b),
            Self::Mul => each!(a, b => a * b),
            Self::Div => each!(a, b => a / b),
            Self::Max => each!(a, b => math::max(isa, a, b)),
            Self::Min => each!(a, b => math::min(isa, a, b)),
            Self::Leaky => each!(a, b => math::leaky(isa, a, b)),
            Self::Equal => each!(a, b => a.simd_eq(b).select(isa.splat(1.0), isa.splat(0.0))),
            Self::Unequal => each!(a, b => a.simd_eq(b).select(isa.splat(0.0), isa.splat(1.0))),
            Self::Less => each!(a, b => a.simd_lt(b).select(isa.splat(1.0), isa.splat(0.0))),
            Self::LessEqual => each!(a, b => a.simd_le(b).select(isa.splat(1.0), isa.splat(0.0))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::testing::{assert_close, cpus, noise};

    const EXTREMES: [f32; 12] = [
        0.0,
        -0.0,
        1e-42,
        1.0,
        -1.0,
        88.7,
        89.0,
        -200.0,
        f32::MAX,
        f32::INFINITY,
        f32::NEG_INFINITY,
        f32::NAN,
    ];

    #[test]
    fn unary_functions_match_the_scalar_ones() {
        type Scalar = fn(f64) -> f64;
        let cases: [(Unary, Scalar); 12] = [
            (Unary::Neg, |x| -x),
            (Unary::Abs, f64::abs),
            (Unary::Sqrt, f64::sqrt),
            (Unary::Exp, f64::exp),
            (Unary::Log, f64::ln),
            (Unary::Erf, libm::erf),
            (Unary::Sin, f64::sin),
            (Unary::Cos, f64::cos),
            (Unary::Floor, f64::floor),
            (Unary::Ceil, f64::ceil),
            (Unary::Round, f64::round_ties_even),
            (Unary::IsNan, |x| x.is_nan().into()),
        ];
        let inputs: Vec<f32> = (-9000..9000)
            .map(|step| (step as f32 / 2000.0).powi(3))
            .chain((1..3000).map(|step| step as f32 * 4.7123))
            .chain(EXTREMES)
            .collect();
        for (function, scalar) in cases {
            for cpu in cpus() {
                let mut out = vec![0.0; inputs.len()];
                let mut layouts = [Layout::dense(&[inputs.len()])];
                map(
                    &cpu,
                    &[Instruction::Unary(function, 0)],
                    &[Source::Floats(&inputs)],
                    &mut layouts,
                    &mut out,
                );
                for (&x, &actual) in inputs.iter().zip(&out) {
                    let expected = scalar(x.into()) as f32;
                    // Four units in the last place, of denormal results too.
                    let near = expected.is_finite()
                        && (actual - expected).abs() <= 4.8e-7 * expected.abs() + 6e-45;
                    let same = actual == expected || actual.is_nan() && expected.is_nan();
                    assert!(
                        near || same,
                        "{function:?}({x}) is {actual}, not {expected}, on {}",
                        cpu.level().name()
                    );
                }
            }
        }
    }

    #[test]
    fn binary_functions_match_the_scalar_ones() {
        type Scalar = fn(f32, f32) -> f32;
        let cases: [(Binary, Scalar); 11] = [
            (Binary::Add, |a, b| a + b),
            (Binary::Sub, |a, b| a - b),
            (Binary::Mul, |a, b| a * b),
            (Binary::Div, |a, b| a / b),
            (Binary::Max, |a, b| {
                if a.is_nan() || b.is_nan() {
                    f32::NAN
                } else {
                    a.max(b)
                }
            }),
            (Binary::Min, |a, b| {
                if a.is_nan() || b.is_nan() {
                    f32::NAN
                } else {
                    a.min(b)
                }
            }),
            (Binary::Leaky, |a, b| if a < 0.0 { a * b } else { a }),
            (Binary::Equal, |a, b| (a == b).into()),
            (Binary::Unequal, |a, b| (a != b).into()),
            (Binary::Less, |a, b| (a < b).into()),
            (Binary::LessEqual, |a, b| (a <= b).into()),
        ];
        for (function, scalar) in cases {
            let expected = EXTREMES.map(|a| EXTREMES.map(|b| scalar(a, b))).concat();
            for cpu in cpus() {
                let mut layouts =
                    [[12, 1], [1, 12]].map(|shape| Layout::dense(&shape).broadcast(&[12, 12]));
                let mut out = [0.0; 144];
                map(
                    &cpu,
                    &[Instruction::Binary(function, 0, 1)],
                    &[Source::Floats(&EXTREMES); 2],
                    &mut layouts,
                    &mut out,
                );
                assert_close(&cpu, &out, &expected, 0.0, function);
            }
        }
    }

    #[test]
    fn a_chain_reads_every_kind_of_layout() {
        let program = [
            Instruction::Binary(Binary::Mul, 0, 1),
            Instruction::Binary(Binary::Add, 5, 2),
            Instruction::Select(4, 6, 3),
        ];
        for (rows, columns) in [(0, 3), (1, 1), (3, 7), (70, 17), (5, 129), (20, 1100)] {
            let values = noise(rows * columns + columns + 1, 1);
            let flags: Vec<u8> = noise(rows, 2).iter().map(|&x| (x > 0.0).into()).collect();
            let shape = [rows, columns];
            let layouts = [
                Layout::dense(&shape),
                Layout::dense(&[columns]).broadcast(&shape),
                Layout::dense(&[columns, rows]).permuted(&[1, 0]),
                Layout::dense(&[]).broadcast(&shape),
                Layout::dense(&[rows, 1]).broadcast(&shape),
            ];
            let element = |index| {
                let [a, b, c, d] =
                    [0, 1, 2, 3].map(|input| values[layouts[input].position(2, index)]);
                if flags[index / columns] == 1 {
                    a * b + c
                } else {
                    d
                }
            };
            let expected: Vec<f32> = (0..rows * columns).map(element).collect();
            let mut sources = [Source::Floats(&values); 5];
            sources[4] = Source::Flags(&flags);
            for cpu in cpus() {
                let mut out = vec![0.0; rows * columns];
                map(&cpu, &program, &sources, &mut layouts.clone(), &mut out);
                assert_close(&cpu, &out, &expected, 0.0, shape);
            }
        }
    }
}
