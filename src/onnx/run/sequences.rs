//! Runs the ops on sequences and optionals.
//!
//! A run passes only tensors from op to op, so a sequence travels as a *handle*: a tensor whose
//! address is its key in a table of items. The entry goes when the last copy of the handle does.

use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::lock;
use crate::error::{Result, bail, ensure, error};
use crate::lang::Foreign;
use crate::onnx::import::from_end;
use crate::op::{PRIMITIVES, Type, Value};
use crate::tensor::{DType, Tensor};

/// The ops whose result is no tensor.
pub const MAKERS: [&str; 6] = [
    "onnx.Optional",
    "onnx.SequenceConstruct",
    "onnx.SequenceEmpty",
    "onnx.SequenceErase",
    "onnx.SequenceInsert",
    "onnx.SplitToSequence",
];

pub const READERS: [&str; 5] = [
    "onnx.ConcatFromSequence",
    "onnx.OptionalGetElement",
    "onnx.OptionalHasElement",
    "onnx.SequenceAt",
    "onnx.SequenceLength",
];

/// The first `length` tensors of `shared`. A loop that appends extends one vector, and copies none.
#[derive(Clone)]
struct Items {
    shared: Arc<Mutex<Vec<Tensor>>>,
    length: usize,
    is_optional: bool,
}

impl Items {
    fn new(items: Vec<Tensor>) -> Self {
        Self {
            length: items.len(),
            shared: Arc::new(Mutex::new(items)),
            is_optional: false,
        }
    }

    fn to_vec(&self) -> Vec<Tensor> {
        lock(&self.shared)[..self.length].to_vec()
    }

    fn get(&self, place: usize) -> Tensor {
        lock(&self.shared)[place].clone()
    }

    fn insert(self, place: usize, item: Tensor) -> Self {
        let mut shared = lock(&self.shared);
        if place == shared.len() {
            shared.push(item);
            return Self {
                length: shared.len(),
                ..self.clone()
            };
        }
        let mut items = shared[..self.length].to_vec();
        items.insert(place, item);
        Self::new(items)
    }

    /// The index that `position` gives, which may be up to `beyond` places past the items.
    fn place(&self, position: &Tensor, beyond: usize) -> Result<usize> {
        let [position] = position.integers()?[..] else {
            bail!(Run, "a position is one integer, not {}", Type::of(position));
        };
        let length = self.length;
        let place = from_end(position, length).filter(|&place| place < length + beyond);
        place.ok_or_else(|| {
            error!(
                Run,
                "a sequence of {length} items has no position {position}"
            )
        })
    }
}

type Table = Mutex<FxHashMap<usize, Items>>;

/// The memory of a handle.
struct Handle {
    byte: Box<[u8; 1]>,
    table: Weak<Table>,
}

impl AsRef<[u8]> for Handle {
    fn as_ref(&self) -> &[u8] {
        &*self.byte
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(table) = self.table.upgrade() {
            // The items may hold handles themselves, so they are dropped once the table is unlocked.
            let items = lock(&table).remove(&self.byte.as_ptr().addr());
            drop(items);
        }
    }
}

/// The sequences and optionals that are alive.
#[derive(Default)]
pub struct Sequences(Arc<Table>);

impl Sequences {
    pub fn run(&self, foreign: &Foreign, operands: &[Option<Tensor>]) -> Result<Tensor> {
        let optional = |at: usize| operands.get(at).and_then(Option::as_ref);
        let operand =
            |at: usize| optional(at).ok_or_else(|| error!(Model, "input {} is missing", at + 1));
        let sequence = || {
            let items = self.items(operand(0)?).filter(|items| !items.is_optional);
            items.ok_or_else(|| error!(Run, "its first input is not a sequence"))
        };
        // From opset 18 on, a tensor or a sequence counts as an optional that holds it.
        let content = || match self.items(optional(0)?) {
            Some(items) if items.is_optional => items.to_vec().pop(),
            _ => optional(0).cloned(),
        };
        let all = || Items::new(operands.iter().flatten().cloned().collect());
        match &*foreign.name {
            "onnx.SequenceEmpty" | "onnx.SequenceConstruct" => self.handle(all()),
            "onnx.Optional" => self.handle(Items {
                is_optional: true,
                ..all()
            }),
            "onnx.SplitToSequence" => {
                self.handle(Items::new(split(foreign, operand(0)?, optional(1))?))
            }
            "onnx.SequenceInsert" => {
                let items = sequence()?;
                let place = optional(2).map_or(Ok(items.length), |at| items.place(at, 1))?;
                self.handle(items.insert(place, operand(1)?.clone()))
            }
            "onnx.SequenceErase" => {
                let items = sequence()?;
                let place = items.place(optional(1).unwrap_or(&Tensor::scalar(-1i64)), 0)?;
                let mut items = items.to_vec();
                items.remove(place);
                self.handle(Items::new(items))
            }
            "onnx.SequenceAt" => {
                let items = sequence()?;
                Ok(items.get(items.place(operand(1)?, 0)?))
            }
            "onnx.SequenceLength" => Ok(Tensor::scalar(sequence()?.length as i64)),
            "onnx.ConcatFromSequence" => concat(foreign, sequence()?.to_vec()),
            "onnx.OptionalHasElement" => Ok(Tensor::scalar(content().is_some())),
            "onnx.OptionalGetElement" => {
                content().ok_or_else(|| error!(Run, "the optional is empty"))
            }
            other => unreachable!("`{other}` is not an op on sequences"),
        }
    }

    fn handle(&self, items: Items) -> Result<Tensor> {
        let bytes = Bytes::from_owner(Handle {
            byte: Box::new([0]),
            table: Arc::downgrade(&self.0),
        });
        lock(&self.0).insert(bytes.as_ptr().addr(), items);
        Tensor::from_shared(DType::U8, &[], bytes)
    }

    fn items(&self, handle: &Tensor) -> Option<Items> {
        lock(&self.0).get(&handle.bytes().as_ptr().addr()).cloned()
    }
}

fn integer(foreign: &Foreign, attribute: &str, default: i64) -> i64 {
    let value = foreign.attribute(attribute).and_then(Value::as_int);
    value.unwrap_or(default)
}

fn axis(foreign: &Foreign, rank: usize) -> Result<usize> {
    let given = integer(foreign, "axis", 0);
    let axis = from_end(given, rank).filter(|&axis| axis < rank);
    axis.ok_or_else(|| error!(Run, "a tensor of rank {rank} has no axis {given}"))
}

fn split(foreign: &Foreign, x: &Tensor, lengths: Option<&Tensor>) -> Result<Vec<Tensor>> {
    let axis = axis(foreign, x.shape().len())?;
    let total = x.shape()[axis] as i64;
    let mut sizes = lengths.map_or(Ok(vec![1]), Tensor::integers)?;
    if lengths.is_none_or(|lengths| lengths.shape().is_empty()) {
        let each = sizes[0];
        ensure!(each > 0, Run, "an item cannot be {each} long");
        let starts = (0..total).step_by(each as usize);
        sizes = starts.map(|start| each.min(total - start)).collect();
    }
    let sum: i128 = sizes.iter().copied().map(i128::from).sum();
    ensure!(
        sum == total.into(),
        Run,
        "the lengths add up to {sum}, not {total}"
    );
    let drops_axis = lengths.is_none() && integer(foreign, "keepdims", 1) == 0;
    let mut start = 0;
    let mut items = Vec::new();
    for size in sizes {
        let args = [
            x.clone().into(),
            axis.into(),
            start.into(),
            size.into(),
            1.into(),
        ];
        let item = PRIMITIVES["slice"].run(&args)?;
        let mut shape = item.shape().to_vec();
        if drops_axis {
            shape.remove(axis);
        }
        items.push(item.reshaped(&shape)?);
        start += size;
    }
    Ok(items)
}

fn concat(foreign: &Foreign, mut items: Vec<Tensor>) -> Result<Tensor> {
    ensure!(!items.is_empty(), Run, "the sequence is empty");
    let is_stack = integer(foreign, "new_axis", 0) != 0;
    let axis = axis(foreign, items[0].shape().len() + usize::from(is_stack))?;
    if is_stack {
        for item in &mut items {
            let mut shape = item.shape().to_vec();
            shape.insert(axis.min(shape.len()), 1);
            *item = item.reshaped(&shape)?;
        }
    }
    PRIMITIVES["concat"].run(&[items.into(), axis.into()])
}
