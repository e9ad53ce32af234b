//! Makes the most general instance of a pattern, for one choice of its ranks, axes, ops and arms.
//!
//! Every size and every integer or float parameter is a fresh variable.

use super::eval::Frame;
use super::path::{Outcome, Path, Source, Stop, Symbolic};
use super::primitives;
use super::terms::Term;
use crate::lang::{Head, Op, Pattern, Repeat};
use crate::op::Sort;
use crate::tensor::DType;

/// The highest rank of a pattern's variable, and the most items of a list that a variable stands for.
pub const MAX_RANK: usize = 4;

/// The most items of a `?rest...` or of an epilogue, and the most times that an `each` repeats.
const MAX_SPLICED: usize = 2;
const MAX_REPEATS: usize = 3;

/// The parameter that a pattern fills, and what its op is known to demand of it.
#[derive(Clone, Copy)]
pub struct Place {
    sort: Sort,
    /// The length of a list.
    length: Option<usize>,
    /// The rank of a tensor, or the number of axes to choose from.
    rank: Option<usize>,
    is_epilogue: bool,
    /// All the texts that it takes, if they are known.
    texts: &'static [&'static str],
}

impl From<Sort> for Place {
    fn from(sort: Sort) -> Self {
        Self {
            sort,
            length: None,
            rank: None,
            is_epilogue: false,
            texts: &[],
        }
    }
}

impl Path<'_> {
    pub fn instance(
        &mut self,
        frame: &mut Frame,
        pattern: &Pattern,
        place: Place,
    ) -> Outcome<Symbolic> {
        self.step()?;
        match pattern {
            Pattern::Variable(slot) | Pattern::Splice(slot) => {
                if let Some(bound) = &frame[*slot] {
                    return Ok(bound.clone());
                }
                let value = self.arbitrary(place)?;
                Ok(frame[*slot].insert(value).clone())
            }
            Pattern::Literal(literal) => {
                let value = self.lift(literal)?;
                if place.sort != Sort::Tensor {
                    return Ok(value);
                }
                let dtype = self.dtypes.fresh();
                Ok(Symbolic::Tensor(self.listed(
                    dtype,
                    Vec::new(),
                    vec![value],
                )?))
            }
            Pattern::List(items) => self.item_instances(frame, items, place),
            Pattern::Op(head, patterns) => {
                let op = match head {
                    Head::Fixed(op) => op,
                    Head::Chosen(slot, ops) => {
                        if frame[*slot].is_none() {
                            let index = self.choose(ops.len())?;
                            frame[*slot] = Some(Symbolic::Int(self.terms.int(index as i64)));
                        }
                        self.chosen(frame, head)?
                    }
                };
                self.call_instance(frame, op, patterns)
            }
            Pattern::Chain(ops, links) => self.chain_instance(frame, ops, links),
            Pattern::Dim(operator, operands) => {
                let a = self
                    .instance(frame, &operands[0], Sort::Dim.into())?
                    .int()?;
                let b = self
                    .instance(frame, &operands[1], Sort::Dim.into())?
                    .int()?;
                Ok(Symbolic::Int(self.operate(*operator, a, b)?))
            }
            Pattern::Either(branches) => {
                let branch = &branches[self.choose(branches.len())?];
                self.instance(frame, branch, place)
            }
            Pattern::Named(slot, inner) => {
                let value = if self.hidden.hides(pattern) && place.sort == Sort::Tensor {
                    self.arbitrary(place)?
                } else {
                    self.instance(frame, inner, place)?
                };
                if let Some(earlier) = frame[*slot].replace(value.clone()) {
                    let same = self.equal(&earlier, &value)?;
                    self.assume(same.if_true)?;
                }
                Ok(value)
            }
            Pattern::Guarded(inner, clause) => {
                let value = self.instance(frame, inner, place)?;
                let guard = self.truth(frame, &clause.expr)?;
                self.assume_by_cases(guard.if_true)?;
                Ok(value)
            }
            Pattern::Foreign { .. } => Err(Stop::Unproved("its pattern has a foreign op".into())),
            Pattern::Repeat(_) => unreachable!("`each` stands only in a list"),
        }
    }

    /// Over the reals one association stands for all. The divisors come last, as they do in the
    /// only quotient of integers that a chain matches.
    fn chain_instance(
        &mut self,
        frame: &mut Frame,
        ops: &[Op; 2],
        links: &[(Pattern, bool)],
    ) -> Outcome<Symbolic> {
        let mut values = Vec::new();
        for (link, inverted) in links {
            values.push((self.instance(frame, link, Sort::Tensor.into())?, *inverted));
        }
        values.sort_by_key(|&(_, inverted)| inverted);
        // Only a reciprocal has nothing but inverted links.
        let mut total = if values[0].1 {
            Symbolic::Int(Term::ONE)
        } else {
            values.remove(0).0
        };
        for (value, inverted) in values {
            total = Symbolic::Tensor(self.apply(&ops[usize::from(inverted)], vec![total, value])?);
        }
        Ok(total)
    }

    fn call_instance(
        &mut self,
        frame: &mut Frame,
        op: &Op,
        patterns: &[Pattern],
    ) -> Outcome<Symbolic> {
        if let [Pattern::Splice(slot), epilogue] = patterns
            && self.hidden.hides_operands(*slot)
        {
            if frame[*slot].is_none() {
                frame[*slot] = Some(Symbolic::List([self.fresh_step()].into()));
            }
            let mut args = self
                .instance(frame, &patterns[0], Sort::List.into())?
                .list()?
                .to_vec();
            let place = Place {
                is_epilogue: true,
                ..Sort::List.into()
            };
            args.push(self.instance(frame, epilogue, place)?);
            return Ok(Symbolic::Tensor(self.apply_to_hidden(op, &args)?));
        }
        let params = op.params();
        let is_splice = |pattern: &&Pattern| matches!(pattern, Pattern::Splice(_));
        let has_repeat = patterns
            .iter()
            .any(|pattern| matches!(pattern, Pattern::Repeat(_)));
        if has_repeat || patterns.iter().filter(is_splice).count() > 1 {
            return Err(Stop::Unproved(
                "the arguments of an op can be matched in several ways".into(),
            ));
        }
        let mut args = Vec::new();
        for pattern in patterns {
            let Pattern::Splice(slot) = pattern else {
                let place = self.next_place(op, &args)?;
                args.push(self.instance(frame, pattern, place)?);
                continue;
            };
            let first = args.len();
            if let Some(bound) = &frame[*slot] {
                args.extend_from_slice(bound.list()?);
                continue;
            }
            for _ in patterns.len()..=params.len() {
                let place = self.next_place(op, &args)?;
                args.push(self.arbitrary(place)?);
            }
            frame[*slot] = Some(Symbolic::List(args[first..].into()));
        }
        Ok(Symbolic::Tensor(self.apply(op, args)?))
    }

    /// The parameter of `op` that follows `args`.
    fn next_place(&mut self, op: &Op, args: &[Symbolic]) -> Outcome<Place> {
        let &(name, sort) = op.params().get(args.len()).ok_or(Stop::Stuck)?;
        let mut place = Place::from(sort);
        place.is_epilogue = name == "epilogue" && sort == Sort::List;
        let first = Symbolic::operands(args)
            .first()
            .map(|&first| self.shape(first).len());
        match (op, first) {
            (Op::Primitive(primitive), Some(rank)) if sort != Sort::Tensor => {
                place.length = primitives::list_length(primitive, name, rank);
                place.texts = primitives::texts(name);
                place.rank = Some(rank);
            }
            (Op::Primitive(_), _) => {}
            // The axis of a composite may be one of its result, which may have more of them.
            (_, _) if matches!(sort, Sort::Axis | Sort::Axes) => {
                place.rank = Some(MAX_RANK.max(first.unwrap_or(0)) + 1);
            }
            (Op::Composite(composite), Some(rank)) if composite.builtin => {
                place.length = primitives::window_length(&composite.name, name, rank);
            }
            _ => {}
        }
        if op.is("concat") && sort == Sort::Tensors {
            place.rank = Some(self.choose(MAX_RANK + 1)?);
        }
        Ok(place)
    }

    fn item_instances(
        &mut self,
        frame: &mut Frame,
        patterns: &[Pattern],
        list: Place,
    ) -> Outcome<Symbolic> {
        let item = Place {
            sort: list.sort.item().unwrap_or(Sort::Any),
            length: None,
            is_epilogue: false,
            ..list
        };
        let mut items = Vec::new();
        for pattern in patterns {
            match pattern {
                Pattern::Splice(slot) => {
                    let mut place = list;
                    if frame[*slot].is_none() {
                        let most = if list.sort == Sort::Tensors {
                            MAX_SPLICED
                        } else {
                            MAX_RANK
                        };
                        place.length = Some(self.choose(most + 1)?);
                    }
                    items.extend_from_slice(self.instance(frame, pattern, place)?.list()?);
                }
                Pattern::Repeat(repeat) => items.extend(self.repeats(frame, repeat, item)?),
                _ => items.push(self.instance(frame, pattern, item)?),
            }
        }
        Ok(Symbolic::List(items.into()))
    }

    fn repeats(
        &mut self,
        frame: &mut Frame,
        repeat: &Repeat,
        place: Place,
    ) -> Outcome<Vec<Symbolic>> {
        let mut items = Vec::new();
        let mut collected = vec![Vec::new(); repeat.collected.len()];
        for _ in 0..=self.choose(MAX_REPEATS)? {
            items.push(self.instance(frame, &repeat.item, place)?);
            for (values, &(own, _)) in collected.iter_mut().zip(&repeat.collected) {
                values.push(frame[own].clone().unwrap_or(Symbolic::NONE));
            }
            for &own in &repeat.own {
                frame[own] = None;
            }
        }
        for (values, &(_, slot)) in collected.into_iter().zip(&repeat.collected) {
            let list = Symbolic::List(values.into());
            if let Some(earlier) = frame[slot].replace(list.clone()) {
                let same = self.equal(&earlier, &list)?;
                self.assume(same.if_true)?;
            }
        }
        Ok(items)
    }

    /// Any value that fits `place`.
    pub fn arbitrary(&mut self, place: Place) -> Outcome<Symbolic> {
        if place.is_epilogue {
            let count = self.choose(MAX_SPLICED + 1)?;
            return Ok(Symbolic::List(
                (0..count).map(|_| self.fresh_step()).collect(),
            ));
        }
        if let Some(sort) = place.sort.item() {
            return self.arbitrary_list(place, sort);
        }
        Ok(match place.sort {
            Sort::Tensor => {
                let rank = match place.rank {
                    Some(rank) => rank,
                    None => self.choose(MAX_RANK + 1)?,
                };
                let mut shape = Vec::new();
                for _ in 0..rank {
                    let size = self.fresh_int();
                    let natural = self.terms.at_most(Term::ZERO, size);
                    self.assume(natural)?;
                    shape.push(size);
                }
                let dtype = self.dtypes.fresh();
                Symbolic::Tensor(self.add_node(Source::Input, Vec::new(), dtype, shape.into()))
            }
            Sort::Int | Sort::Dim => Symbolic::Int(self.fresh_int()),
            Sort::Axis => {
                let axis = self.choose(place.rank.unwrap_or(MAX_RANK))?;
                Symbolic::Int(self.terms.int(axis as i64))
            }
            Sort::Float => Symbolic::Float(self.fresh_element(DType::F64.into())),
            Sort::Bool => (self.choose(2)? == 0).into(),
            Sort::DType => Symbolic::DType(self.dtypes.fresh()),
            Sort::Text if !place.texts.is_empty() => {
                Symbolic::Fixed(place.texts[self.choose(place.texts.len())?].into())
            }
            Sort::Text => return Err(Stop::Unproved("a variable stands for a text".into())),
            _ => {
                return Err(Stop::Unproved(
                    "a variable stands for a value of any sort".into(),
                ));
            }
        })
    }

    fn arbitrary_list(&mut self, list: Place, sort: Sort) -> Outcome<Symbolic> {
        let axes = list.rank.unwrap_or(MAX_RANK);
        let length = match list.length {
            Some(length) => length,
            None if sort == Sort::Axis => self.choose(axes.min(MAX_RANK) + 1)?,
            None => self.choose(MAX_RANK + 1)?,
        };
        let mut unused: Vec<usize> = (0..axes).collect();
        let mut items = Vec::new();
        for _ in 0..length {
            if sort == Sort::Axis {
                let axis = unused.remove(self.choose(unused.len())?);
                items.push(Symbolic::Int(self.terms.int(axis as i64)));
            } else {
                let length = None;
                items.push(self.arbitrary(Place {
                    sort,
                    length,
                    ..list
                })?);
            }
        }
        Ok(Symbolic::List(items.into()))
    }
}
