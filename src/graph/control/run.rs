//! What `if`, `loop` and `scan` compute. The plain evaluation and the plan differ only in how they
//! run a body.

use super::{Along, Control, Flow, Stack};
use crate::cancel;
use crate::error::{Result, bail, ensure, error};
use crate::op::{PRIMITIVES, Type};
use crate::tensor::{DType, Tensor};

/// Gives the outputs of the body with this number, from its inputs.
pub type RunBody<'a> = dyn FnMut(usize, &[Tensor]) -> Result<Vec<Tensor>> + 'a;

impl Control {
    /// The results, from operands that have passed [`Control::check`].
    pub fn run(&self, operands: Vec<Option<Tensor>>, run: &mut RunBody) -> Result<Vec<Tensor>> {
        let run = &mut |body: usize, inputs: &[Tensor]| {
            cancel::check()?;
            run(body, inputs)
                .map_err(|error| error.at(format_args!("in `{}`", self.body_name(body))))
        };
        match &self.flow {
            Flow::If => {
                let operands: Vec<Tensor> = operands.into_iter().flatten().collect();
                let body = if truth(&operands[0])? { 0 } else { 1 };
                run(body, &operands[1..])
            }
            Flow::Loop => self.run_loop(operands, run),
            Flow::Scan(scanned) => {
                self.run_scan(scanned, operands.into_iter().flatten().collect(), run)
            }
        }
    }

    fn run_loop(&self, operands: Vec<Option<Tensor>>, run: &mut RunBody) -> Result<Vec<Tensor>> {
        let count = match &operands[0] {
            Some(count) => single(count, DType::I64, "the trip count")?,
            None => i64::MAX,
        };
        let mut going = operands[1].as_ref().map_or(Ok(true), truth)?;
        let mut inputs = self.counters(0)?.to_vec();
        inputs.extend(operands.into_iter().skip(2).flatten());
        let mut stacks = self.new_stacks();
        let mut trip = 0;
        while going && trip < count {
            inputs[0] = Tensor::new(inputs[0].shape(), vec![trip])?;
            let outputs = run(0, &inputs)?;
            going = truth(&outputs[0])?;
            self.end_trip(outputs, &mut inputs, &mut stacks)?;
            trip += 1;
        }
        self.finish(inputs, stacks)
    }

    fn run_scan(
        &self,
        scanned: &[Along],
        mut inputs: Vec<Tensor>,
        run: &mut RunBody,
    ) -> Result<Vec<Tensor>> {
        // With the scanned axis first, each slice is a range of bytes.
        let mut sources = Vec::new();
        for (along, operand) in scanned.iter().zip(&inputs[self.carried..]) {
            sources.push(move_axis(operand, along.axis, 0)?);
        }
        let trips = sources[0].shape()[0];
        if let Some(other) = sources.iter().find(|source| source.shape()[0] != trips) {
            let length = other.shape()[0];
            bail!(
                Run,
                "the scanned operands differ in length: {trips} and {length}"
            );
        }
        let mut stacks = self.new_stacks();
        for trip in 0..trips {
            for (at, (source, along)) in sources.iter().zip(scanned).enumerate() {
                let place = if along.backward {
                    trips - 1 - trip
                } else {
                    trip
                };
                let length = source.bytes().len() / trips;
                let bytes = source.shared_bytes();
                let bytes = bytes.slice(place * length..(place + 1) * length);
                inputs[self.carried + at] =
                    Tensor::from_shared(source.dtype(), &source.shape()[1..], bytes)?;
            }
            let outputs = run(0, &inputs)?;
            self.end_trip(outputs, &mut inputs, &mut stacks)?;
        }
        self.finish(inputs, stacks)
    }

    fn new_stacks(&self) -> Vec<Stacking> {
        self.stacked.iter().map(|_| Stacking::default()).collect()
    }

    /// Hands the outputs of a trip to the next one, and to the stacks.
    fn end_trip(
        &self,
        outputs: Vec<Tensor>,
        inputs: &mut [Tensor],
        stacks: &mut [Stacking],
    ) -> Result<()> {
        let mut outputs = outputs.into_iter().skip(self.first_result());
        let carried = &mut inputs[self.first_carried()..][..self.carried];
        for (input, output) in carried.iter_mut().zip(&mut outputs) {
            *input = output;
        }
        for (stack, output) in stacks.iter_mut().zip(outputs) {
            stack.push(output)?;
        }
        Ok(())
    }

    fn finish(&self, inputs: Vec<Tensor>, stacks: Vec<Stacking>) -> Result<Vec<Tensor>> {
        let carried = inputs.into_iter().skip(self.first_carried());
        let mut results: Vec<Tensor> = carried.take(self.carried).collect();
        for (stacking, stack) in stacks.into_iter().zip(&self.stacked) {
            results.push(stacking.finish(stack)?);
        }
        Ok(results)
    }
}

/// The values that one output of a body has had so far. They are copied, so that the body can use
/// its memory again.
#[derive(Default)]
struct Stacking {
    first: Option<Tensor>,
    trips: usize,
    bytes: Vec<u8>,
}

impl Stacking {
    fn push(&mut self, value: Tensor) -> Result<()> {
        let first = self.first.get_or_insert_with(|| value.clone());
        ensure!(
            first.dtype() == value.dtype() && first.shape() == value.shape(),
            Run,
            "one trip gave {}, and another {}",
            Type::of(first),
            Type::of(&value)
        );
        self.bytes
            .try_reserve(value.bytes().len())
            .map_err(|_| error!(Limit, "cannot allocate the results of {} trips", self.trips))?;
        self.bytes.extend_from_slice(value.bytes());
        self.trips += 1;
        Ok(())
    }

    fn finish(mut self, stack: &Stack) -> Result<Tensor> {
        let Some(first) = self.first else {
            return stack
                .empty
                .clone()
                .ok_or_else(|| error!(Run, "no trip ran, and the type of a result is not known"));
        };
        if stack.along.backward && !self.bytes.is_empty() {
            let slices = self.bytes.rchunks(first.bytes().len());
            self.bytes = slices.flatten().copied().collect();
        }
        let shape = [&[self.trips], first.shape()].concat();
        let stacked = Tensor::from_bytes(first.dtype(), &shape, self.bytes)?;
        move_axis(&stacked, 0, stack.along.axis)
    }
}

fn move_axis(tensor: &Tensor, from: usize, to: usize) -> Result<Tensor> {
    let rank = tensor.shape().len();
    let axis = from.max(to);
    ensure!(axis < rank, Run, "{} has no axis {axis}", Type::of(tensor));
    if from == to {
        return Ok(tensor.clone());
    }
    let mut order: Vec<usize> = (0..rank).filter(|&axis| axis != from).collect();
    order.insert(to, from);
    PRIMITIVES["transpose"].run(&[tensor.clone().into(), order.into()])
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
