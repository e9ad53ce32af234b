//! The functions that guards and results compute with. Each is one row of a table.

mod einsum;
mod lists;
mod numbers;
mod tensors;

use std::sync::LazyLock;

use indexmap::IndexMap;

use super::apply::Host;
use super::eval::Outcome;
use crate::error::ensure;
use crate::op::{Args, Sort, Value};

pub struct Function {
    pub name: &'static str,
    /// How it is called, for the reference: the names of its parameters. A last one that ends in
    /// `...` may be repeated.
    pub usage: &'static str,
    pub params: &'static [Sort],
    pub result: Sort,
    pub doc: &'static str,
    body: fn(&mut dyn Host, Args) -> Outcome,
}

/// A row of a table: `function("take", "count list", &[Int, List], List, "The first items.", ...)`.
const fn function(
    name: &'static str,
    usage: &'static str,
    params: &'static [Sort],
    result: Sort,
    doc: &'static str,
    body: fn(&mut dyn Host, Args) -> Outcome,
) -> Function {
    Function {
        name,
        usage,
        params,
        result,
        doc,
        body,
    }
}

impl Function {
    /// The sorts of `count` arguments, if it takes that many.
    pub fn sorts(&self, count: usize) -> Option<impl Iterator<Item = Sort> + use<>> {
        let params = self.params;
        let repeats = self.usage.ends_with("...");
        if count < params.len() || (count > params.len() && !repeats) {
            return None;
        }
        Some((0..count).map(move |at| params[at.min(params.len() - 1)]))
    }

    pub fn call(&self, host: &mut dyn Host, args: &[Value]) -> Outcome {
        let Self { name, usage, .. } = self;
        let Some(sorts) = self.sorts(args.len()) else {
            crate::error::bail!(Rules, "`{name}` is called as `({name} {usage})`")
        };
        for (arg, sort) in args.iter().zip(sorts) {
            if matches!(sort, Sort::Int | Sort::Float)
                && arg.as_dim().is_some_and(|dim| dim.as_int().is_none())
            {
                return Err(super::eval::Stuck::Unknown("a size is not a constant"));
            }
            ensure!(sort.admits(arg), Model, "`{name}` takes {sort}, not {arg}");
        }
        (self.body)(host, Args(args))
    }
}

/// Every function by name, in the order of the reference.
pub static FUNCTIONS: LazyLock<IndexMap<&'static str, &'static Function>> = LazyLock::new(|| {
    let tables = [numbers::FUNCTIONS, lists::FUNCTIONS, tensors::FUNCTIONS];
    tables
        .into_iter()
        .flatten()
        .map(|function| (function.name, function))
        .collect()
});
