//! Rules on dims, and facts: both match normal forms, and conclude relations.

use std::slice::from_ref;
use std::sync::Arc;

use indexmap::IndexSet;

use super::apply::Host;
use super::eval::Frame;
use super::matcher::Matcher;
use super::tree::{Entry, Fact, Form, Root, Rule};
use crate::dim::{Comparison, Dim, Facts, Operator, Relation};
use crate::error::Result;
use crate::op::Value;

/// How many times rules on dims and facts may build on their own conclusions.
pub const DIM_ROUNDS: usize = 4;

/// Each way to read `dim` as `operator` of two operands.
pub fn splits(operator: Operator, dim: &Dim) -> Vec<[Dim; 2]> {
    let operands = match dim.parts() {
        Some((own, operands)) if own == operator && !operator.commutes() => {
            return Vec::from_iter(operands.try_into());
        }
        Some((own, operands)) if own == operator => operands,
        Some((Operator::Add, _)) if operator == Operator::Mul => {
            let factor = Dim::common_factor(&[dim]);
            match dim.exact_div(&factor) {
                Some(rest) if !factor.is(1) => vec![factor, rest],
                _ => return Vec::new(),
            }
        }
        _ => return Vec::new(),
    };
    let split = |at: usize| {
        let rest = operator.apply(&[&operands[..at], &operands[at + 1..]].concat());
        [
            [operands[at].clone(), rest.clone()],
            [rest, operands[at].clone()],
        ]
    };
    Vec::from_iter((0..operands.len()).flat_map(split).collect::<IndexSet<_>>())
}

impl Rule {
    pub fn is_on_dims(&self) -> bool {
        matches!(self.pattern.roots().first(), Some(Root::Dim(_)))
    }

    /// The dims that the rule turns `dim` into.
    pub fn rewrite_dim(&self, host: &mut dyn Host, dim: &Dim) -> Vec<Dim> {
        let matches = Matcher::new(host, &self.body).search(from_ref(&self.pattern), &[dim.into()]);
        let results = matches
            .into_iter()
            .map(|found| Frame::with(host, found.bindings).run(&self.body).ok());
        results
            .filter_map(|result| result?.as_dim().filter(|dim| !dim.overflowed()).cloned())
            .collect()
    }
}

impl Fact {
    /// What follows from `premise` by this fact.
    pub fn conclusions(&self, host: &mut dyn Host, premise: &Relation) -> Vec<Relation> {
        let left = Value::from(&premise.left);
        let right = Value::from(&premise.right);
        let orders = match (self.sign, premise.comparison) {
            ("<=", Comparison::AtMost) => vec![[left, right]],
            ("=", Comparison::Equal) | ("!=", Comparison::Unequal) => {
                vec![[left.clone(), right.clone()], [right, left]]
            }
            _ => Vec::new(),
        };
        let mut relations = Vec::new();
        for sides in orders {
            for found in Matcher::new(host, &self.body).search(&self.sides, &sides) {
                let mut frame = Frame::with(host, found.bindings);
                if frame.clauses(&self.body).is_ok() {
                    let conditions = frame.conditions(&self.body.result).into_iter().flatten();
                    relations.extend(
                        conditions
                            .filter(|one| one.0.len() == 1)
                            .flat_map(|one| one.0),
                    );
                }
            }
        }
        relations
    }
}

/// What the host's rules say about `dims`, and its facts about its constraints, that it cannot yet prove.
pub fn news(host: &mut dyn Host, dims: &IndexSet<Dim>) -> Vec<(Arc<Entry>, Relation)> {
    let conditions = host
        .facts()
        .constraints()
        .iter()
        .map(|constraint| &constraint.condition.0);
    let premises: Vec<Relation> = conditions
        .filter(|cases| cases.len() == 1)
        .flatten()
        .cloned()
        .collect();
    let mut news = Vec::new();
    if dims.is_empty() && premises.is_empty() {
        return news;
    }
    for entry in host.rules().clone().active() {
        let mut relations = Vec::new();
        match &entry.form {
            Form::Rule(_) if entry.builtin && (entry.exports || entry.optional) => {}
            Form::Rule(rule) if rule.is_on_dims() => {
                for dim in dims {
                    relations.extend(
                        rule.rewrite_dim(host, dim)
                            .iter()
                            .map(|other| dim.equals(other)),
                    );
                }
            }
            Form::Fact(fact) => {
                relations.extend(
                    premises
                        .iter()
                        .flat_map(|premise| fact.conclusions(host, premise)),
                );
            }
            _ => continue,
        }
        relations.retain(|relation| !host.facts().proves(relation.clone()));
        news.extend(
            relations
                .into_iter()
                .map(|relation| (entry.clone(), relation)),
        );
    }
    news
}

/// Records the news in `facts`, and gives the name of the form behind each that still was news.
pub fn conclude(facts: &mut Facts, news: Vec<(Arc<Entry>, Relation)>) -> Result<Vec<Arc<str>>> {
    let mut used = Vec::new();
    for (entry, relation) in news {
        if facts
            .conclude(&relation)
            .map_err(|error| error.at(format_args!("`{}`", entry.name)))?
        {
            used.push(entry.name.clone());
        }
    }
    Ok(used)
}

/// Adds `dim` and the dims within it to `compound`, but for integers and symbols.
pub fn collect_parts(dim: &Dim, compound: &mut IndexSet<Dim>) {
    if !compound.contains(dim)
        && let Some((_, operands)) = dim.parts()
    {
        for operand in &operands {
            collect_parts(operand, compound);
        }
        compound.insert(dim.clone());
    }
}
