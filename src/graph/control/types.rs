//! The types that flow out of bodies.

use super::{Control, Flow};
use crate::dim::Dim;
use crate::graph::partial::{PartialType, Substitution};
use crate::graph::{Graph, Input};
use crate::op::{Context, Info, Type, Value};

impl Control {
    /// What is known of each result, in the terms of the graph that has these operands.
    pub fn result_types(&self, outer: &dyn Context, args: &[Value]) -> Vec<Option<PartialType>> {
        let operands: Vec<Option<&Info>> = args
            .iter()
            .map(|arg| Some(outer.info(arg.as_tensor()?)))
            .collect();
        let types: Vec<Option<&Type>> = operands.iter().map(|&info| info?.ty.as_ref()).collect();
        if self.flow == Flow::If {
            let sides = [0, 1].map(|body| self.outer_sizes(body, &types));
            return (0..self.results())
                .map(|index| self.branch_type(index, &sides))
                .collect();
        }
        let sizes = self.outer_sizes(0, &types);
        let trips = self.trips(outer, &operands);
        let carried = (0..self.carried).map(|index| self.carried_type(index, &types));
        let stacked = (0..self.stacked.len())
            .map(|index| self.stacked_type(outer, index, &sizes, trips.as_ref()));
        carried.chain(stacked).collect()
    }

    /// What the symbols of a body stand for outside it, but for those that change from trip to trip.
    fn outer_sizes(&self, body: usize, operands: &[Option<&Type>]) -> Substitution {
        let inputs = &self.bodies[body].inputs;
        let mut sizes = Substitution::default();
        let mut bind = |input: &Input, outer: Option<PartialType>| {
            let outer = outer.map(|ty| ty.shape).unwrap_or_default();
            for (inner, outer) in input.shape().unwrap_or_default().iter().zip(outer) {
                if let Some(outer) = outer {
                    sizes.bind(inner, outer);
                }
            }
        };
        let captures = &operands[self.own_operands()..];
        for (input, ty) in inputs[self.parameters()..].iter().zip(captures) {
            bind(input, ty.map(PartialType::from));
        }
        for index in 0..self.carried {
            let input = &inputs[self.first_carried() + index];
            bind(input, self.carried_type(index, operands));
        }
        if let Flow::Scan(scanned) = &self.flow {
            for (at, along) in (self.carried..).zip(scanned) {
                let whole = operands[at].map(PartialType::from);
                bind(&inputs[at], whole.and_then(|ty| ty.without(along.axis)));
            }
        }
        sizes
    }

    /// What the two branches agree on. One that always fails has no say.
    fn branch_type(&self, index: usize, sizes: &[Substitution; 2]) -> Option<PartialType> {
        let completes = |&side: &usize| self.bodies[side].failure.is_none();
        let mut sides = Vec::new();
        for side in (0..2).filter(completes) {
            let body = &self.bodies[side];
            sides.push((body, body.output_type(index)?, &sizes[side]));
        }
        let (_, first, _) = sides.first()?;
        if sides
            .iter()
            .any(|(_, ty, _)| ty.dtype != first.dtype || ty.rank() != first.rank())
        {
            return None;
        }
        // Where `N == 1` chooses between `[1]` and `[N]`, each branch proves that its size is `N`.
        let common = |axis: usize| {
            for (_, ty, sizes) in &sides {
                let candidate = &ty.shape[axis];
                let outer = sizes.apply(candidate);
                let agrees = |(body, ty, sizes): &(&Graph, &Type, &Substitution)| {
                    sizes.apply(candidate) == outer && body.facts.same(candidate, &ty.shape[axis])
                };
                if outer.is_some() && sides.iter().all(agrees) {
                    return outer;
                }
            }
            None
        };
        Some(PartialType {
            dtype: first.dtype,
            shape: (0..first.rank()).map(common).collect(),
        })
    }

    /// The type of a carried value's start, as far as every trip keeps it.
    fn carried_type(&self, index: usize, operands: &[Option<&Type>]) -> Option<PartialType> {
        let at = self.first_carried() + index;
        let start = PartialType::from(operands[at]?);
        self.bodies[0].kept_type(&start, at, self.first_result() + index)
    }

    fn stacked_type(
        &self,
        outer: &dyn Context,
        index: usize,
        sizes: &Substitution,
        trips: Option<&Dim>,
    ) -> Option<PartialType> {
        let stack = &self.stacked[index];
        let slice = self.bodies[0].output_type(self.first_result() + self.carried + index)?;
        if stack.along.axis > slice.rank() {
            return None;
        }
        let mut shape: Vec<_> = slice.shape.iter().map(|dim| sizes.apply(dim)).collect();
        if !trips.is_some_and(|trips| outer.facts().proves(trips.at_least(1)))
            && let Some(empty) = &stack.empty
        {
            let empty = PartialType::from(&Type::of(empty)).without(stack.along.axis)?;
            if empty.dtype != slice.dtype || empty.shape.len() != shape.len() {
                return None;
            }
            for (size, without_trips) in shape.iter_mut().zip(empty.shape) {
                if *size != without_trips {
                    *size = None;
                }
            }
        }
        shape.insert(stack.along.axis, trips.cloned());
        Some(PartialType {
            dtype: slice.dtype,
            shape,
        })
    }

    /// How many trips there are, if the sizes decide that.
    fn trips(&self, outer: &dyn Context, operands: &[Option<&Info>]) -> Option<Dim> {
        if let Flow::Scan(scanned) = &self.flow {
            let first = operands[self.carried]?.ty.as_ref()?;
            return first.shape.get(scanned[0].axis).cloned();
        }
        let is_true = |info: &Info| matches!(info.contents.as_deref(), Some([one]) if one.is(1));
        let body = &self.bodies[0];
        let condition = body.resolve(body.outputs[0].1, &|_| false);
        let goes_on = condition == body.inputs[1].node || is_true(&body.node(condition).info);
        let [count] = operands[0]?.contents.as_deref()? else {
            return None;
        };
        let is_counted = goes_on && operands[1].is_none_or(is_true);
        if !is_counted || !outer.facts().proves(count.at_least(0)) {
            return None;
        }
        Some(count.clone())
    }
}

impl Graph {
    fn output_type(&self, index: usize) -> Option<&Type> {
        self.ty(self.outputs[index].1)
    }

    /// What is left of `start`, the type that an input has on the first trip, if each trip's
    /// `output` is the next one's `input`.
    pub(super) fn kept_type(
        &self,
        start: &PartialType,
        input: usize,
        output: usize,
    ) -> Option<PartialType> {
        let before = self.ty(self.inputs[input].node)?;
        let after = self.output_type(output)?;
        let is_alike = |ty: &Type| ty.dtype == start.dtype && ty.rank() == start.shape.len();
        if !is_alike(before) || !is_alike(after) {
            return None;
        }
        let mut kept = start.clone();
        for (axis, size) in kept.shape.iter_mut().enumerate() {
            if !self.facts.same(&before.shape[axis], &after.shape[axis]) {
                *size = None;
            }
        }
        Some(kept)
    }
}
