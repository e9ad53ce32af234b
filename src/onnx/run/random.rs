//! Draws the results of random ops. They have no meaning, so nothing can merge or fold them.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::lock;
use crate::dim::Dim;
use crate::error::{Result, bail, ensure, error};
use crate::graph::PartialType;
use crate::lang::Foreign;
use crate::onnx::data;
use crate::op::{Type, Value};
use crate::random::Random;
use crate::tensor::{DType, Tensor, collect, element_count};

pub const OPS: [&str; 6] = [
    "onnx.Bernoulli",
    "onnx.Multinomial",
    "onnx.RandomNormal",
    "onnx.RandomNormalLike",
    "onnx.RandomUniform",
    "onnx.RandomUniformLike",
];

/// The type that a random op gives, from the type of its operand, if it has one.
pub fn result_type(foreign: &Foreign, operand: Option<&Type>) -> Option<PartialType> {
    Some((&checked_type(foreign, operand).ok()?).into())
}

fn checked_type(foreign: &Foreign, operand: Option<&Type>) -> Result<Type> {
    let size = |value: &Value| value.as_dim()?.as_size().map(Dim::from);
    let usual = match (&*foreign.name, operand) {
        ("onnx.RandomNormal" | "onnx.RandomUniform", _) => {
            let sizes = foreign.attribute("shape").and_then(Value::as_list);
            let shape = sizes.and_then(|sizes| sizes.iter().map(size).collect());
            let shape = shape.ok_or_else(|| error!(Model, "it has no valid `shape`"))?;
            Type::new(DType::F32, shape)
        }
        ("onnx.Multinomial", Some(logits)) => {
            ensure!(logits.rank() == 2, Model, "{logits} is not a matrix");
            let samples = foreign
                .attribute("sample_size")
                .map_or(Some(1.into()), size);
            let samples = samples.ok_or_else(|| error!(Model, "it has no valid `sample_size`"))?;
            Type::new(DType::I32, vec![logits.shape[0].clone(), samples])
        }
        (_, Some(like)) => like.clone(),
        (_, None) => bail!(Model, "its input is missing"),
    };
    let Some(code) = foreign.attribute("dtype").and_then(Value::as_int) else {
        return Ok(usual);
    };
    match data::dtype(code) {
        Some(dtype) => Ok(Type::new(dtype, usual.shape)),
        None => bail!(Unsupported, "{} is not supported", data::type_name(code)),
    }
}

/// A generator for each node, which goes on from one trip, and from one run, to the next.
#[derive(Default)]
pub struct Streams(Mutex<FxHashMap<Arc<Foreign>, Random>>);

impl Streams {
    pub fn draw(&self, foreign: &Arc<Foreign>, operands: &[Option<Tensor>]) -> Result<Tensor> {
        let number = |name: &str| foreign.attribute(name).and_then(Value::as_float);
        let operand = operands.first().and_then(Option::as_ref);
        let ty = checked_type(foreign, operand.map(Type::of).as_ref())?;
        let shape = ty.static_shape().expect("the sizes of a tensor are fixed");
        let count = element_count(&shape)?;

        let mut streams = lock(&self.0);
        let seed = || number("seed").map_or_else(|| RandomState::new().hash_one(()), f64::to_bits);
        let random = streams
            .entry(foreign.clone())
            .or_insert_with(|| Random::new(seed()));
        let values: Vec<f64> = match (&*foreign.name, operand) {
            ("onnx.Bernoulli", Some(chances)) => {
                let chances = chances.widen::<f64>()?.into_iter();
                chances
                    .map(|chance| (random.unit() < chance).into())
                    .collect()
            }
            ("onnx.Multinomial", Some(logits)) => classes(logits, shape[1], random)?,
            ("onnx.RandomNormal" | "onnx.RandomNormalLike", _) => {
                let mean = number("mean").unwrap_or(0.0);
                let scale = number("scale").unwrap_or(1.0);
                collect(count, (0..count).map(|_| mean + scale * normal(random)))?
            }
            _ => {
                let low = number("low").unwrap_or(0.0);
                let range = number("high").unwrap_or(1.0) - low;
                collect(count, (0..count).map(|_| low + range * random.unit()))?
            }
        };
        Tensor::narrow(ty.dtype, &shape, &values)
    }
}

/// The Box-Muller transform.
fn normal(random: &mut Random) -> f64 {
    (-2.0 * (1.0 - random.unit()).ln()).sqrt() * (std::f64::consts::TAU * random.unit()).cos()
}

/// For each row of unnormalized log-probabilities, `samples` numbers of its columns.
fn classes(logits: &Tensor, samples: usize, random: &mut Random) -> Result<Vec<f64>> {
    let columns = logits.shape()[1];
    ensure!(columns > 0, Run, "there is no class to draw");
    let count = logits.shape()[0] * samples;
    let mut drawn = collect(count, std::iter::repeat_n(0.0, count))?;
    let rows = logits.widen::<f64>()?;
    for (row, drawn) in rows.chunks(columns).zip(drawn.chunks_mut(samples.max(1))) {
        let largest = row.iter().copied().fold(f64::MIN, f64::max);
        let mut total = 0.0;
        let mut bounds = Vec::with_capacity(columns);
        for logit in row {
            total += (logit - largest).exp();
            bounds.push(total);
        }
        for class in drawn {
            let point = total * random.unit();
            *class = bounds
                .partition_point(|&bound| bound <= point)
                .min(columns - 1) as f64;
        }
    }
    Ok(drawn)
}
