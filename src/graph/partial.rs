//! Types and sizes on their way from one graph to another.

use rustc_hash::FxHashMap;

use crate::dim::{Condition, Dim, Relation, Symbol};
use crate::op::Type;
use crate::tensor::DType;

/// A dtype and a rank, with the size of each axis unless it is known only during a run.
#[derive(Clone, PartialEq, Eq)]
pub struct PartialType {
    pub dtype: DType,
    pub shape: Vec<Option<Dim>>,
}

impl PartialType {
    /// The type of which no size is known.
    pub fn of_rank(dtype: DType, rank: usize) -> Self {
        Self {
            dtype,
            shape: vec![None; rank],
        }
    }

    /// The type of one slice along `axis`, if it has that axis.
    pub fn without(mut self, axis: usize) -> Option<Self> {
        if axis >= self.shape.len() {
            return None;
        }
        self.shape.remove(axis);
        Some(self)
    }
}

impl From<&Type> for PartialType {
    fn from(ty: &Type) -> Self {
        Self {
            dtype: ty.dtype,
            shape: ty.shape.iter().cloned().map(Some).collect(),
        }
    }
}

/// What the symbols of one graph stand for in another.
#[derive(Clone, Default)]
pub struct Substitution(pub FxHashMap<Symbol, Dim>);

impl Substitution {
    /// Lets `from` stand for `to`, if it is a symbol that stands for nothing yet.
    pub fn bind(&mut self, from: &Dim, to: Dim) {
        if let Some(symbol) = from.as_symbol() {
            self.0.entry(symbol.clone()).or_insert(to);
        }
    }

    /// `dim` in the other graph, unless that lacks one of its symbols.
    pub fn apply(&self, dim: &Dim) -> Option<Dim> {
        if let Some(symbol) = dim.as_symbol() {
            return self.0.get(symbol).cloned();
        }
        let Some((operator, operands)) = dim.parts() else {
            return Some(dim.clone());
        };
        let operands: Option<Vec<Dim>> = operands.iter().map(|part| self.apply(part)).collect();
        Some(operator.apply(&operands?)).filter(|dim| !dim.overflowed())
    }

    pub fn apply_to_type(&self, ty: &Type) -> PartialType {
        PartialType {
            dtype: ty.dtype,
            shape: ty.shape.iter().map(|dim| self.apply(dim)).collect(),
        }
    }

    pub fn apply_to_condition(&self, condition: &Condition) -> Option<Condition> {
        let mut relations = Vec::new();
        for relation in &condition.0 {
            relations.push(Relation {
                left: self.apply(&relation.left)?,
                comparison: relation.comparison,
                right: self.apply(&relation.right)?,
            });
        }
        Some(Condition(relations))
    }
}
