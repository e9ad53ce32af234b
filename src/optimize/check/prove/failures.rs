//! Proves that the right side does not fail on data that the left side takes: that it has no new
//! index out of range, and no new division of integers by zero.

use super::equal::Doubt;
use super::path::{Outcome, Path, Source, TensorId};
use super::primitives::{Element, broadcast_operands};
use super::terms::Term;
use crate::op::Primitive;
use crate::tensor::DType;

fn divides(op: &Primitive) -> bool {
    let fails =
        |apply: fn(i128, i128) -> Option<i128>| apply(1, 0).is_none() || apply(0, -1).is_none();
    op.scalar.integer.is_some_and(fails)
}

fn gathers(op: &Primitive) -> bool {
    op.params
        .iter()
        .any(|param| matches!(param.0, "indices" | "taps"))
}

impl Path<'_> {
    fn primitive(&self, tensor: TensorId) -> Option<&'static Primitive> {
        match self.nodes[tensor].source {
            Source::Primitive(op, _) => Some(op),
            _ => None,
        }
    }

    /// The tensors that `root` is a view of, nearest first and itself included. Each comes with a
    /// formula under which `root` has all its elements.
    fn view_sources(&mut self, root: TensorId) -> Vec<(TensorId, Term)> {
        let mut sources = vec![(root, Term::TRUE)];
        loop {
            let (tensor, complete) = sources[sources.len() - 1];
            let node = self.nodes[tensor].clone();
            let first = node.args.first().and_then(|arg| arg.tensor().ok());
            let (source, keeps_all) = match (&node.source, first) {
                _ if node.found.is_some() => return sources,
                (Source::Composite(_, meaning), _) => (*meaning, Term::TRUE),
                (Source::Primitive(op, _), Some(x)) => match op.name {
                    "reshape" | "transpose" => (x, Term::TRUE),
                    "expand" => {
                        let own = self.shape(x);
                        let [before, after] = [
                            self.terms.is_filled(&own),
                            self.terms.is_filled(&node.shape),
                        ];
                        (x, self.terms.implies(before, after))
                    }
                    "slice" => (x, Term::FALSE),
                    _ => return sources,
                },
                _ => return sources,
            };
            sources.push((source, self.terms.and(&[complete, keeps_all])));
        }
    }

    /// `mirrors` are the results whose every element the left side computes by the same steps.
    pub fn prove_no_failure(
        &mut self,
        right_side: &[TensorId],
        mirrors: &[TensorId],
    ) -> Outcome<Option<Doubt>> {
        for &tensor in right_side {
            let doubt = match self.primitive(tensor) {
                _ if self.left_side.contains(&tensor) => None,
                Some(op) if gathers(op) => self.prove_indices(tensor)?,
                Some(op) if divides(op) => self.prove_divisors(tensor, mirrors)?,
                _ => None,
            };
            if doubt.is_some() {
                return Ok(doubt);
            }
        }
        Ok(None)
    }

    /// The indices of a gather, and the size of the axis that they index.
    pub fn indexing(&self, gather: TensorId) -> Outcome<(TensorId, Term)> {
        let args = &self.nodes[gather].args;
        let size = self.shape(args[0].tensor()?)[self.fixed(&args[args.len() - 1])? as usize];
        Ok((args[1].tensor()?, size))
    }

    fn is_valid_at(&mut self, indices: TensorId, index: &[Term], size: Term) -> Outcome<Term> {
        let element = self.element(indices, index, 0)?;
        let given = self.integer(element)?;
        Ok(self.is_index(given, size))
    }

    /// It is enough that all the elements of a tensor that the indices are a view of are valid.
    fn prove_indices(&mut self, gather: TensorId) -> Outcome<Option<Doubt>> {
        let mut checked = Vec::new();
        for other in self.left_side.clone() {
            if self.primitive(other).is_some_and(gathers) {
                let (indices, size) = self.indexing(other)?;
                checked.extend(
                    self.view_sources(indices)
                        .into_iter()
                        .map(|source| (source, size)),
                );
            }
        }
        let (indices, size) = self.indexing(gather)?;
        let mut first_failure = None;
        for (source, _) in self.view_sources(indices) {
            let shape = self.shape(source);
            let index = self.fresh_index(&shape, 0);
            let mut known = vec![self.terms.in_range(&index, &shape)];
            for &((other, complete), other_size) in &checked {
                let own = self.shape(other);
                if own.len() == shape.len() {
                    let in_range = self.terms.in_range(&index, &own);
                    let is_read = self.terms.and(&[complete, in_range]);
                    let valid = self.is_valid_at(other, &index, other_size)?;
                    known.push(self.terms.implies(is_read, valid));
                }
            }
            let known = self.terms.and(&known);
            let valid = self.is_valid_at(source, &index, size)?;
            if self.follows(known, valid)? {
                return Ok(None);
            }
            let invalid = self.terms.not(valid);
            first_failure.get_or_insert(self.terms.and(&[known, invalid]));
        }
        Ok(first_failure.map(|context| Doubt::new("the result may index out of range", context)))
    }

    /// That `index` is in range for an op on integers, and that the op fails there.
    fn fails_at(
        &mut self,
        op: &'static Primitive,
        tensor: TensorId,
        index: &[Term],
    ) -> Outcome<Term> {
        let node = self.nodes[tensor].clone();
        let at = Element {
            op,
            args: &node.args,
            tensor,
            dtype: node.dtype,
            shape: &node.shape,
            index,
            depth: 0,
        };
        let operands = broadcast_operands(self, &at)?;
        let mut conditions = vec![self.terms.in_range(index, &node.shape)];
        let second = self.integer(operands[1])?;
        if op.name == "pow" {
            let base = self.integer(operands[0])?;
            conditions.extend([
                self.terms.equal(base, Term::ZERO),
                self.terms.less(second, Term::ZERO),
            ]);
        } else {
            conditions.push(self.terms.equal(second, Term::ZERO));
        }
        Ok(self.terms.and(&conditions))
    }

    fn prove_divisors(&mut self, tensor: TensorId, mirrors: &[TensorId]) -> Outcome<Option<Doubt>> {
        let node = self.nodes[tensor].clone();
        if self.dtypes.surely(node.dtype, |dtype| !dtype.is_integer()) {
            return Ok(None);
        }
        for &mirror in mirrors {
            for (source, complete) in self.view_sources(mirror) {
                if source == tensor && node.found.is_none() && self.follows(Term::TRUE, complete)? {
                    return Ok(None);
                }
            }
        }
        if !self.dtype_is(node.dtype, DType::is_integer)? {
            return Ok(None);
        }
        let index = self.fresh_index(&node.shape, 0);
        let op = self.primitive(tensor).expect("only a primitive divides");
        let mut new_failure = vec![self.fails_at(op, tensor, &index)?];
        for other in self.left_side.clone() {
            if let Some(op) = self.primitive(other).filter(|op| divides(op))
                && self
                    .dtypes
                    .surely(self.nodes[other].dtype, DType::is_integer)
                && self.shape(other).len() == index.len()
            {
                let fails = self.fails_at(op, other, &index)?;
                new_failure.push(self.terms.not(fails));
            }
        }
        let new_failure = self.terms.and(&new_failure);
        if self.follows(new_failure, Term::FALSE)? {
            return Ok(None);
        }
        Ok(Some(Doubt::new(
            "the result may divide an integer by zero",
            new_failure,
        )))
    }
}
