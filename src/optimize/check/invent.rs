//! Makes graphs that a rule may match, from its pattern. A variable gets an arbitrary value or, as
//! a rule, a variation of the value that it had in an instance on which the rule fired.
//!
//! Most attempts are ill-typed or fail a guard. They are cheap, and are simply dropped.

use std::slice::from_ref;

use super::budget::Budget;
use super::data::{AWKWARD, Data};
use super::landmarks::Landmarks;
use super::probe::{Instance, Probe};
use super::vary::Variation;
use crate::dim::Dim;
use crate::lang::{
    self, Bindings, Clause, Expr, Foreign, Frame, Head, Op, Pattern, Repeat, Rule, Rules, Slot,
};
use crate::op::{Args, Context, NodeId, Sort, Type, Value};
use crate::random::Random;
use crate::tensor::DType::{self, Bool, F16, F32, F64, I32, I64};
use crate::tensor::MAX_RANK;

const USUAL_DTYPES: [DType; 8] = [F32, F32, F32, F32, F64, F16, I32, I64];

/// The highest rank, and the longest list, unless the rule itself names a higher one.
const USUAL_RANK: usize = 5;

/// An instance on which the rule fired, with the values of its variables.
pub struct Seed {
    pub instance: Instance,
    pub bindings: Bindings,
}

pub struct Maker<'a> {
    pub probe: Probe,
    pub landmarks: &'a Landmarks,
    pub random: &'a mut Random,
    /// Most tensors of an instance have this type or a part of it, so that they fit together.
    pub usual: Type,
    rule: &'a Rule,
    bindings: Bindings,
    /// What the variables were in the seed, and how their copies differ.
    seed: Option<(Bindings, Variation<'a>)>,
    /// Whether every axis gets a symbol of its own, and the constraints of the ops relate them.
    is_general: bool,
    /// Whether a special size may still be drawn. Two would make too large a tensor.
    may_be_special: bool,
    symbols: usize,
}

/// A parameter to fill.
#[derive(Clone, Copy)]
struct Place<'p> {
    name: &'p str,
    sort: Sort,
    /// The type of the op's first operand.
    first: Option<&'p Type>,
}

impl From<Sort> for Place<'_> {
    fn from(sort: Sort) -> Self {
        Self {
            name: "",
            sort,
            first: None,
        }
    }
}

impl<'a> Maker<'a> {
    pub fn new(
        rules: &Rules,
        rule: &'a Rule,
        landmarks: &'a Landmarks,
        random: &'a mut Random,
    ) -> Self {
        let mut maker = Self {
            probe: Probe::new(rules),
            usual: Type::new(F32, Vec::new()),
            rule,
            bindings: vec![None; rule.body.variables.len()],
            seed: None,
            is_general: random.below(5) == 0,
            may_be_special: landmarks.wants_special_size(random),
            symbols: 0,
            landmarks,
            random,
        };
        maker.usual.dtype = maker.dtype();
        let rank = maker.length();
        maker.usual.shape = match maker.random.below(4) {
            0 => vec![maker.small_size(); rank],
            1 => (0..rank)
                .map(|_| maker.random.between(1, 4).into())
                .collect(),
            _ => (0..rank).map(|_| maker.size()).collect(),
        };
        maker
    }

    /// An instance of the rule's pattern.
    pub fn invent(mut self) -> Option<Instance> {
        let sort = if self.rule.several_roots().is_some() {
            Sort::Tensors
        } else {
            Sort::Tensor
        };
        let left = self.fill(&self.rule.pattern, sort.into())?;
        let roots = Args(from_ref(&left)).operands().to_vec();
        Some(Instance {
            probe: self.probe,
            roots,
        })
    }

    /// An instance that is much like `seed`.
    pub fn vary(mut self, seed: &'a Seed) -> Option<Instance> {
        self.is_general = false;
        self.may_be_special = self.landmarks.wants_special_size(self.random);
        self.seed = Some((seed.bindings.clone(), self.variation(&seed.instance)?));
        self.invent()
    }

    fn type_of(&self, value: Option<&Value>) -> Option<Type> {
        let operands = Args(from_ref(value?)).operands();
        self.probe.info(*operands.first()?).ty.clone()
    }

    fn fill(&mut self, pattern: &Pattern, place: Place) -> Option<Value> {
        Some(match pattern {
            Pattern::Variable(slot) | Pattern::Splice(slot) => {
                if self.bindings[*slot].is_none() {
                    let old = self.seed.as_ref().and_then(|(seed, _)| seed[*slot].clone());
                    self.bindings[*slot] = Some(self.like(old, place)?);
                }
                self.bindings[*slot].clone()?
            }
            Pattern::Literal(value) => value.clone(),
            Pattern::List(items) => self.items(items, place)?.into(),
            Pattern::Op(head, patterns) => self.call(head, patterns)?.into(),
            Pattern::Chain(ops, links) => self.chain(ops, links)?,
            Pattern::Foreign { .. } => self.foreign(pattern)?.into(),
            Pattern::Dim(operator, operands) => {
                let place = Place {
                    sort: Sort::Dim,
                    ..place
                };
                let a = self.fill(&operands[0], place)?.as_dim()?.clone();
                let b = self.fill(&operands[1], place)?.as_dim()?.clone();
                operator.apply(&[a, b]).into()
            }
            Pattern::Either(branches) => {
                let branch = self.random.pick(branches);
                self.fill(branch, place)?
            }
            Pattern::Named(slot, inner) => {
                let value = self.fill(inner, place)?;
                self.bindings[*slot].get_or_insert(value).clone()
            }
            Pattern::Guarded(inner, guard) => {
                let value = self.fill(inner, place)?;
                match **inner {
                    Pattern::Variable(slot) => self.steer(slot, guard, place)?,
                    _ => value,
                }
            }
            Pattern::Repeat(_) => unreachable!("`each` stands only in a list"),
        })
    }

    fn call(&mut self, head: &Head, patterns: &[Pattern]) -> Option<NodeId> {
        let op = self.choose_op(head);
        let params = op.params();
        let mut args = Vec::new();
        for pattern in patterns {
            if let Pattern::Splice(slot) = pattern {
                let count = (params.len() + 1).checked_sub(patterns.len())?;
                let spliced = self.arguments(*slot, params.get(args.len()..args.len() + count)?)?;
                args.extend_from_slice(spliced.as_list()?);
                continue;
            }
            let &(name, sort) = params.get(args.len())?;
            let first = self.type_of(args.first());
            args.push(self.fill(
                pattern,
                Place {
                    name,
                    sort,
                    first: first.as_ref(),
                },
            )?);
        }
        lang::apply(&mut self.probe, op, args).ok()
    }

    /// The value of an `?args...` that stands for these parameters of an op.
    fn arguments(&mut self, slot: Slot, params: &[(&str, Sort)]) -> Option<Value> {
        if self.bindings[slot].is_some() {
            return self.bindings[slot].clone();
        }
        let seed = self.seed.as_ref().and_then(|(seed, _)| seed[slot].clone());
        let seed = seed
            .as_ref()
            .and_then(Value::as_list)
            .filter(|old| old.len() == params.len());
        let mut args = Vec::new();
        for (position, &(name, sort)) in params.iter().enumerate() {
            let first = self.type_of(args.first());
            let old = seed.map(|old| old[position].clone());
            args.push(self.like(
                old,
                Place {
                    name,
                    sort,
                    first: first.as_ref(),
                },
            )?);
        }
        Some(self.bindings[slot].insert(args.into()).clone())
    }

    fn choose_op<'h>(&mut self, head: &'h Head) -> &'h Op {
        let Head::Chosen(slot, ops) = head else {
            return &head.ops()[0];
        };
        if self.bindings[*slot].is_none() {
            // The arguments of a seed may fit only the op that it has.
            self.bindings[*slot] = match &self.seed {
                Some((seed, _)) if seed[*slot].is_some() && self.random.below(3) == 0 => {
                    seed[*slot].clone()
                }
                _ => Some(self.random.below(ops.len()).into()),
            };
        }
        let index = self.bindings[*slot].as_ref().and_then(Value::as_int);
        &ops[index.unwrap_or(0) as usize]
    }

    fn chain(&mut self, ops: &[Op; 2], links: &[(Pattern, bool)]) -> Option<Value> {
        let mut values: Vec<(Value, bool)> = Vec::new();
        for (link, inverted) in links {
            let first = values
                .iter()
                .find_map(|(value, _)| self.type_of(Some(value)));
            let place = Place {
                first: first.as_ref(),
                ..Sort::Tensor.into()
            };
            values.push((self.fill(link, place)?, *inverted));
        }
        // A chain matches in any order. One that starts with an inverted link is a reciprocal.
        let mut values = self.shuffled(values);
        let mut total = match values.iter().position(|&(_, inverted)| !inverted) {
            Some(first) => values.remove(first).0,
            None => Value::from(1),
        };
        for (value, inverted) in values {
            let op = &ops[usize::from(inverted)];
            total = lang::apply(&mut self.probe, op, vec![total, value])
                .ok()?
                .into();
        }
        Some(total)
    }

    fn foreign(&mut self, pattern: &Pattern) -> Option<NodeId> {
        let Pattern::Foreign {
            name,
            inputs,
            attributes,
            output,
        } = pattern
        else {
            return None;
        };
        let inputs = self.items(inputs, Sort::Tensors.into())?;
        let first = self.type_of(inputs.first());
        let mut foreign = Foreign {
            name: name.clone(),
            outputs: output + 1,
            ..Foreign::default()
        };
        for (key, pattern, default) in attributes {
            if default.is_some() && self.random.below(2) == 0 {
                continue;
            }
            // An attribute has no sort, so its name and its default must suggest one.
            let sort = match default {
                Some(Value::Float(_)) => Sort::Float,
                Some(Value::Text(_)) => Sort::Text,
                _ if key.ends_with('s') && &**key != "axis" => Sort::Axes,
                _ => Sort::Int,
            };
            let value = self.fill(
                pattern,
                Place {
                    name: key,
                    sort,
                    first: first.as_ref(),
                },
            )?;
            if value != Value::None {
                foreign.attributes.push((key.clone(), value));
            }
        }
        foreign.attributes.sort_by(|a, b| a.0.cmp(&b.0));
        let results = lang::call_foreign(&mut self.probe, foreign, inputs, &[]).ok()?;
        results.get(*output).copied()
    }

    /// The value of a variable. If `guard` refuses it, a constant that the guard names is tried.
    fn steer(&mut self, slot: Slot, guard: &Clause, place: Place) -> Option<Value> {
        let passes = |maker: &mut Self| {
            Frame::with(&mut maker.probe, maker.bindings.clone())
                .clause(guard)
                .is_ok()
        };
        if place.sort != Sort::Tensor || passes(self) {
            return self.bindings[slot].clone();
        }
        let ty = self.type_of(self.bindings[slot].as_ref())?;
        let dtype = place.first.unwrap_or(&ty).dtype;
        let mut named = Vec::new();
        guard.expr.walk(&mut |expr| {
            if matches!(expr, Expr::Literal(_) | Expr::Function(..)) {
                named.extend(
                    self.probe
                        .evaluate(expr, &self.bindings)
                        .ok()
                        .and_then(|value| value.as_float()),
                );
            }
        });
        let as_constant = self.constant(&ty);
        let scalars = named
            .iter()
            .filter_map(|&number| lang::array(dtype, &[], &[number.into()]).ok());
        let mut candidates: Vec<NodeId> = scalars
            .filter_map(|array| lang::constant(&mut self.probe, array).ok())
            .collect();
        candidates.extend(as_constant);
        for candidate in self.shuffled(candidates) {
            self.bindings[slot] = Some(candidate.into());
            if passes(self) {
                return Some(candidate.into());
            }
        }
        None
    }

    fn items(&mut self, patterns: &[Pattern], list: Place) -> Option<Vec<Value>> {
        let item = Place {
            sort: list.sort.item().unwrap_or(Sort::Any),
            ..list
        };
        let mut items = Vec::new();
        for pattern in patterns {
            match pattern {
                Pattern::Splice(_) => items
                    .extend_from_slice(self.fill(pattern, Place { name: "", ..list })?.as_list()?),
                Pattern::Repeat(repeat) => items.extend(self.repeats(repeat, item)?),
                _ => items.push(self.fill(pattern, item)?),
            }
        }
        Some(items)
    }

    fn repeats(&mut self, repeat: &Repeat, place: Place) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        for position in 0..self.length().max(1) {
            if let Some((seed, variation)) = &mut self.seed {
                // An item is like one of the seed's, but is a tensor of its own.
                for &(own, list) in &repeat.collected {
                    let values = seed[list]
                        .as_ref()
                        .and_then(Value::as_list)
                        .unwrap_or_default();
                    let value = values.get(position % values.len().max(1)).cloned();
                    seed[own] = value.filter(|value| *value != Value::None);
                    variation.forget(seed[own].as_ref());
                }
            }
            items.push(self.fill(&repeat.item, place)?);
            for &own in &repeat.own {
                self.bindings[own] = None;
            }
        }
        Some(items)
    }

    /// A copy of what a variable was in the seed. Two instances in three have one that is not.
    fn like(&mut self, old: Option<Value>, place: Place) -> Option<Value> {
        let Some((seed, mut variation)) = self.seed.take() else {
            return self.value(place);
        };
        let variables = seed.iter().flatten().count();
        let value = match &old {
            Some(old) if self.random.below(3 * variables / 2 + 1) > 0 => {
                self.copy_value(&mut variation, old, place.sort)
            }
            Some(Value::Tensor(old)) if self.random.below(3) == 0 => {
                let dtype = variation.ty(*old)?.dtype;
                self.constant(&Type::new(dtype, Vec::new()))
                    .map(Value::from)
            }
            Some(Value::Tensor(old)) => {
                self.usual = variation.ty(*old)?;
                let is_constant = variation.is_constant(*old) && self.random.below(4) > 0;
                let ty = self.usual.clone();
                if is_constant {
                    self.constant(&ty)
                } else {
                    self.tensor(ty.dtype)
                }
                .map(Value::from)
            }
            Some(Value::List(items)) if !items.is_empty() && self.random.below(2) == 0 => {
                let mut items = self
                    .copy_value(&mut variation, &items[..].into(), place.sort)?
                    .as_list()?
                    .to_vec();
                let position = self.random.below(items.len());
                items[position] = self.value(Place {
                    sort: place.sort.item()?,
                    ..place
                })?;
                Some(items.into())
            }
            _ => self.value(place),
        };
        self.seed = Some((seed, variation));
        value
    }

    /// An arbitrary argument, of a kind that the parameter's name and sort suggest.
    fn value(&mut self, place: Place) -> Option<Value> {
        let like = place.first.unwrap_or(&self.usual).clone();
        let rank = like.rank();
        let spatial = rank.saturating_sub(2);
        Some(match (place.sort, place.name) {
            (Sort::Tensor, "condition") => self.tensor(Bool)?.into(),
            (Sort::Tensor, "indices") => {
                let dtype = if self.usual.dtype.is_integer() {
                    self.usual.dtype
                } else {
                    I64
                };
                self.tensor(dtype)?.into()
            }
            (Sort::Tensor, _) if like.dtype == Bool => self.tensor(self.usual.dtype)?.into(),
            (Sort::Tensor, _) => self.tensor(like.dtype)?.into(),
            (Sort::Tensors, name) => {
                // Only a `?rest...`, which has no name, may be empty.
                let count = if name.is_empty() {
                    self.random.below(3)
                } else {
                    self.length().max(1)
                };
                let tensors = (0..count).map(|_| self.tensor(self.usual.dtype));
                tensors.collect::<Option<Vec<_>>>()?.into()
            }
            (Sort::Axis, _) => self.random.below(rank.max(1)).into(),
            (Sort::Axes, "order") => self.shuffled(Vec::from_iter(0..rank)).into(),
            (Sort::Axes, _) => self.axes(rank).into(),
            (Sort::Dims, "shape") => self.regrouped(like.shape).into(),
            (Sort::Dims, "pads") => Value::list((0..2 * spatial).map(|_| self.integer(0))),
            (Sort::Dims, _) => Value::list((0..rank).map(|_| self.integer(0))),
            (Sort::Ints, _) => Value::list((0..spatial).map(|_| self.integer(1))),
            (Sort::Dim, _) => match self.random.below(6) {
                0 | 1 if rank > 0 => self.random.pick(&like.shape).into(),
                2 => self.fresh_size().into(),
                3 => self.size().into(),
                _ => self.integer(0).into(),
            },
            (Sort::Int | Sort::Any, _) => match self.random.below(6) {
                0 => self.random.between(-3, 0).into(),
                _ => self.integer(1).into(),
            },
            (Sort::Float, _) => {
                let named = &self.landmarks.numbers[..];
                let usual = named.is_empty() || self.random.below(2) == 0;
                (*self.random.pick(if usual {
                    &[1e-3, 0.5, 1.0, 2.0, 0.0, -1.0]
                } else {
                    named
                }))
                .into()
            }
            (Sort::List, _) => Value::list::<Value>([]),
            (Sort::Bool, _) => (self.random.below(2) == 0).into(),
            (Sort::DType, _) => self.dtype().into(),
            (Sort::Text, _) if !self.landmarks.texts.is_empty() => {
                self.random.pick(&self.landmarks.texts).clone()
            }
            _ => return None,
        })
    }

    fn dtype(&mut self) -> DType {
        *match self.random.below(6) {
            0 if !self.landmarks.dtypes.is_empty() => self.random.pick(&self.landmarks.dtypes),
            1 | 2 => self.random.pick(&DType::ALL),
            _ => self.random.pick(&USUAL_DTYPES),
        }
    }

    /// A rank, or the length of a list.
    fn length(&mut self) -> usize {
        match self
            .landmarks
            .near_integer(self.random)
            .map(usize::try_from)
        {
            Some(Ok(length @ USUAL_RANK..=9)) if length <= MAX_RANK => length,
            _ => self.random.below(USUAL_RANK + 1),
        }
    }

    /// A parameter such as a stride or a pad, which is mostly `least`.
    fn integer(&mut self, least: i64) -> i64 {
        match self.random.below(8) {
            0 => self
                .landmarks
                .near_integer(self.random)
                .unwrap_or(least + 3),
            1 => least + 2,
            2..=4 => least + 1,
            _ => least,
        }
    }

    fn axes(&mut self, rank: usize) -> Vec<usize> {
        let mut axes = Vec::from_iter(0..rank);
        if self.random.below(4) > 0 {
            axes.retain(|_| self.random.below(2) == 0);
        }
        if self.random.below(4) == 0 {
            self.shuffled(axes)
        } else {
            axes
        }
    }

    pub fn fresh_size(&mut self) -> Dim {
        self.symbols += 1;
        Dim::symbol(&format!("S{}", self.symbols))
    }

    fn small_size(&mut self) -> Dim {
        match self.random.below(13) {
            0..5 => (*self.random.pick(&["A", "A", "B", "B", "C"])).into(),
            _ => (*self.random.pick(&[0, 1, 1, 2, 2, 3, 3, 4])).into(),
        }
    }

    pub fn size(&mut self) -> Dim {
        if self.may_be_special && self.random.below(2) == 0 {
            self.may_be_special = false;
            return self.landmarks.special_size(self.random).into();
        }
        self.small_size()
    }

    fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        for at in 1..items.len() {
            items.swap(at, self.random.below(at + 1));
        }
        items
    }

    /// A shape that `shape` may be reshaped or expanded to.
    fn regrouped(&mut self, mut shape: Vec<Dim>) -> Vec<Dim> {
        let at = self.random.below(shape.len() + 1);
        match self.random.below(7) {
            0 => return self.shuffled(shape),
            1 => shape.insert(at, 1.into()),
            2 if at + 1 < shape.len() => shape[at] = shape.remove(at + 1) * &shape[at],
            3 => shape.retain(|size| !size.is(1)),
            4 => shape.insert(0, self.size()),
            5 => {
                for size in shape.iter_mut().filter(|size| size.is(1)) {
                    *size = self.size();
                }
            }
            _ => {}
        }
        shape
    }

    /// An input or a constant, whose shape is the usual one or, as a rule, broadcasts with it.
    fn tensor(&mut self, dtype: DType) -> Option<NodeId> {
        let mut ty = Type::new(dtype, self.usual.shape.clone());
        let at = self.random.below(ty.rank() + 1);
        match self.random.below(10) {
            0 => ty.shape.clear(),
            1 => ty.shape = ty.shape.split_off(at),
            2 if at < ty.rank() => ty.shape[at] = 1.into(),
            3 if at < ty.rank() => ty.shape[at] = self.size(),
            4 => ty.shape.insert(at, self.size()),
            5 => ty.shape = self.shuffled(ty.shape),
            _ => {}
        }
        if self.is_general {
            ty.shape.fill_with(|| self.fresh_size());
        }
        match self.random.below(8) {
            0 => self.constant(&Type::new(dtype, Vec::new())),
            1 if ty.static_shape().is_some() => self.constant(&ty),
            _ => self.probe.input(dtype, &ty.shape).ok(),
        }
    }

    /// Half of these have one value throughout, which is what guards can read.
    pub fn constant(&mut self, ty: &Type) -> Option<NodeId> {
        let mut data = match self.random.below(12) {
            0..3 if !self.landmarks.numbers.is_empty() => Data::Among(&self.landmarks.numbers),
            3 => Data::Ordinary,
            // Masks hold these, in models whose data is all finite.
            4..7 => Data::Among(&[f64::NEG_INFINITY, f64::NEG_INFINITY, f64::INFINITY, 0.0]),
            7 => *self.random.pick(&[Data::Large, Data::Tiny, Data::Edges]),
            _ => Data::Among(AWKWARD),
        };
        if self.rule.rounds && data == Data::Edges && ty.dtype.range().is_none() {
            data = Data::Large;
        }
        let shape = ty.static_shape().filter(|shape| Budget::could_run(shape))?;
        let array = if self.random.below(2) == 0 {
            let count = shape.iter().product();
            data.tensor(ty.dtype, &[], self.random)
                .ok()?
                .select(&shape, std::iter::repeat_n(0, count))
        } else {
            data.tensor(ty.dtype, &shape, self.random)
        };
        lang::constant(&mut self.probe, array.ok()?).ok()
    }
}
