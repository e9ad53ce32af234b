//! Matches a pattern against the ways in which a host can compute a tensor.
//!
//! The matcher backtracks. Each step takes a continuation, calls it once for each way in which the
//! step matches, and then undoes its bindings. Operand order is tried here, and association in
//! `chains`, so no rule has to list them and no node has to be added for them. `repeats` has the
//! patterns that match several items of a list, or several roots.

mod chains;
mod repeats;

use smallvec::SmallVec;

use super::apply::{Host, array};
use super::dims::splits;
use super::eval::{Frame, Refusal, describe};
use super::ops::Op;
use super::tree::{Arm, Bindings, Body, Clause, Head, Pattern, Slot};
use crate::error::Error;
use crate::op::{Args, NodeId, RESULT, Value};

/// How many steps the search for one rule at one tensor may take.
const FUEL: u32 = 50_000;

/// An op and its arguments, as one of the ways to compute a tensor.
pub struct Producer {
    pub op: Op,
    pub args: SmallVec<[Value; 4]>,
    /// Its number among the producers of its tensor.
    pub index: usize,
}

/// The producers that a match went through, outermost first: each by its tensor and its number.
pub type Trail = SmallVec<[(NodeId, usize); 4]>;

pub struct Match {
    pub bindings: Bindings,
    pub trail: Trail,
    /// For a rule with several roots, the tensor that each matched.
    pub roots: Vec<NodeId>,
}

pub struct Matcher<'a> {
    host: &'a mut dyn Host,
    body: &'a Body,
    bindings: Bindings,
    trail: Trail,
    roots: Vec<NodeId>,
    fuel: u32,
    /// If present, collects why guards within the pattern refused.
    pub refusals: Option<&'a mut Vec<Error>>,
    /// If present, keeps the failure that came after the most of the pattern had matched.
    pub nearest_miss: Option<&'a mut Option<Miss>>,
}

/// A part of a pattern that did not match.
pub struct Miss {
    /// How many ops had matched, and how many variables were bound.
    pub progress: (usize, usize),
    /// The tensor at which the whole pattern was tried.
    pub root: NodeId,
    /// What the pattern asks for, in words or as it is written.
    pub wanted: String,
    pub found: Value,
}

/// What is left to match once a step has matched.
type Then<'t, 'a> = &'t mut dyn FnMut(&mut Matcher<'a>);

impl<'a> Matcher<'a> {
    /// A matcher for the patterns of the form that has this body.
    pub fn new(host: &'a mut dyn Host, body: &'a Body) -> Self {
        Self {
            host,
            body,
            bindings: vec![None; body.variables.len()],
            trail: Trail::new(),
            roots: Vec::new(),
            fuel: FUEL,
            refusals: None,
            nearest_miss: None,
        }
    }

    /// The different ways in which each pattern matches its value.
    pub fn search(&mut self, patterns: &[Pattern], values: &[Value]) -> Vec<Match> {
        let mut found = Vec::new();
        self.all(patterns, values, &mut |this| this.record(&mut found));
        found
    }

    /// The different ways in which `patterns` match at different tensors, the first of them `anchor`.
    pub fn search_roots(&mut self, patterns: &[Pattern], anchor: NodeId) -> Vec<Match> {
        let mut found = Vec::new();
        self.next_root(patterns, anchor, &mut |this| this.record(&mut found));
        found
    }

    /// The first way in which the arguments and the attributes of one call match.
    pub fn bind_call(
        &mut self,
        patterns: &[Pattern],
        args: &[Value],
        attributes: &[(&Pattern, &Value)],
    ) -> Option<Bindings> {
        let mut found = None;
        self.all(patterns, args, &mut |this| {
            this.pairs(attributes, &mut |this| {
                found.get_or_insert_with(|| this.bindings.clone());
            });
        });
        found
    }

    /// How many steps its searches have taken.
    pub fn steps(&self) -> usize {
        (FUEL - self.fuel) as usize
    }

    fn record(&mut self, found: &mut Vec<Match>) {
        let is_same = |other: &Match| other.bindings == self.bindings && other.roots == self.roots;
        if found.iter().any(is_same) {
            return;
        }
        // Looking for a repeat takes a step for each earlier match.
        self.fuel = self.fuel.saturating_sub(found.len() as u32);
        found.push(Match {
            bindings: self.bindings.clone(),
            trail: self.trail.clone(),
            roots: self.roots.clone(),
        });
    }

    /// Counts a step, and says whether the search may still take it.
    fn spend(&mut self) -> bool {
        let has_fuel = self.fuel > 0;
        self.fuel = self.fuel.saturating_sub(1);
        has_fuel
    }

    fn one(&mut self, pattern: &Pattern, value: &Value, then: Then<'_, 'a>) {
        if !self.spend() {
            return;
        }
        if self.nearest_miss.is_none() {
            return self.step(pattern, value, then);
        }
        let mut has_matched = false;
        self.step(pattern, value, &mut |this| {
            has_matched = true;
            then(this);
        });
        if !has_matched {
            let body = self.body;
            self.note_miss(value, &|this| match pattern {
                Pattern::Variable(slot) => {
                    let bound = this.bindings[*slot].clone().unwrap_or_default();
                    let variable = pattern.show(body);
                    format!(
                        "`{variable}` again, which is {}",
                        describe(this.host, &bound)
                    )
                }
                _ => format!("`{}`", pattern.show(body)),
            });
        }
    }

    /// Records a failure on `found`, unless one that got as far is known. So of a pattern and the
    /// part of it that failed, the part is kept.
    fn note_miss(&mut self, found: &Value, wanted: &dyn Fn(&Self) -> String) {
        let (Some(nearest), Some(&(root, _))) = (&self.nearest_miss, self.trail.first()) else {
            return;
        };
        let progress = (self.trail.len(), self.bindings.iter().flatten().count());
        if nearest
            .as_ref()
            .is_some_and(|miss| miss.progress >= progress)
        {
            return;
        }
        let miss = Miss {
            progress,
            root,
            wanted: wanted(self),
            found: found.clone(),
        };
        if let Some(nearest) = &mut self.nearest_miss {
            **nearest = Some(miss);
        }
    }

    fn step(&mut self, pattern: &Pattern, value: &Value, then: Then<'_, 'a>) {
        match (pattern, value) {
            (Pattern::Variable(slot) | Pattern::Splice(slot), _) => self.bind(*slot, value, then),
            (Pattern::Literal(literal), _) if self.is_literal(literal, value) => then(self),
            (Pattern::List(patterns), Value::List(items)) => self.all(patterns, items, then),
            (Pattern::Op(head, patterns), Value::Tensor(tensor)) => {
                self.op(head, patterns, *tensor, then);
            }
            (Pattern::Chain(ops, links), Value::Tensor(tensor)) => {
                self.chain(ops, links, *tensor, then);
            }
            (Pattern::Foreign { .. }, Value::Tensor(tensor)) => {
                self.foreign(pattern, *tensor, then);
            }
            (Pattern::Dim(operator, patterns), Value::Dim(dim)) => {
                for operands in splits(*operator, dim) {
                    self.all(&patterns[..], &operands.map(Value::from), then);
                }
            }
            (Pattern::Either(branches), _) => {
                for (index, branch) in branches.iter().enumerate() {
                    self.one(branch, value, &mut |this| {
                        this.host.takes(Arm::new(pattern, index));
                        then(this);
                    });
                }
            }
            (Pattern::Named(slot, inner), _) => {
                self.bind(*slot, value, &mut |this| this.one(inner, value, then));
            }
            (Pattern::Guarded(inner, guard), _) => self.one(inner, value, &mut |this| {
                if this.passes(guard) {
                    then(this);
                }
            }),
            _ => {}
        }
    }

    /// Matches a sequence of patterns against all of a sequence of values.
    fn all(&mut self, patterns: &[Pattern], values: &[Value], then: Then<'_, 'a>) {
        match (patterns, values) {
            ([], []) => then(self),
            ([Pattern::Splice(slot)], _) => self.bind(*slot, &values.into(), then),
            ([Pattern::Splice(slot), rest @ ..], _) => {
                // Copying the items at each split would be quadratic, so that waits for a match.
                let can_wait = !rest.iter().any(|pattern| pattern.guards_read(*slot));
                for count in 0..=values.len() {
                    let (taken, left) = values.split_at(count);
                    if can_wait {
                        self.all(rest, left, &mut |this| {
                            this.bind(*slot, &taken.into(), then)
                        });
                    } else {
                        self.bind(*slot, &taken.into(), &mut |this| this.all(rest, left, then));
                    }
                }
            }
            ([Pattern::Repeat(repeat), rest @ ..], _) => self.items(repeat, rest, values, then),
            ([pattern, rest @ ..], [value, left @ ..]) => {
                self.one(pattern, value, &mut |this| this.all(rest, left, then));
            }
            ([], [extra, ..]) => self.note_miss(extra, &|_| "no more arguments".into()),
            ([missing, ..], []) => {
                self.note_miss(&Value::None, &|this| {
                    format!("`{}`", missing.show(this.body))
                });
            }
        }
    }

    fn bind(&mut self, slot: Slot, value: &Value, then: Then<'_, 'a>) {
        match &self.bindings[slot] {
            Some(bound) if bound == value => then(self),
            Some(_) => {}
            None => {
                self.bindings[slot] = Some(value.clone());
                then(self);
                self.bindings[slot] = None;
            }
        }
    }

    /// Whether `value` is the parameter `literal`, or a 0-D constant that holds it.
    fn is_literal(&self, literal: &Value, value: &Value) -> bool {
        let Value::Tensor(id) = value else {
            let number = literal.as_float();
            return literal == value || (number.is_some() && number == value.as_float());
        };
        match &self.host.info(*id).constant {
            Some(found) if found.shape().is_empty() => {
                let written = array(found.dtype(), &[], std::slice::from_ref(literal));
                // A dtype that has no infinity turns one into a NaN, or into its greatest number.
                let is_kept = !found.dtype().is_minifloat()
                    || found.widen::<f64>().ok() == literal.as_float().map(|number| vec![number]);
                is_kept && written.is_ok_and(|written| written == **found)
            }
            _ => false,
        }
    }

    fn passes(&mut self, guard: &Clause) -> bool {
        let mut frame = Frame::with(self.host, self.bindings.clone());
        let Err(cause) = frame.clause(guard) else {
            return true;
        };
        if let Some(refusals) = &mut self.refusals {
            let refusal = Refusal {
                clause: Some(guard),
                cause,
            };
            refusals.push(refusal.explain(&frame, self.body));
        }
        false
    }

    /// Runs `visit` on each producer of `tensor` whose op is `wanted`.
    fn producers(
        &mut self,
        tensor: NodeId,
        wanted: &dyn Fn(&Op) -> bool,
        visit: &mut dyn FnMut(&mut Self, &Producer),
    ) {
        for producer in self.host.producers(tensor, wanted) {
            self.spend();
            self.trail.push((tensor, producer.index));
            visit(self, &producer);
            self.trail.pop();
        }
    }

    fn op(&mut self, head: &Head, patterns: &[Pattern], tensor: NodeId, then: Then<'_, 'a>) {
        let wanted = |op: &Op| head.ops().contains(op);
        self.producers(tensor, &wanted, &mut |this, Producer { op, args, .. }| {
            let mut operands = |this: &mut Self| {
                this.all(patterns, args, then);
                if op.commutes() && args[0] != args[1] {
                    this.all(patterns, &[args[1].clone(), args[0].clone()], then);
                }
            };
            match head {
                Head::Fixed(_) => operands(this),
                Head::Chosen(slot, ops) => {
                    let index = ops.iter().position(|own| own == op);
                    this.bind(*slot, &index.into(), &mut operands);
                }
            }
        });
    }

    fn foreign(&mut self, pattern: &Pattern, tensor: NodeId, then: Then<'_, 'a>) {
        let Pattern::Foreign {
            name,
            inputs,
            attributes,
            output,
        } = pattern
        else {
            return;
        };
        let is_named = |op: &Op| {
            op.as_foreign()
                .is_some_and(|op| op.name == *name && op.captures.is_empty())
        };
        self.producers(tensor, &|op| op.is(RESULT), &mut |this, result| {
            let result = Args(&result.args);
            if result.size(1) != *output {
                return;
            }
            this.producers(result.tensor(0), &is_named, &mut |this, call| {
                let foreign = call.op.as_foreign().expect("only foreign ops are named");
                let is_mentioned = |key| attributes.iter().any(|(own, ..)| own == key);
                let mut present = foreign.attributes.iter();
                if let Some((key, value)) = present.find(|(key, _)| !is_mentioned(key)) {
                    return this.note_miss(value, &|_| format!("no attribute `{key}`"));
                }
                let mut pairs = Vec::new();
                for (key, pattern, default) in attributes {
                    let Some(value) = foreign.attribute(key).or(default.as_ref()) else {
                        return this.note_miss(&Value::None, &|_| format!("an attribute `{key}`"));
                    };
                    pairs.push((pattern, value));
                }
                this.all(inputs, &call.args, &mut |this| this.pairs(&pairs, then));
            });
        });
    }

    fn pairs(&mut self, pairs: &[(&Pattern, &Value)], then: Then<'_, 'a>) {
        match pairs {
            [] => then(self),
            [(pattern, value), rest @ ..] => {
                self.one(pattern, value, &mut |this| this.pairs(rest, then));
            }
        }
    }
}
