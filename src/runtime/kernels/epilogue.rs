//! The epilogue of a fused op: the elementwise ops that its kernel applies to each finished tile.
//!
//! It is the last argument of the op: a list, with the name of an op and its further operands in
//! each item, as in `(list (list "add" bias) (list "relu"))`.

use smallvec::SmallVec;

use crate::error::Result;
use crate::kernel::{self, Activation, Matrix, Stage, Terms};
use crate::op::{Args, NodeId, Value};
use crate::runtime::call::{Call, Dense};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;

/// How an operand meets the elements of the result.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    /// It is one number.
    Number,
    /// It has one for each column.
    Row,
    /// It has the result's shape.
    Whole,
}

/// An item of an epilogue, with operands of the type `T`.
enum Item<T> {
    Activate(Activation),
    Add(Spread, T),
    Multiply(Spread, T),
}

/// Where a run finds the elements of an operand.
enum Source {
    Fixed(Vec<f32>),
    /// Among the operands of the step, at this index.
    Operand(usize),
}

/// What a step keeps of an epilogue.
#[derive(Default)]
pub struct Epilogue(Vec<Item<Source>>);

/// The items that work on floats.
fn items_of(args: Args<'_>) -> &[Value] {
    let items = args.list(args.0.len() - 1);
    &items[..items.len() - usize::from(requantization(args).is_some())]
}

/// The scale and the zero point of the last item, if that is `quantize`. Kernels on bytes apply it.
pub fn requantization(args: Args<'_>) -> Option<[NodeId; 2]> {
    match args.list(args.0.len() - 1).last()?.as_list()? {
        [name, scale, zero] if name.as_text()? == "quantize" => {
            Some([scale.as_tensor()?, zero.as_tensor()?])
        }
        _ => None,
    }
}

/// Whether kernels can apply the epilogue of a fused op.
pub fn accepts(site: &Site) -> bool {
    site.is_f32() && can_apply(site)
}

/// Whether they can apply all its items that work on floats.
pub fn can_apply(site: &Site) -> bool {
    read(site).is_some()
}

/// The arithmetic of a fused op's epilogue. The reading of its operands counts with the op's own.
pub fn cost(call: &Extents) -> Cost {
    let mut flops = 0.0;
    for item in items_of(call.args) {
        let name = item.as_list().and_then(|parts| parts.first()?.as_text());
        let activation = name.and_then(Activation::named);
        flops += activation.map_or(1.0, Activation::flops);
    }
    Cost::arithmetic(flops * call.result.count())
}

fn read(site: &Site) -> Option<Vec<Item<NodeId>>> {
    let mut items = Vec::new();
    for item in items_of(site.args) {
        let (name, operands) = item.as_list()?.split_first()?;
        let operand = || operands.first()?.as_tensor();
        let bound = || site.number(operand()?).filter(|bound| !bound.is_nan());
        let item = match name.as_text()? {
            "add" => Item::Add(spread(site, operand()?)?, operand()?),
            "mul" => Item::Multiply(spread(site, operand()?)?, operand()?),
            "leaky-relu" => Item::Activate(Activation::Leaky(bound()?)),
            "maximum" => Item::Activate(Activation::Clamp(bound()?, f32::INFINITY)),
            "minimum" => {
                // With the lower bound before it, it is one clamp.
                let low = match items.last() {
                    Some(Item::Activate(Activation::Relu)) => Some(0.0),
                    Some(&Item::Activate(Activation::Clamp(low, f32::INFINITY))) => Some(low),
                    _ => None,
                };
                if low.is_some() {
                    items.pop();
                }
                let low = low.unwrap_or(f32::NEG_INFINITY);
                Item::Activate(Activation::Clamp(low, bound()?))
            }
            other => Item::Activate(Activation::named(other)?),
        };
        items.push(item);
    }
    Some(items)
}

fn spread(site: &Site, operand: NodeId) -> Option<Spread> {
    let ty = site.info(operand).ty.as_ref()?;
    if site.is_row_of(ty, site.result) {
        Some(Spread::Row)
    } else if ty.count().is(1) {
        Some(Spread::Number)
    } else if site.same_shape(ty, site.result) {
        Some(Spread::Whole)
    } else {
        None
    }
}

impl Epilogue {
    /// The epilogue of a fused node. What runs must read for it is added to `operands`.
    pub fn plan(planner: &mut Planner, id: NodeId, operands: &mut Vec<NodeId>) -> Result<Self> {
        let items = planner.site(id).as_ref().and_then(read);
        let mut source = |spread: Spread, operand: NodeId| -> Result<Source> {
            let operand = planner.resolve(operand);
            if spread != Spread::Whole && planner.is_constant(operand) {
                return Ok(Source::Fixed(planner.tensor_of(operand)?.to_vec()?));
            }
            operands.push(operand);
            Ok(Source::Operand(operands.len() - 1))
        };
        let mut planned = Vec::new();
        for item in items.expect("the kernel has accepted the epilogue") {
            planned.push(match item {
                Item::Activate(activation) => Item::Activate(activation),
                Item::Add(spread, operand) => Item::Add(spread, source(spread, operand)?),
                Item::Multiply(spread, operand) => Item::Multiply(spread, source(spread, operand)?),
            });
        }
        Ok(Self(planned))
    }

    /// The name of the step, from that of the op before the epilogue.
    pub fn name(&self, op: &str) -> String {
        let mut name = op.to_owned();
        for item in &self.0 {
            name += "+";
            name += match item {
                Item::Activate(activation) => activation.name(),
                Item::Add(Spread::Whole, _) => "residual",
                Item::Add(..) => "bias",
                Item::Multiply(..) => "scale",
            };
        }
        name
    }

    /// Calls `compute` with the epilogue of one run, whose result is row-major.
    pub fn with(&self, call: &Call, compute: impl FnOnce(kernel::Epilogue)) -> Result<()> {
        self.with_rows(call, None, compute)
    }

    /// As [`Self::with`], for a result that has only the rows which are `picked`, if any are.
    pub fn with_rows(
        &self,
        call: &Call,
        picked: Option<&[usize]>,
        compute: impl FnOnce(kernel::Epilogue),
    ) -> Result<()> {
        let columns = call.shape[call.shape.len() - 1];
        let mut elements = SmallVec::<[Dense<f32>; 4]>::new();
        for item in &self.0 {
            let (Item::Add(spread, source) | Item::Multiply(spread, source)) = item else {
                elements.push(Dense::InPlace(&[]));
                continue;
            };
            elements.push(match (source, spread, picked) {
                (Source::Fixed(values), ..) => Dense::InPlace(values),
                (Source::Operand(at), Spread::Whole, Some(rows)) => {
                    Dense::Copied(call.rows(*at, rows)?)
                }
                (Source::Operand(at), ..) => call.dense(*at)?,
            });
        }
        let mut stages = SmallVec::<[Stage; 4]>::new();
        for (item, values) in self.0.iter().zip(&elements) {
            let terms = |spread| match spread {
                Spread::Number => Terms::Number(values[0]),
                Spread::Row => Terms::Row(values),
                Spread::Whole => Terms::Whole(Matrix::new(values, values.len() / columns, columns)),
            };
            stages.push(match *item {
                Item::Activate(activation) => Stage::Activate(activation),
                Item::Add(spread, _) => Stage::Add(terms(spread)),
                Item::Multiply(spread, _) => Stage::Multiply(terms(spread)),
            });
        }
        compute(kernel::Epilogue::of(&stages));
        Ok(())
    }
}
