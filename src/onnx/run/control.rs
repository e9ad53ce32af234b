//! Runs `If`, `Loop` and `Scan`.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::{Runner, variable};
use crate::error::{Result, bail, ensure, error};
use crate::lang::Foreign;
use crate::onnx::control::{Body, Scan, split};
use crate::onnx::data;
use crate::op::{PRIMITIVES, Type, Value};
use crate::tensor::{DType, Tensor};

/// The subgraphs that have been decoded, by their calls and attributes.
pub type Bodies = Mutex<FxHashMap<(Arc<Foreign>, &'static str), Arc<Body>>>;

/// A body and the tensors that its call captures.
struct Step<'a> {
    runner: &'a Runner,
    foreign: &'a Arc<Foreign>,
    attribute: &'static str,
    body: Arc<Body>,
    captured: Vec<Tensor>,
}

impl Step<'_> {
    fn run(&self, mut inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        inputs.extend_from_slice(&self.captured);
        let key = (
            self.foreign.clone(),
            self.attribute,
            inputs.iter().map(|input| Some(variable(input))).collect(),
        );
        let piece = self.runner.piece(key, |importer, operands| {
            importer
                .subgraph(
                    &self.body.source,
                    &self.body.named(operands.iter().flatten().cloned()),
                )
                .map(Some)
        });
        let outputs =
            piece.and_then(|piece| piece.expect("a body is imported or is an error")(&inputs));
        outputs.map_err(|error| error.at(format_args!("in `{}`", self.attribute)))
    }

    /// The results that the steps gave for output `index` of the body, along a new `axis`.
    fn stack(
        &self,
        index: usize,
        results: Vec<Tensor>,
        axis: impl Fn(usize) -> Result<usize>,
    ) -> Result<Tensor> {
        let Some(first) = results.first() else {
            let declared = &self.body.source.output[index];
            let dtype = declared
                .tensor()
                .and_then(|tensor| data::dtype(tensor.elem_type));
            let dtype = dtype.ok_or_else(|| {
                error!(Run, "no step ran, and `{}` declares no type", declared.name)
            })?;
            let mut shape: Vec<_> = declared
                .dims()
                .unwrap_or_default()
                .iter()
                .map(|dim| dim.size().unwrap_or(0))
                .collect();
            shape.insert(axis(shape.len() + 1)?, 0);
            return Tensor::from_bytes(dtype, &shape, Vec::new());
        };
        let (mut shape, axis) = (first.shape().to_vec(), axis(first.shape().len() + 1)?);
        shape.insert(axis, 1);
        let part = |result: &Tensor| {
            ensure!(
                result.shape() == first.shape(),
                Run,
                "one step gave {}, and another {}",
                Type::of(first),
                Type::of(result)
            );
            result.reshaped(&shape)
        };
        let parts = results.iter().map(part).collect::<Result<Vec<_>>>()?;
        PRIMITIVES["concat"].run(&[parts.into(), axis.into()])
    }
}

fn present(operands: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
    operands
        .iter()
        .map(|operand| {
            operand
                .clone()
                .ok_or_else(|| error!(Model, "an input is missing"))
        })
        .collect()
}

fn single(tensor: &Tensor, dtype: DType, what: &str) -> Result<i64> {
    ensure!(
        tensor.len() == 1 && tensor.dtype() == dtype,
        Run,
        "{what} is {}, not one {dtype}",
        Type::of(tensor)
    );
    Ok(tensor.integers()?[0])
}

fn truth(tensor: &Tensor) -> Result<bool> {
    Ok(single(tensor, DType::Bool, "the condition")? != 0)
}

impl Runner {
    fn step<'a>(
        &'a self,
        foreign: &'a Arc<Foreign>,
        attribute: &'static str,
        operands: &[Option<Tensor>],
    ) -> Result<Step<'a>> {
        let mut bodies = self.bodies.lock().unwrap_or_else(PoisonError::into_inner);
        let body = match bodies.entry((foreign.clone(), attribute)) {
            std::collections::hash_map::Entry::Occupied(known) => known.get().clone(),
            new => new.or_insert(Body::of(foreign, attribute)?.into()).clone(),
        };
        let all = present(split(foreign, operands).1)?;
        ensure!(
            all.len() == foreign.captures.len(),
            Model,
            "an input is missing"
        );
        let captured = body
            .captures
            .iter()
            .map(|(_, at)| all[*at].clone())
            .collect();
        Ok(Step {
            runner: self,
            foreign,
            attribute,
            body,
            captured,
        })
    }

    pub(super) fn branch(
        &self,
        foreign: &Arc<Foreign>,
        operands: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let [Some(condition)] = split(foreign, operands).0 else {
            bail!(Model, "`If` takes one condition")
        };
        let step = self.step(
            foreign,
            if truth(condition)? {
                "then_branch"
            } else {
                "else_branch"
            },
            operands,
        )?;
        step.body.check(0, foreign.outputs)?;
        step.run(Vec::new())
    }

    pub(super) fn repeat(
        &self,
        foreign: &Arc<Foreign>,
        operands: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (own, step) = (
            split(foreign, operands).0,
            self.step(foreign, "body", operands)?,
        );
        let [count, condition] = [0, 1].map(|at| own.get(at).and_then(Option::as_ref));
        let count = count.map_or(Ok(i64::MAX), |count| {
            single(count, DType::I64, "the trip count")
        })?;
        let mut going = condition.map_or(Ok(true), truth)?;
        let mut carried = present(own.get(2..).unwrap_or_default())?;
        step.body
            .check(2 + carried.len(), 1 + carried.len().max(foreign.outputs))?;
        let [count_shape, condition_shape] = [0, 1].map(|at| {
            vec![
                1;
                step.body.source.input[at]
                    .dims()
                    .map_or(0, |dims| dims.len().min(1))
            ]
        });
        let mut scanned = vec![Vec::new(); foreign.outputs.saturating_sub(carried.len())];
        let mut trip = 0;
        while going && trip < count {
            let counters = [
                Tensor::new(&count_shape, vec![trip])?,
                Tensor::new(&condition_shape, vec![true])?,
            ];
            let mut outputs = step.run([&counters[..], &carried].concat())?;
            let results = outputs.split_off(1 + carried.len());
            scanned
                .iter_mut()
                .zip(results)
                .for_each(|(all, result)| all.push(result));
            carried = outputs.split_off(1);
            (going, trip) = (truth(&outputs[0])?, trip + 1);
        }
        for results in scanned {
            carried.push(step.stack(1 + carried.len(), results, |_| Ok(0))?);
        }
        Ok(carried)
    }

    pub(super) fn scan(
        &self,
        foreign: &Arc<Foreign>,
        operands: &[Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        let (own, step) = (
            split(foreign, operands).0,
            self.step(foreign, "body", operands)?,
        );
        let scan = Scan::of(foreign, own.len())?;
        step.body
            .check(own.len(), foreign.outputs.max(scan.states))?;
        let (mut carried, sequences) =
            (present(&own[..scan.states])?, present(&own[scan.states..])?);
        let axes = sequences
            .iter()
            .enumerate()
            .map(|(index, x)| scan.axis("input", index, x.shape().len()));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        let steps = sequences[0].shape()[axes[0].0];
        let agree = sequences
            .iter()
            .zip(&axes)
            .all(|(x, (axis, _))| x.shape()[*axis] == steps);
        ensure!(agree, Run, "the scanned inputs differ in length");
        let mut scanned = vec![Vec::new(); foreign.outputs.saturating_sub(scan.states)];
        for at in 0..steps {
            for (x, &(axis, backward)) in sequences.iter().zip(&axes) {
                let index = Tensor::scalar((if backward { steps - 1 - at } else { at }) as i64);
                carried.push(PRIMITIVES["gather"].run(&[
                    Value::from(x.clone()),
                    index.into(),
                    axis.into(),
                ])?);
            }
            carried = step.run(carried)?;
            scanned
                .iter_mut()
                .zip(carried.split_off(scan.states))
                .for_each(|(all, result)| all.push(result));
        }
        for (index, mut results) in scanned.into_iter().enumerate() {
            if let Some(first) = results.first()
                && scan.axis("output", index, first.shape().len() + 1)?.1
            {
                results.reverse();
            }
            carried.push(step.stack(scan.states + index, results, |rank| {
                Ok(scan.axis("output", index, rank)?.0)
            })?);
        }
        Ok(carried)
    }
}
