//! The ops of detectors that work on boxes. A box is two opposite corners, `[a0, b0, a1, b1]`.

use super::Sort::{Bool, Int, Ints, Tensor as Operand, Text};
use super::layout::position;
use super::{Eval, Infer, Primitive, Type};
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor, allocate, collect};

/// The most samples of a box along one axis. Boxes come from data, so any size may arrive.
const MAX_SAMPLES: f64 = 16384.0;

pub static OPS: &[Primitive] = &[
    Primitive::new(
        "suppress-boxes",
        "Non-maximum suppression of `boxes` `[batch, n, 4]` by `scores` `[batch, classes, n]`: `i64` rows of \
         image, class and box. Best first, it keeps up to `most` of a class that score above `floor`, and whose \
         intersection over union with each kept one is at most `overlap`. `count` names the number of rows.",
        &[
            ("boxes", Operand),
            ("scores", Operand),
            ("most", Operand),
            ("overlap", Operand),
            ("floor", Operand),
            ("count", Text),
        ],
        suppress_type,
        suppress,
    ).jumps(),
    Primitive {
        flops: |_, result| 32.0 * result.iter().product::<f64>(),
        ..Primitive::new(
            "pool-boxes",
            "RoI align: `[n, channels, bins...]` from `boxes` `[n, 4]`, in indices of the `images` of `x`. A bin \
             averages `samples` bilinear samples each way, or with 0 one per element; or it takes their `largest` term.",
            &[
                ("x", Operand),
                ("boxes", Operand),
                ("images", Operand),
                ("bins", Ints),
                ("samples", Int),
                ("largest", Bool),
            ],
            pool_type,
            pool,
        ).jumps()
    },
];

fn suppress_type(call: &mut Infer) -> Result<Type> {
    let boxes = call.ty(0)?;
    let scores = call.ty(1)?;
    let problem = || format!("{boxes} and {scores} are not boxes and their scores");
    let fits = [&boxes, &scores]
        .iter()
        .all(|ty| ty.rank() == 3 && ty.dtype.is_float());
    ensure!(fits, Model, "{}", problem());
    call.require_equal(&boxes.shape[0], &scores.shape[0], problem)?;
    call.require_equal(&boxes.shape[1], &scores.shape[2], problem)?;
    call.require_equal(&boxes.shape[2], &4.into(), problem)?;
    for at in 2..5 {
        let limit = call.ty(at)?;
        ensure!(
            limit.rank() == 0,
            Model,
            "`{}` is {limit}, not 0-D",
            call.op.params[at].0
        );
    }
    Ok(Type::new(DType::I64, vec![call.data_size(5)?, 3.into()]))
}

/// In `f32`, as detectors compute it: a ratio that equals the threshold there must not pass it.
fn intersection_over_union(a: &[f32], b: &[f32]) -> f32 {
    let extent = |corners: &[f32], axis: usize| {
        let [first, second] = [corners[axis], corners[axis + 2]];
        first.min(second)..first.max(second)
    };
    let mut shared = 1.0;
    let mut areas = [1.0; 2];
    for axis in 0..2 {
        let [a, b] = [a, b].map(|corners| extent(corners, axis));
        shared *= (a.end.min(b.end) - a.start.max(b.start)).max(0.0);
        areas[0] *= a.end - a.start;
        areas[1] *= b.end - b.start;
    }
    if shared > 0.0 {
        shared / (areas[0] + areas[1] - shared)
    } else {
        0.0
    }
}

fn suppress(call: &Eval) -> Result<Tensor> {
    let boxes = call.array(0).cast(DType::F32)?;
    let scores = call.array(1).widen::<f64>()?;
    let boxes = boxes.values::<f32>();
    let classes = call.array(1).shape()[1];
    let count = call.array(1).shape()[2];
    let most = call.array(2).integers()?[0].max(0) as usize;
    let overlap = call.array(3).widen::<f64>()?[0] as f32;
    let floor = call.array(4).widen::<f64>()?[0];
    let mut rows = Vec::new();
    for (lane, scores) in scores.chunks(count.max(1)).enumerate() {
        let image = lane / classes;
        let class = lane % classes;
        let corners = |index: usize| &boxes[(image * count + index) * 4..][..4];
        let passes = |index: &usize| scores[*index] > floor || floor == f64::NEG_INFINITY;
        let mut candidates: Vec<usize> = (0..count).filter(passes).collect();
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<usize> = Vec::new();
        for index in candidates {
            let hides =
                |&other: &usize| intersection_over_union(corners(index), corners(other)) > overlap;
            if kept.len() < most && !kept.iter().any(hides) {
                kept.push(index);
            }
        }
        rows.extend(
            kept.into_iter()
                .flat_map(|index| [image, class, index].map(|entry| entry as i64)),
        );
    }
    Tensor::new(&[rows.len() / 3, 3], rows)
}

fn pool_type(call: &mut Infer) -> Result<Type> {
    let x = call.ty(0)?;
    let boxes = call.ty(1)?;
    let images = call.ty(2)?;
    let bins = call.shape(3)?;
    let problem = || format!("{boxes} and {images} are not boxes in the images {x}");
    let ranks = [x.rank(), boxes.rank(), images.rank(), bins.len()] == [4, 2, 1, 2];
    ensure!(
        ranks && x.dtype.is_float() && images.dtype.is_integer(),
        Model,
        "{}",
        problem()
    );
    ensure!(call.int(4) >= 0, Model, "the number of samples is negative");
    call.require_equal(&boxes.shape[0], &images.shape[0], problem)?;
    call.require_equal(&boxes.shape[1], &4.into(), problem)?;
    Ok(Type::new(
        x.dtype,
        [boxes.shape[0].clone(), x.shape[1].clone()]
            .into_iter()
            .chain(bins)
            .collect(),
    ))
}

/// For each bin along an axis, the index and the weight of both neighbours of each sample.
fn bin_taps(
    ends: [f64; 2],
    size: usize,
    bins: usize,
    samples: usize,
    round: fn(f64) -> f64,
) -> Result<Vec<Vec<(usize, f64)>>> {
    // The count jumps at whole widths, so it is rounded as the model's own arithmetic would.
    let width = (ends[1] - ends[0]) / bins as f64;
    let samples = if samples > 0 {
        samples as f64
    } else {
        (width as f32).ceil().into()
    };
    ensure!(
        samples * bins as f64 <= MAX_SAMPLES,
        Limit,
        "a box needs over {MAX_SAMPLES} samples on an axis"
    );
    let neighbours = |index: f64| {
        let inside = f64::from((-1.0..=size as f64).contains(&index));
        let index = index.clamp(0.0, (size - 1) as f64);
        let low = index as usize;
        let share = index.fract();
        [
            (low, (1.0 - share) * inside),
            ((low + 1).min(size - 1), share * inside),
        ]
    };
    let bin = |bin: usize| {
        let width = round(width);
        let start = round(ends[0] + round(bin as f64 * width));
        let index =
            |sample: usize| round(start + round(round((sample as f64 + 0.5) * width) / samples));
        (0..samples as usize)
            .flat_map(|sample| neighbours(index(sample)))
            .collect()
    };
    collect(bins, (0..bins).map(bin))
}

fn pool(call: &Eval) -> Result<Tensor> {
    let &[batch, channels, height, width] = call.array(0).shape() else {
        unreachable!("`infer` checked")
    };
    let x = call.array(0).widen::<f64>()?;
    let boxes = call.array(1).widen::<f64>()?;
    if call.count() == 0 {
        return call.result::<f64>(&[]);
    }
    ensure!(height * width > 0, Run, "the images are empty");
    // A sample jumps to 0 past the edge, so its place is rounded as the model's own arithmetic would.
    let round: fn(f64) -> f64 = if call.dtype == DType::F64 {
        |x| x
    } else {
        |x| (x as f32).into()
    };
    let mut result = allocate(call.count())?;
    for (corners, image) in boxes.chunks(4).zip(call.array(2).integers()?) {
        let rows = bin_taps(
            [corners[0], corners[2]],
            height,
            call.shape[2],
            call.size(4),
            round,
        )?;
        let columns = bin_taps(
            [corners[1], corners[3]],
            width,
            call.shape[3],
            call.size(4),
            round,
        )?;
        for plane in x
            .chunks(height * width)
            .skip(position(image, batch)? * channels)
            .take(channels)
        {
            for (rows, columns) in rows
                .iter()
                .flat_map(|rows| columns.iter().map(move |columns| (rows, columns)))
            {
                let terms = rows.iter().flat_map(|&(row, down)| {
                    columns
                        .iter()
                        .map(move |&(column, across)| plane[row * width + column] * down * across)
                });
                result.push(if call.flag(5) {
                    terms.reduce(f64::max).unwrap_or(0.0)
                } else {
                    // Each sample has four terms, one for each neighbour.
                    terms.sum::<f64>() / (rows.len() * columns.len() / 4).max(1) as f64
                });
            }
        }
    }
    call.result(&result)
}
