//! Draws the results of random ops. They have no meaning, so nothing can merge or fold them.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::error::{Result, bail, error};
use crate::lang::Foreign;
use crate::onnx::data;
use crate::op::Value;
use crate::random::Random;
use crate::tensor::{DType, Tensor, collect, element_count};

pub const OPS: [&str; 5] = [
    "onnx.Bernoulli",
    "onnx.RandomNormal",
    "onnx.RandomNormalLike",
    "onnx.RandomUniform",
    "onnx.RandomUniformLike",
];

/// A generator for each node, which goes on from one run to the next.
#[derive(Default)]
pub struct Streams(Mutex<FxHashMap<Arc<Foreign>, Random>>);

impl Streams {
    pub fn draw(&self, foreign: &Arc<Foreign>, operands: &[Option<Tensor>]) -> Result<Tensor> {
        let number = |name: &str| foreign.attribute(name).and_then(Value::as_float);
        let like = operands.first().and_then(Option::as_ref);
        let sizes = foreign.attribute("shape").and_then(Value::as_list);
        let sizes =
            sizes.and_then(|sizes| sizes.iter().map(|size| size.as_dim()?.as_size()).collect());
        let Some(shape): Option<Vec<usize>> = like.map(|x| x.shape().to_vec()).or(sizes) else {
            bail!(Model, "it has neither an input nor a valid `shape`")
        };
        let dtype = match foreign.attribute("dtype").and_then(Value::as_int) {
            Some(code) => data::dtype(code)
                .ok_or_else(|| error!(Unsupported, "{} is not supported", data::type_name(code)))?,
            None => like.map_or(DType::F32, Tensor::dtype),
        };
        let mut streams = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let seed = || number("seed").map_or_else(|| RandomState::new().hash_one(()), f64::to_bits);
        let random = streams
            .entry(foreign.clone())
            .or_insert_with(|| Random::new(seed()));
        let count = element_count(&shape)?;
        let values: Vec<f64> = match (&*foreign.name, like) {
            ("onnx.Bernoulli", Some(chances)) => chances
                .widen::<f64>()?
                .into_iter()
                .map(|chance| (random.unit() < chance).into())
                .collect(),
            ("onnx.RandomNormal" | "onnx.RandomNormalLike", _) => {
                let (mean, scale) = (
                    number("mean").unwrap_or(0.0),
                    number("scale").unwrap_or(1.0),
                );
                collect(count, (0..count).map(|_| mean + scale * normal(random)))?
            }
            _ => {
                let (low, high) = (number("low").unwrap_or(0.0), number("high").unwrap_or(1.0));
                collect(
                    count,
                    (0..count).map(|_| low + (high - low) * random.unit()),
                )?
            }
        };
        Tensor::narrow(dtype, &shape, &values)
    }
}

/// The Box-Muller transform.
fn normal(random: &mut Random) -> f64 {
    (-2.0 * (1.0 - random.unit()).ln()).sqrt() * (std::f64::consts::TAU * random.unit()).cos()
}
