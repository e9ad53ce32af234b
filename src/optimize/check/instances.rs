//! Makes graphs that a rule may match: from its pattern alone, or by varying one of its examples.
//!
//! Most attempts are ill-typed or fail a guard. They are cheap, and are simply dropped.

use rustc_hash::FxHashMap;

use super::probe::{ASSUMED, Probe};
use super::trial::{AWKWARD, numbers};
use crate::dim::{Condition, Dim};
use crate::lang::{self, Foreign, Head, Op, Pattern, Rule, Rules};
use crate::op::{CONSTANT, Context, INPUT, NodeId, RESULT, Sort, Type, Value};
use crate::random::Random;
use crate::tensor::DType::{self, Bool, C64, F16, F32, F64, I8, I32, I64, U8};

const DTYPES: [DType; 14] = [
    F32, F32, F32, F32, F32, F32, F64, F16, I32, I64, I8, U8, Bool, C64,
];

pub struct Maker<'a> {
    probe: Probe,
    rule: &'a Rule,
    random: &'a mut Random,
    bindings: Vec<Option<Value>>,
    /// Most tensors of an instance have this type or a part of it, so that they fit together.
    usual: Type,
}

/// A parameter to fill: its name, its sort, and the type of the op's first operand.
#[derive(Clone, Copy)]
struct Place<'p>(&'p str, Sort, Option<&'p Type>);

impl<'a> Maker<'a> {
    pub fn new(rules: &Rules, rule: &'a Rule, random: &'a mut Random) -> Self {
        let (bindings, usual) = (
            vec![None; rule.body.variables.len()],
            Type::new(*random.pick(&DTYPES), Vec::new()),
        );
        let mut maker = Self {
            probe: Probe::new(rules),
            rule,
            random,
            bindings,
            usual,
        };
        let (rank, size, style) = (maker.random.below(5), maker.size(), maker.random.below(4));
        let size = |_| match style {
            0 => size.clone(),
            1 => maker.random.between(1, 4).into(),
            _ => maker.size(),
        };
        maker.usual.shape = (0..rank).map(size).collect();
        maker
    }

    /// An instance of the rule's pattern.
    pub fn invent(mut self) -> Option<(Probe, NodeId)> {
        let root = self
            .fill(&self.rule.pattern, Place("", Sort::Tensor, None))?
            .as_tensor()?;
        Some((self.probe, root))
    }

    /// A copy of an example with another dtype, other sizes, and a few other arguments and ops.
    pub fn vary(mut self, (seed, root): &(Probe, NodeId)) -> Option<(Probe, NodeId)> {
        let graph = seed.builder.graph();
        let nodes = graph.needed_by([*root], &|_| true);
        let sizes = graph
            .nodes
            .iter()
            .filter_map(|node| node.info.ty.as_ref())
            .flat_map(|ty| &ty.shape);
        let sizes: Vec<&Dim> = sizes.filter(|size| size.parts().is_none()).collect();
        let change = (!sizes.is_empty() && self.random.below(2) == 0)
            .then(|| (*self.random.pick(&sizes), self.size()));
        let resize = |dim: &Dim| {
            change
                .as_ref()
                .map_or_else(|| dim.clone(), |(old, new)| replaced(dim, old, new))
        };
        let dtypes = (
            nodes.iter().find_map(|&id| graph.ty(id)).map(|ty| ty.dtype),
            self.usual.dtype,
        );
        let retypes = self.random.below(2) == 0;
        let retype = |dtype: DType| {
            if retypes && Some(dtype) == dtypes.0 {
                dtypes.1
            } else {
                dtype
            }
        };
        let assumed = graph
            .constraints()
            .iter()
            .filter(|constraint| constraint.source() == ASSUMED);
        for constraint in assumed.filter(|_| self.random.below(4) > 0) {
            self.probe
                .require(Condition(
                    constraint
                        .condition
                        .0
                        .iter()
                        .map(|case| case.map(resize))
                        .collect(),
                ))
                .ok()?;
        }

        let mut copies = FxHashMap::default();
        for &id in &nodes {
            let (node, rarely) = (graph.node(id), 2 * nodes.len());
            let ty = graph
                .ty(id)
                .map(|ty| Type::new(retype(ty.dtype), ty.shape.iter().map(resize).collect()));
            let copy = match (ty, &node.info.constant) {
                (Some(ty), _)
                    if node.args().operands().is_empty() && self.random.below(rarely) == 0 =>
                {
                    self.usual = ty;
                    self.tensor(self.usual.dtype)?
                }
                (Some(ty), _) if node.op.is(INPUT) => self.input(&ty)?,
                (Some(ty), Some(array)) if node.op.is(CONSTANT) => match ty.static_shape() {
                    Some(shape) if shape == array.shape() => {
                        lang::constant(&mut self.probe, array.cast(ty.dtype).ok()?).ok()?
                    }
                    _ => self.constant(&ty)?,
                },
                _ => {
                    let (op, mut args) = (self.peer_of(&node.op), Vec::new());
                    for (at, arg) in node.args.iter().enumerate() {
                        let first = self.type_of(args.first());
                        args.push(match (op.params().get(at), arg) {
                            (Some(&(name, sort)), _)
                                if !op.is(RESULT)
                                    && arg.as_tensor().is_none()
                                    && self.random.below(rarely) == 0 =>
                            {
                                self.value(Place(name, sort, first.as_ref()))?
                            }
                            (_, Value::DType(dtype)) => retype(*dtype).into(),
                            (Some((_, Sort::Axis | Sort::Axes | Sort::Int | Sort::Ints)), _) => {
                                arg.clone()
                            }
                            _ => arg.map(&|operand| copies[&operand], &resize),
                        });
                    }
                    self.probe.builder.repeat(&op, args).ok()?
                }
            };
            copies.insert(id, copy);
        }
        Some((self.probe, copies[root]))
    }

    /// `op`, or at times another op of a `for` clause that it is in.
    fn peer_of(&mut self, op: &Op) -> Op {
        let mut families = Vec::new();
        self.rule.pattern.walk(&mut |pattern| {
            if let Pattern::Op(Head::Chosen(slot, ops), _) = pattern {
                families.extend(ops.contains(op).then_some((*slot, ops)));
            }
        });
        families
            .first()
            .filter(|_| self.random.below(3) > 0)
            .map_or(op, |(slot, ops)| self.choose(*slot, ops))
            .clone()
    }

    fn choose<'o>(&mut self, slot: usize, ops: &'o [Op]) -> &'o Op {
        let index = self.bindings[slot].get_or_insert_with(|| self.random.below(ops.len()).into());
        &ops[index.as_int().unwrap_or(0) as usize]
    }

    fn type_of(&self, value: Option<&Value>) -> Option<Type> {
        self.probe
            .info(
                *crate::op::Args(std::slice::from_ref(value?))
                    .operands()
                    .first()?,
            )
            .ty
            .clone()
    }

    fn fill(&mut self, pattern: &Pattern, place: Place) -> Option<Value> {
        Some(match pattern {
            Pattern::Variable(slot) | Pattern::Splice(slot) => {
                if self.bindings[*slot].is_none() {
                    self.bindings[*slot] = Some(self.value(place)?);
                }
                self.bindings[*slot].clone()?
            }
            Pattern::Literal(value) => value.clone(),
            Pattern::List(items) => self.items(items, place)?.into(),
            Pattern::Op(head, patterns) => {
                let op = if let Head::Chosen(slot, ops) = head {
                    self.choose(*slot, ops)
                } else {
                    &head.ops()[0]
                };
                let mut args = Vec::new();
                for (pattern, (name, sort)) in patterns.iter().zip(op.params()) {
                    let first = self.type_of(args.first());
                    args.push(self.fill(pattern, Place(name, sort, first.as_ref()))?);
                }
                lang::apply(&mut self.probe, op, args).ok()?.into()
            }
            Pattern::Chain(ops, links) => {
                let mut total = None;
                for (link, inverted) in links {
                    let link = self.fill(link, Place("", Sort::Tensor, None))?;
                    total = Some(match total.or(inverted.then(|| 1.into())) {
                        Some(total) => lang::apply(
                            &mut self.probe,
                            &ops[usize::from(*inverted)],
                            vec![total, link],
                        )
                        .ok()?
                        .into(),
                        None => link,
                    });
                }
                total?
            }
            Pattern::Foreign {
                name,
                inputs,
                attributes,
                output,
            } => {
                let inputs = self.items(inputs, Place("", Sort::Tensors, None))?;
                let mut foreign = Foreign {
                    name: name.clone(),
                    outputs: output + 1,
                    ..Foreign::default()
                };
                for (key, pattern, _) in attributes.iter().filter(|attribute| attribute.2.is_none())
                {
                    let sort = if key.ends_with('s') && &**key != "axis" {
                        Sort::Axes
                    } else {
                        Sort::Int
                    };
                    let first = self.type_of(inputs.first());
                    foreign.attributes.push((
                        key.clone(),
                        self.fill(pattern, Place(key, sort, first.as_ref()))?,
                    ));
                }
                foreign.attributes.sort_by(|a, b| a.0.cmp(&b.0));
                lang::call_foreign(&mut self.probe, foreign, inputs, &[]).ok()?[*output].into()
            }
            Pattern::Dim(operator, operands) => {
                let [a, b] = operands
                    .each_ref()
                    .map(|operand| self.fill(operand, Place("", Sort::Dim, place.2)));
                operator
                    .apply(&[a?.as_dim()?.clone(), b?.as_dim()?.clone()])
                    .into()
            }
            Pattern::Either(branches) => {
                let branch = self.random.pick(branches);
                self.fill(branch, place)?
            }
            Pattern::Named(slot, inner) => {
                let value = self.fill(inner, place)?;
                self.bindings[*slot].get_or_insert(value).clone()
            }
            Pattern::Guarded(inner, _) => self.fill(inner, place)?,
            Pattern::Repeat(_) => return None,
        })
    }

    fn items(
        &mut self,
        patterns: &[Pattern],
        Place(name, sort, first): Place,
    ) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        for pattern in patterns {
            match pattern {
                Pattern::Splice(_) => {
                    items.extend_from_slice(self.fill(pattern, Place("", sort, first))?.as_list()?)
                }
                _ => items.push(self.fill(pattern, Place(name, sort.item()?, first))?),
            }
        }
        Some(items)
    }

    /// An arbitrary argument, of a kind that the parameter's name and sort suggest.
    fn value(&mut self, Place(name, sort, first): Place) -> Option<Value> {
        let shape = first.unwrap_or(&self.usual).shape.clone();
        let (rank, spatial) = (shape.len(), shape.len().saturating_sub(2));
        let small = |random: &mut Random, count, least| {
            Value::list((0..count).map(|_| random.between(least, 2)))
        };
        Some(match (sort, name) {
            (Sort::Tensor, "condition") => self.tensor(Bool)?.into(),
            (Sort::Tensor, "indices") => self.tensor(I64)?.into(),
            (Sort::Tensor, _) => self
                .tensor(
                    first
                        .filter(|ty| ty.dtype != Bool)
                        .unwrap_or(&self.usual)
                        .dtype,
                )?
                .into(),
            (Sort::Tensors, _) => {
                let count = self.random.below(3) + usize::from(!name.is_empty());
                (0..count)
                    .map(|_| self.tensor(self.usual.dtype))
                    .collect::<Option<Vec<_>>>()?
                    .into()
            }
            (Sort::Axis, _) => self.random.below(rank.max(1)).into(),
            (Sort::Axes, "order") => self.shuffled(Vec::from_iter(0..rank)).into(),
            (Sort::Axes, _) => Value::list((0..rank).filter(|_| self.random.below(2) == 0)),
            (Sort::Dims, "shape") => self.regrouped(shape).into(),
            (Sort::Dims, "pads") => small(self.random, 2 * spatial, 0),
            (Sort::Dims, _) => small(self.random, rank, 0),
            (Sort::Ints, _) => small(self.random, spatial, 1),
            (Sort::Dim, _) if rank > 0 && self.random.below(3) == 0 => {
                self.random.pick(&shape).into()
            }
            (Sort::Dim, _) => self.random.between(0, 3).into(),
            (Sort::Int | Sort::Any, _) => (*self.random.pick(&[1, 1, 1, 2, -1, 0])).into(),
            (Sort::Float, _) => (*self.random.pick(&[1e-3, 0.5, 1.0, 2.0])).into(),
            (Sort::Bool, _) => (self.random.below(2) == 0).into(),
            (Sort::DType, _) => (*self.random.pick(&DTYPES[5..])).into(),
            _ => return None,
        })
    }

    fn size(&mut self) -> Dim {
        let word = *self.random.pick(&[
            "A", "A", "B", "B", "C", "0", "1", "1", "2", "2", "3", "3", "4",
        ]);
        word.parse().expect("these are sizes")
    }

    fn shuffled<T>(&mut self, mut items: Vec<T>) -> Vec<T> {
        (1..items.len()).for_each(|at| items.swap(at, self.random.below(at + 1)));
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
            5 => shape
                .iter_mut()
                .filter(|size| size.is(1))
                .for_each(|size| *size = self.size()),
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
        match self.random.below(8) {
            0 => self.constant(&Type::new(dtype, Vec::new())),
            1 => self.constant(&ty).or_else(|| self.input(&ty)),
            _ => self.input(&ty),
        }
    }

    fn input(&mut self, ty: &Type) -> Option<NodeId> {
        let name = format!("x{}", self.probe.builder.graph().inputs.len());
        self.probe.builder.input(&name, ty.dtype, &ty.shape).ok()
    }

    fn constant(&mut self, ty: &Type) -> Option<NodeId> {
        let choices = if self.random.below(2) == 0 {
            std::slice::from_ref(self.random.pick(AWKWARD))
        } else {
            AWKWARD
        };
        let data = numbers(ty.dtype, &ty.static_shape()?, choices, self.random).ok()?;
        lang::constant(&mut self.probe, data).ok()
    }
}

/// `dim` with `new` for a symbol `old` within it, or for an integer `old` that is all of it.
fn replaced(dim: &Dim, old: &Dim, new: &Dim) -> Dim {
    match dim.parts().filter(|_| old.as_symbol().is_some()) {
        Some((operator, operands)) => operator.apply(&Vec::from_iter(
            operands.iter().map(|part| replaced(part, old, new)),
        )),
        None => if dim == old { new } else { dim }.clone(),
    }
}
