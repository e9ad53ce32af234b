//! Follows the sequences and optionals whose items are known before a run.
//!
//! What reads one gives way to the item itself, so that the sequence is no longer needed.
//! All others are left to `run::sequences`.

use rustc_hash::FxHashMap;

use super::Importer;
use crate::dim::Dim;
use crate::graph::Builder;
use crate::lang::Foreign;
use crate::op::{Context, NodeId, Value};
use crate::tensor::Tensor;

/// A longer sequence is left to a run, since each of its items would be a node.
const MAX_ITEMS: usize = 4096;

/// The items of the sequence, or the one or no item of the optional, that each call gives.
#[derive(Default)]
pub struct Known(FxHashMap<NodeId, Vec<NodeId>>);

impl Importer<'_> {
    /// Notes the items of the sequence that `call` makes, if it makes one and they are known.
    pub(super) fn note_sequence(
        &mut self,
        foreign: &Foreign,
        call: NodeId,
        inputs: &[Option<NodeId>],
    ) {
        if let Some(items) = self.made_items(foreign, inputs)
            && items.len() <= MAX_ITEMS
        {
            self.sequences.0.insert(call, items);
        }
    }

    fn made_items(&mut self, foreign: &Foreign, inputs: &[Option<NodeId>]) -> Option<Vec<NodeId>> {
        let op = foreign.name.strip_prefix("onnx.")?;
        let input = |at: usize| inputs.get(at).copied().flatten();
        Some(match op {
            "SequenceEmpty" => Vec::new(),
            "SequenceConstruct" | "Optional" => inputs.iter().copied().collect::<Option<_>>()?,
            "SplitToSequence" => split(self.builder, foreign, input(0)?, input(1))?,
            "SequenceInsert" => {
                let mut items = self.items(input(0)?)?.to_vec();
                let place = match input(2) {
                    Some(position) => self.place(position, items.len(), 1)?,
                    None => items.len(),
                };
                items.insert(place, input(1)?);
                items
            }
            "SequenceErase" => {
                let mut items = self.items(input(0)?)?.to_vec();
                let place = match input(1) {
                    Some(position) => self.place(position, items.len(), 0)?,
                    None => items.len().checked_sub(1)?,
                };
                items.remove(place);
                items
            }
            _ => return None,
        })
    }

    /// The tensor that an op reads from a known sequence, if it is such an op.
    pub(super) fn read_sequence(
        &mut self,
        foreign: &Foreign,
        inputs: &[Option<NodeId>],
    ) -> Option<NodeId> {
        let op = foreign.name.strip_prefix("onnx.")?;
        let items = self.items((*inputs.first()?)?)?;
        let position = inputs.get(1).copied().flatten();
        let constant = match op {
            "SequenceAt" => return Some(items[self.place(position?, items.len(), 0)?]),
            "OptionalGetElement" => return items.first().copied(),
            "ConcatFromSequence" => {
                let items = items.to_vec();
                return concat(self.builder, foreign, items);
            }
            "SequenceLength" => Tensor::scalar(items.len() as i64),
            "OptionalHasElement" => Tensor::scalar(!items.is_empty()),
            _ => return None,
        };
        self.builder.constant(constant).ok()
    }

    fn items(&self, mut sequence: NodeId) -> Option<&[NodeId]> {
        // The meaning of an `Identity` is its operand.
        loop {
            let graph = self.builder.graph();
            if let Some(items) = self.sequences.0.get(&graph.as_result(sequence)?.0) {
                return Some(items);
            }
            sequence = graph.node(sequence).meaning?;
        }
    }

    /// A constant position as an index into `length` items, or up to `beyond` places past them.
    fn place(&self, position: NodeId, length: usize, beyond: usize) -> Option<usize> {
        let [position] = self.builder.info(position).contents.as_deref()? else {
            return None;
        };
        from_end(position.as_int()?, length).filter(|&place| place < length + beyond)
    }
}

/// An index that counts from the end if it is negative.
pub fn from_end(index: i64, length: usize) -> Option<usize> {
    let offset = if index < 0 { length as i64 } else { 0 };
    (index + offset).try_into().ok()
}

fn integer(foreign: &Foreign, attribute: &str, default: i64) -> i64 {
    let value = foreign.attribute(attribute).and_then(Value::as_int);
    value.unwrap_or(default)
}

/// The items of a `SplitToSequence`, if their number is the same at every size.
fn split(
    builder: &mut Builder,
    foreign: &Foreign,
    x: NodeId,
    lengths: Option<NodeId>,
) -> Option<Vec<NodeId>> {
    let shape = &builder.type_of(x)?.shape;
    let axis = from_end(integer(foreign, "axis", 0), shape.len())?;
    let total = shape.get(axis)?.clone();
    let given = match lengths {
        Some(id) => Some((
            builder.type_of(id)?.rank(),
            builder.info(id).contents.clone()?,
        )),
        None => None,
    };
    let sizes: Vec<Dim> = match given {
        Some((1.., sizes)) => sizes.to_vec(),
        Some((0, each)) => chunks(builder, &total, &each[0])?,
        None => chunks(builder, &total, &1.into())?,
    };
    let drops_axis = lengths.is_none() && integer(foreign, "keepdims", 1) == 0;
    let cut = |builder: &mut Builder| {
        builder.require(sizes.iter().sum::<Dim>().equals(&total).into())?;
        let mut start = Dim::from(0);
        let mut items = Vec::new();
        for size in &sizes {
            items.push(if drops_axis {
                builder.call("gather", (x, Tensor::scalar(items.len() as i64), axis))?
            } else {
                builder.call("slice", (x, axis, &start, size, 1))?
            });
            start = &start + size;
        }
        Ok(items)
    };
    builder.attempt(cut).ok()
}

/// The sizes into which `total` falls, with `each` for all but the last.
fn chunks(builder: &Builder, total: &Dim, each: &Dim) -> Option<Vec<Dim>> {
    let facts = builder.facts();
    if !facts.proves(each.at_least(1)) {
        return None;
    }
    let count = facts
        .simplify(&(total + each - 1).floor_div(each))
        .as_size()?;
    if !(1..=MAX_ITEMS).contains(&count) {
        return None;
    }
    let mut sizes = vec![each.clone(); count - 1];
    sizes.push(total - &sizes.iter().sum::<Dim>());
    Some(sizes)
}

fn concat(builder: &mut Builder, foreign: &Foreign, mut items: Vec<NodeId>) -> Option<NodeId> {
    let is_stack = integer(foreign, "new_axis", 0) != 0;
    let rank = builder.type_of(*items.first()?)?.rank() + usize::from(is_stack);
    let axis = from_end(foreign.attribute("axis")?.as_int()?, rank)?;
    let join = |builder: &mut Builder| {
        if is_stack {
            for item in &mut items {
                *item = builder.call("unsqueeze", (*item, [axis]))?;
            }
        }
        builder.call("concat", (items, axis))
    };
    builder.attempt(join).ok()
}
