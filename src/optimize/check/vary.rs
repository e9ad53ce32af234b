//! Copies tensors of one instance into another, with other sizes and another dtype.

use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::data::Data;
use super::draw::draw_sizes;
use super::invent::Maker;
use super::probe::{ASSUMED, Instance};
use crate::dim::{Condition, Dim};
use crate::graph::Graph;
use crate::lang;
use crate::op::{CONSTANT, Context, INPUT, NodeId, Sort, Type, Value};
use crate::tensor::DType;

/// From this size on, an example is also varied by 1.
const LARGE: i64 = 64;

/// How a copy differs from its original.
pub struct Variation<'a> {
    original: &'a Graph,
    /// Each symbol or integer that gives way to another size.
    resized: Vec<(Dim, Dim)>,
    retyped: Option<(DType, DType)>,
    /// Whether each axis of each input and weight gets a size of its own.
    frees_axes: bool,
    /// Whether some inputs become constants.
    fixes_inputs: bool,
    copies: FxHashMap<NodeId, NodeId>,
}

impl<'a> Variation<'a> {
    fn none(original: &'a Graph) -> Self {
        Self {
            original,
            resized: Vec::new(),
            retyped: None,
            frees_axes: false,
            fixes_inputs: false,
            copies: FxHashMap::default(),
        }
    }

    fn size(&self, dim: &Dim) -> Dim {
        match self.resized.iter().find(|(old, _)| old == dim) {
            Some((_, new)) => new.clone(),
            None => self.with_new_symbols(dim),
        }
    }

    /// An integer is replaced only where it is a whole size, and not where it is a coefficient.
    fn with_new_symbols(&self, dim: &Dim) -> Dim {
        let Some((operator, operands)) = dim.parts() else {
            let replacement = self
                .resized
                .iter()
                .find(|(old, _)| old == dim && old.as_int().is_none());
            return replacement.map_or(dim, |(_, new)| new).clone();
        };
        operator.apply(&Vec::from_iter(
            operands.iter().map(|part| self.with_new_symbols(part)),
        ))
    }

    fn dtype(&self, dtype: DType) -> DType {
        match self.retyped {
            Some((old, new)) if old == dtype => new,
            _ => dtype,
        }
    }

    pub fn is_constant(&self, tensor: NodeId) -> bool {
        self.original.node(tensor).info.foldable
    }

    /// Has the next copy of a value be a new tensor.
    pub fn forget(&mut self, value: Option<&Value>) {
        if let Some(Value::Tensor(tensor)) = value {
            self.copies.remove(tensor);
        }
    }

    pub fn ty(&self, tensor: NodeId) -> Option<Type> {
        let ty = self.original.ty(tensor)?;
        let shape = ty.shape.iter().map(|dim| self.size(dim));
        Some(Type::new(self.dtype(ty.dtype), shape.collect()))
    }
}

impl Maker<'_> {
    /// Some way to vary tensors of `original`. The new instance keeps most of its assumptions.
    pub fn variation<'o>(&mut self, original: &'o Instance) -> Option<Variation<'o>> {
        let graph = original.probe.graph();
        let nodes = graph.needed_by(original.roots.iter().copied(), &|_| true);
        let types: Vec<&Type> = nodes.iter().filter_map(|&id| graph.ty(id)).collect();
        let sizes = types.iter().flat_map(|ty| &ty.shape);
        let sizes: Vec<&Dim> = sizes.filter(|size| size.parts().is_none()).collect();

        let mut variation = Variation::none(graph);
        variation.frees_axes = self.random.below(5) == 0;
        for _ in 0..self.random.below(3).min(sizes.len()) {
            let old = (*self.random.pick(&sizes)).clone();
            let new = match old.as_int() {
                // An example is large because a guard wants that, so its neighbours likely pass too.
                Some(LARGE..) if self.random.below(2) == 0 => &old + self.random.between(-1, 1),
                _ => self.size(),
            };
            variation.resized.push((old, new));
        }
        if !types.is_empty() && self.random.below(2) == 0 {
            variation.retyped = Some((self.random.pick(&types).dtype, self.usual.dtype));
        }
        for constraint in graph.constraints() {
            if constraint.source() == ASSUMED && self.random.below(4) > 0 {
                let cases = constraint
                    .condition
                    .0
                    .iter()
                    .map(|case| case.map(|dim| variation.with_new_symbols(dim)));
                self.probe.require(Condition(cases.collect())).ok()?;
            }
        }
        Some(variation)
    }

    /// A copy of `original` in which every size is an integer, as some guards need.
    pub fn specialize(mut self, original: &Instance) -> Option<Instance> {
        let graph = original.probe.closed(*original.roots.first()?);
        let sizes = draw_sizes(&graph, self.landmarks, self.random)?;
        if sizes.is_empty() {
            return None;
        }
        let mut variation = Variation::none(&graph);
        variation.resized = sizes
            .iter()
            .map(|(symbol, &size)| (Dim::symbol(symbol), size.into()))
            .collect();
        variation.fixes_inputs = self.random.below(2) == 0;
        let roots = original
            .roots
            .iter()
            .map(|&root| self.copy(&mut variation, root));
        let roots = roots.collect::<Option<_>>()?;
        Some(Instance {
            probe: self.probe,
            roots,
        })
    }

    /// A copy of an argument of this sort.
    pub fn copy_value(
        &mut self,
        variation: &mut Variation,
        value: &Value,
        sort: Sort,
    ) -> Option<Value> {
        let is_size = matches!(sort, Sort::Dim | Sort::Dims);
        let mut copy_leaf = |leaf: &Value| match leaf {
            Value::Tensor(id) => self.copy(variation, *id).map(Value::from).ok_or(()),
            Value::DType(dtype) => Ok(variation.dtype(*dtype).into()),
            Value::Dim(dim) if is_size => Ok(variation.size(dim).into()),
            Value::Dim(dim) => Ok(variation.with_new_symbols(dim).into()),
            other => Ok(other.clone()),
        };
        value.try_map(&mut copy_leaf).ok()
    }

    fn copy(&mut self, variation: &mut Variation, tensor: NodeId) -> Option<NodeId> {
        if let Some(&copy) = variation.copies.get(&tensor) {
            return Some(copy);
        }
        let node = variation.original.node(tensor);
        let copy = if node.op.is(INPUT) || node.op.is(CONSTANT) {
            self.copy_leaf(variation, tensor)?
        } else {
            let params = node.op.params();
            let mut args = Vec::new();
            for (position, arg) in node.args.iter().enumerate() {
                let sort = params.get(position).map_or(Sort::Any, |param| param.1);
                args.push(self.copy_value(variation, arg, sort)?);
            }
            self.probe.builder.repeat(&node.op, args).ok()?
        };
        variation.copies.insert(tensor, copy);
        Some(copy)
    }

    fn copy_leaf(&mut self, variation: &Variation, tensor: NodeId) -> Option<NodeId> {
        let mut ty = variation.ty(tensor)?;
        if variation.frees_axes && ty.rank() > 0 {
            ty.shape.fill_with(|| self.fresh_size());
        }
        let data = match (
            &variation.original.node(tensor).info.constant,
            ty.static_shape(),
        ) {
            (Some(array), Some(shape)) if shape == array.shape() => array.cast(ty.dtype),
            (Some(_), Some(_)) => return self.constant(&ty),
            (None, Some(shape))
                if variation.fixes_inputs
                    && Budget::could_run(&shape)
                    && self.random.below(3) > 0 =>
            {
                Data::Ordinary.tensor(ty.dtype, &shape, self.random)
            }
            _ => return self.probe.input(ty.dtype, &ty.shape).ok(),
        };
        lang::constant(&mut self.probe, data.ok()?).ok()
    }
}
