//! Seeded inputs that a graph accepts: sizes that meet its constraints, and indices within range.

use rustc_hash::FxHashMap;

use super::{Graph, Input};
use crate::dim::{Condition, Constraint, Dim, MAX_SIZE, Sizes, Symbol};
use crate::error::{Result, bail, did_you_mean, ensure, error, join};
use crate::lang::Op;
use crate::op::{Args, Kind, NodeId};
use crate::random::Random;
use crate::tensor::{DType, Tensor, collect, element_count};

/// How many sizes above the preferred one a symbol tries, and how many all of them try together.
const REACH: i64 = 4096;
const MAX_TRIALS: usize = 200_000;

/// The integers that the ops which read a tensor can take.
#[derive(Clone, Copy, Default)]
struct Needs {
    /// The shortest axis that it indexes.
    below: Option<i64>,
    divides: bool,
}

impl Graph {
    /// A made-up tensor for each input that has no default, the same for the same `seed`.
    ///
    /// A size that `sizes` does not name is the least from 1 up that meets the constraints. Floats
    /// lie between -1 and 1. Integers that index an axis lie within it, bytes take any value, and
    /// other integers and truth values are mostly 1, as in a mask.
    pub fn sample_inputs(
        &self,
        sizes: &[(&str, usize)],
        seed: u64,
    ) -> Result<Vec<(String, Tensor)>> {
        let mut given = Sizes::default();
        for &(name, size) in sizes {
            given.insert(name.into(), i64::try_from(size).unwrap_or(i64::MAX));
        }
        self.check_size_names(&given)?;
        self.inputs_at(&self.sizes_near(given, &mut |_| 1)?, &mut Random::new(seed))
    }

    pub(crate) fn input_symbols(&self) -> indexmap::IndexSet<Symbol> {
        self.inputs.iter().flat_map(Input::symbols).collect()
    }

    /// An error unless each of `sizes` is one that the inputs have, and within the limit.
    pub(crate) fn check_size_names(&self, sizes: &Sizes) -> Result<()> {
        let symbols = self.input_symbols();
        for (name, &size) in sizes {
            ensure!(
                symbols.contains(name),
                Input,
                "no input has a size `{name}`{}",
                did_you_mean(name, &symbols)
            );
            ensure!(
                size <= MAX_SIZE,
                Limit,
                "{name} is {size}; the most is {MAX_SIZE}"
            );
        }
        Ok(())
    }

    /// Completes `given` to sizes that meet the constraints, each as little above `preferred` as will do.
    pub(crate) fn sizes_near(
        &self,
        mut given: Sizes,
        preferred: &mut dyn FnMut(&str) -> i64,
    ) -> Result<Sizes> {
        for input in &self.inputs {
            let sizes = input
                .shape
                .iter()
                .flatten()
                .zip(input.default.iter().flat_map(Tensor::shape));
            given.extend(
                sizes.filter_map(|(dim, &size)| Some((dim.as_symbol()?.clone(), size as i64))),
            );
        }
        let mut open = self.input_symbols();
        open.retain(|symbol| !given.contains_key(symbol));
        // Each constraint is checked as soon as the last of its symbols has a size.
        let mut checks: Vec<Vec<&Condition>> = vec![Vec::new(); open.len()];
        for Constraint { condition, source } in self.constraints() {
            if condition.dims().any(Dim::depends_on_data) {
                continue;
            }
            match condition
                .symbols()
                .iter()
                .filter_map(|symbol| open.get_index_of(symbol))
                .max()
            {
                Some(last) => checks[last].push(condition),
                None => ensure!(
                    condition.holds_at(&given),
                    Input,
                    "{source} needs `{condition}`"
                ),
            }
        }
        let preferred: Vec<i64> = open.iter().map(|symbol| preferred(symbol)).collect();
        // A search with backtracking: `level` is the symbol in hand, and `untried` has, for it and
        // for each one before it, the sizes that it has yet to try.
        let mut sizes = given;
        let mut untried = Vec::new();
        let mut level = 0;
        for _ in 0..MAX_TRIALS {
            let Some(symbol) = open.get_index(level) else {
                return Ok(sizes);
            };
            if untried.len() == level {
                untried.push(self.candidates(symbol, preferred[level], &sizes));
            }
            match untried[level].next() {
                Some(size) => {
                    sizes.insert(symbol.clone(), size);
                    if checks[level]
                        .iter()
                        .all(|condition| condition.holds_at(&sizes))
                    {
                        level += 1;
                    }
                }
                None if level == 0 => break,
                None => {
                    sizes.swap_remove(symbol);
                    untried.pop();
                    level -= 1;
                }
            }
        }
        bail!(
            Input,
            "found no sizes for {} that meet the constraints; give them",
            join(&open, ", ")
        )
    }

    fn candidates(
        &self,
        symbol: &str,
        preferred: i64,
        sizes: &Sizes,
    ) -> impl Iterator<Item = i64> + use<> {
        let dim = Dim::symbol(symbol);
        let (low, high) = match (self.facts.simplify(&dim).at(sizes), self.facts.bounds(&dim)) {
            (Some(size), _) => (size.max(0), size),
            (None, (low, high)) => (low.unwrap_or(0).max(0), high.unwrap_or(MAX_SIZE)),
        };
        let start = preferred.min(high).max(low);
        (start..=high.min(start + REACH)).chain((low..start).rev())
    }

    pub(crate) fn inputs_at(
        &self,
        sizes: &Sizes,
        random: &mut Random,
    ) -> Result<Vec<(String, Tensor)>> {
        let needs = self.needs(sizes);
        let sample = |input: &Input| {
            let name = input.name();
            let shape = input.shape().and_then(|shape| {
                shape
                    .iter()
                    .map(|dim| dim.at(sizes)?.try_into().ok())
                    .collect::<Option<Vec<usize>>>()
            });
            let (dtype, shape) = input.dtype.zip(shape).ok_or_else(|| {
                error!(
                    Input,
                    "input `{name}` cannot be made up, as its dtype or its shape is not known"
                )
            })?;
            let tensor = sample(
                dtype,
                &shape,
                needs.get(&input.node).copied().unwrap_or_default(),
                random,
            );
            Ok((
                name.to_owned(),
                tensor.map_err(|error| error.at(format_args!("input `{name}`")))?,
            ))
        };
        self.inputs
            .iter()
            .filter(|input| input.default.is_none())
            .map(sample)
            .collect()
    }

    /// Follows each index and divisor back through the ops that only move or convert it.
    fn needs(&self, sizes: &Sizes) -> FxHashMap<NodeId, Needs> {
        let mut needs = FxHashMap::<NodeId, Needs>::default();
        for id in self.live(&|_| false).into_iter().rev() {
            let node = self.node(id);
            let own = needs.get(&id).copied();
            let mut demand = |operand: NodeId, more: Needs| {
                let needs = needs.entry(self.resolve(operand, &|_| false)).or_default();
                needs.below = needs.below.into_iter().chain(more.below).min();
                needs.divides |= more.divides;
            };
            let params = node.op.params();
            let param = |name: &str| {
                params
                    .iter()
                    .position(|param| param.0 == name)
                    .map(|at| &node.args[at])
            };
            let operands = node.args().operands();
            if let Some(indices) = param("indices").and_then(|indices| indices.as_tensor()) {
                let shape = self
                    .ty(operands[0])
                    .map(|ty| &ty.shape[..])
                    .unwrap_or_default();
                let axis = param("axis").and_then(|axis| shape.get(axis.as_int()? as usize));
                let indexed = axis.map_or(shape, std::slice::from_ref);
                demand(
                    indices,
                    Needs {
                        below: indexed.iter().filter_map(|dim| dim.at(sizes)).min(),
                        divides: false,
                    },
                );
            }
            if divides(&node.op) {
                demand(
                    operands[1],
                    Needs {
                        below: None,
                        divides: true,
                    },
                );
            }
            let passes_on =
                matches!(node.op.kind(), Some(Kind::View | Kind::Move)) || node.op.is("cast");
            if let Some(own) = own
                && passes_on
            {
                for data in Args(&node.args[..1]).operands() {
                    demand(data, own);
                }
            }
        }
        needs
    }
}

/// Whether an op fails if its second operand is the integer 0.
fn divides(op: &Op) -> bool {
    let Op::Primitive(op) = op else { return false };
    op.scalar.integer.is_some_and(|apply| apply(1, 0).is_none())
}

fn sample(dtype: DType, shape: &[usize], needs: Needs, random: &mut Random) -> Result<Tensor> {
    let count = element_count(shape)?;
    let Some((least, most)) = dtype.range() else {
        let parts = count * dtype.size() / dtype.real().size();
        let values = collect(parts, (0..parts).map(|_| 2.0 * random.unit() - 1.0))?;
        return Tensor::from_shared(
            dtype,
            shape,
            Tensor::narrow(dtype.real(), &[parts], &values)?.shared_bytes(),
        );
    };
    let least = least as i64;
    let most = most.min(MAX_SIZE.into()) as i64;
    let integer = |offset: usize| match needs {
        Needs {
            below: Some(size), ..
        } if size > 1 => random.between(needs.divides.into(), most.min(size - 1)),
        Needs { below: Some(_), .. } => 0,
        Needs { divides: true, .. } => random.between(1, most.min(3)),
        _ if matches!(dtype, DType::U8 | DType::I8) => random.between(least, most),
        _ => (offset == 0 || random.below(8) > 0).into(),
    };
    Tensor::new(shape, collect(count, (0..count).map(integer))?)?.cast(dtype)
}
