//! Matches a pattern against the forms that a host knows a tensor by.
//!
//! Operand order, and the association of a chain, are tried here, so no rule has to spell them and
//! no node has to be added for them. Each step takes a continuation, and undoes its bindings after.

use smallvec::SmallVec;

use super::apply::{Host, array};
use super::dims::splits;
use super::eval::{Frame, Refusal};
use super::ops::Op;
use super::tree::{Bindings, Body, Clause, Head, Pattern, Slot};
use crate::error::Error;
use crate::op::{NodeId, RESULT, Value};

/// How many steps the search for one rule at one tensor may take.
const FUEL: u32 = 50_000;

/// One of the ways to compute a tensor.
pub struct Spelling {
    pub op: Op,
    pub args: SmallVec<[Value; 4]>,
    /// Its number among the spellings of its tensor.
    pub index: usize,
}

/// The spellings that a match went through, outermost first: each by its tensor and its number.
pub type Trail = SmallVec<[(NodeId, usize); 4]>;

pub struct Match {
    pub bindings: Bindings,
    pub trail: Trail,
}

pub struct Matcher<'a> {
    host: &'a mut dyn Host,
    body: &'a Body,
    bindings: Bindings,
    trail: Trail,
    fuel: u32,
    /// If present, collects why guards within the pattern refused.
    pub refusals: Option<&'a mut Vec<Error>>,
}

type Then<'t, 'a> = &'t mut dyn FnMut(&mut Matcher<'a>);

/// A factor or a term, with whether it divides or is subtracted.
type Link = (NodeId, bool);

/// A chain that is being taken apart.
#[derive(Clone, Default)]
struct Unfolding {
    leaves: SmallVec<[Link; 6]>,
    open: SmallVec<[Link; 6]>,
    steps: usize,
}

impl<'a> Matcher<'a> {
    /// A matcher for the patterns of the form that has this body.
    pub fn new(host: &'a mut dyn Host, body: &'a Body) -> Self {
        let bindings = vec![None; body.variables.len()];
        Self {
            host,
            body,
            bindings,
            trail: Trail::new(),
            fuel: FUEL,
            refusals: None,
        }
    }

    /// The different ways in which each pattern matches its value.
    pub fn search(&mut self, patterns: &[Pattern], values: &[Value]) -> Vec<Match> {
        let mut found: Vec<Match> = Vec::new();
        self.all(patterns, values, &mut |this| {
            if found.iter().all(|other| other.bindings != this.bindings) {
                this.fuel = this.fuel.saturating_sub(found.len() as u32);
                found.push(Match {
                    bindings: this.bindings.clone(),
                    trail: this.trail.clone(),
                });
            }
        });
        found
    }

    /// How many steps its searches have taken.
    pub fn steps(&self) -> usize {
        (FUEL - self.fuel) as usize
    }

    fn one(&mut self, pattern: &Pattern, value: &Value, then: Then<'_, 'a>) {
        let Some(fuel) = self.fuel.checked_sub(1) else {
            return;
        };
        self.fuel = fuel;
        match (pattern, value) {
            (Pattern::Variable(slot) | Pattern::Splice(slot), _) => self.bind(*slot, value, then),
            (Pattern::Literal(literal), _) if self.is_literal(literal, value) => then(self),
            (Pattern::List(patterns), Value::List(items)) => self.all(patterns, items, then),
            (Pattern::Op(head, patterns), Value::Tensor(tensor)) => {
                self.op(head, patterns, *tensor, then)
            }
            (Pattern::Chain(ops, links), Value::Tensor(tensor)) => {
                self.unfold(ops, links, &Unfolding::default(), (*tensor, false), then);
            }
            (Pattern::Foreign { .. }, Value::Tensor(tensor)) => {
                self.foreign(pattern, *tensor, then)
            }
            (Pattern::Dim(operator, patterns), Value::Dim(dim)) => {
                for operands in splits(*operator, dim) {
                    self.all(&patterns[..], &operands.map(Value::from), then);
                }
            }
            (Pattern::Either(branches), _) => {
                branches
                    .iter()
                    .for_each(|branch| self.one(branch, value, then));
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

    fn all(&mut self, patterns: &[Pattern], values: &[Value], then: Then<'_, 'a>) {
        match (patterns, values) {
            ([], []) => then(self),
            ([Pattern::Splice(slot), rest @ ..], _) => {
                for count in 0..=values.len() {
                    let (taken, left) = values.split_at(count);
                    if !rest.is_empty() || left.is_empty() {
                        self.bind(*slot, &taken.into(), &mut |this| this.all(rest, left, then));
                    }
                }
            }
            ([pattern, rest @ ..], [value, left @ ..]) => {
                self.one(pattern, value, &mut |this| this.all(rest, left, then));
            }
            _ => {}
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

    fn is_literal(&self, literal: &Value, value: &Value) -> bool {
        match value {
            Value::Tensor(id) => self.host.info(*id).constant.as_ref().is_some_and(|found| {
                let written = || array(found.dtype(), &[], std::slice::from_ref(literal));
                found.shape().is_empty() && written().is_ok_and(|written| written == **found)
            }),
            _ => {
                literal == value
                    || literal
                        .as_float()
                        .is_some_and(|own| value.as_float() == Some(own))
            }
        }
    }

    fn passes(&mut self, guard: &Clause) -> bool {
        let mut frame = Frame::with(self.host, self.bindings.clone());
        let Err(cause) = frame.clause(guard) else {
            return true;
        };
        if let Some(refusals) = &mut self.refusals {
            refusals.push(
                Refusal {
                    clause: Some(guard),
                    cause,
                }
                .explain(&frame, self.body),
            );
        }
        false
    }

    /// Runs `visit` on each spelling of `tensor` whose op is `wanted`.
    fn spellings(
        &mut self,
        tensor: NodeId,
        wanted: &dyn Fn(&Op) -> bool,
        visit: &mut dyn FnMut(&mut Self, &Spelling),
    ) {
        for spelling in self.host.spellings(tensor, wanted) {
            self.fuel = self.fuel.saturating_sub(1);
            self.trail.push((tensor, spelling.index));
            visit(self, &spelling);
            self.trail.pop();
        }
    }

    fn op(&mut self, head: &Head, patterns: &[Pattern], tensor: NodeId, then: Then<'_, 'a>) {
        self.spellings(
            tensor,
            &|op| head.ops().contains(op),
            &mut |this, Spelling { op, args, .. }| {
                let mut operands = |this: &mut Self| {
                    this.all(patterns, args, then);
                    if op.commutes() && args[0] != args[1] {
                        this.all(patterns, &[args[1].clone(), args[0].clone()], then);
                    }
                };
                match head {
                    Head::Fixed(_) => operands(this),
                    Head::Chosen(slot, ops) => {
                        this.bind(
                            *slot,
                            &ops.iter().position(|own| own == op).into(),
                            &mut operands,
                        );
                    }
                }
            },
        );
    }

    /// Splits `link` in each way that it has, on the way to as many leaves as there are patterns.
    fn unfold(
        &mut self,
        ops: &[Op; 2],
        patterns: &[(Pattern, bool)],
        chain: &Unfolding,
        (tensor, inverted): Link,
        then: Then<'_, 'a>,
    ) {
        let divides = ops[1].is("div");
        // A quotient of integers is no product, so it matches only as it stands.
        let truncates = divides
            && self
                .host
                .info(tensor)
                .ty
                .as_ref()
                .is_none_or(|ty| ty.dtype.is_integer());
        let inverts = !truncates || (chain.steps == 0 && patterns.len() == 2);
        // With no pattern to spare for another leaf, only a reciprocal can still be taken apart.
        let has_room = chain.leaves.len() + chain.open.len() + 2 <= patterns.len();
        let wanted = |op: &Op| {
            (has_room && *op == ops[0]) || ((has_room || divides) && inverts && *op == ops[1])
        };
        self.spellings(tensor, &wanted, &mut |this, Spelling { op, args, .. }| {
            let mut chain = Unfolding {
                steps: chain.steps + 1,
                ..chain.clone()
            };
            let (inverse, operands) = (*op == ops[1], crate::op::Args(args));
            chain.open.push((operands.tensor(1), inverted != inverse));
            if truncates || !(divides && inverse && this.is_literal(&1.into(), &args[0])) {
                chain.open.push((operands.tensor(0), inverted));
            }
            if chain.leaves.len() + chain.open.len() <= patterns.len()
                && chain.steps <= 2 * patterns.len()
            {
                this.go_on(ops, patterns, chain, then);
            }
        });
    }

    fn go_on(
        &mut self,
        ops: &[Op; 2],
        patterns: &[(Pattern, bool)],
        mut chain: Unfolding,
        then: Then<'_, 'a>,
    ) {
        let Some(fuel) = self.fuel.checked_sub(1) else {
            return;
        };
        self.fuel = fuel;
        match chain.open.pop() {
            Some(link) => {
                self.unfold(ops, patterns, &chain, link, then);
                chain.leaves.push(link);
                self.go_on(ops, patterns, chain, then);
            }
            None if chain.leaves.len() == patterns.len() => {
                self.assign(patterns, &chain.leaves, then)
            }
            None => {}
        }
    }

    /// Gives each pattern one of the leaves.
    fn assign(&mut self, patterns: &[(Pattern, bool)], leaves: &[Link], then: Then<'_, 'a>) {
        let [(pattern, inverted), rest @ ..] = patterns else {
            return then(self);
        };
        for (at, leaf) in leaves.iter().enumerate() {
            if leaf.1 == *inverted && !leaves[..at].contains(leaf) {
                let mut left = SmallVec::<[Link; 6]>::from_slice(leaves);
                left.remove(at);
                self.one(pattern, &leaf.0.into(), &mut |this| {
                    this.assign(rest, &left, then)
                });
            }
        }
    }

    fn foreign(&mut self, pattern: &Pattern, tensor: NodeId, then: Then<'_, 'a>) {
        let Pattern::Foreign {
            name,
            inputs,
            attributes,
        } = pattern
        else {
            return;
        };
        let named = |op: &Op| {
            op.as_foreign()
                .is_some_and(|op| op.name == *name && op.captures.is_empty())
        };
        self.spellings(tensor, &|op| op.is(RESULT), &mut |this, result| {
            let (Some(call), Some(0)) = (result.args[0].as_tensor(), result.args[1].as_int())
            else {
                return;
            };
            this.spellings(call, &named, &mut |this, Spelling { op, args, .. }| {
                let Some(foreign) = op.as_foreign() else {
                    return;
                };
                let mentioned = |key| attributes.iter().any(|(own, ..)| own == key);
                let values = attributes
                    .iter()
                    .map(|(key, _, default)| foreign.attribute(key).or(default.as_ref()));
                let values: Option<Vec<&Value>> = values.collect();
                if let Some(values) =
                    values.filter(|_| foreign.attributes.iter().all(|own| mentioned(&own.0)))
                {
                    let patterns: Vec<_> =
                        attributes.iter().map(|attribute| &attribute.1).collect();
                    this.all(inputs, args, &mut |this| {
                        this.pairs(&patterns, &values, then)
                    });
                }
            });
        });
    }

    fn pairs(&mut self, patterns: &[&Pattern], values: &[&Value], then: Then<'_, 'a>) {
        let [pattern, rest @ ..] = patterns else {
            return then(self);
        };
        self.one(pattern, values[0], &mut |this| {
            this.pairs(rest, &values[1..], then)
        });
    }
}
