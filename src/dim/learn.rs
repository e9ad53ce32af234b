//! Turns conditions into replacements, bounds and residual relations.

use indexmap::{IndexMap, IndexSet};

use super::bounds::Interval;
use super::polynomial::gcd;
use super::{Atom, Comparison, Condition, Dim, Operator, Relation, Symbol, Verdict};

/// How many relations one new condition may cause to be learned or learned again.
const EFFORT: usize = 2000;

/// How many unsolved relations of each kind are kept. Forgetting one only loses proofs.
const MEMORY: usize = 64;

/// The conditions cannot all hold.
pub(super) struct Contradiction;

type Learned = Result<(), Contradiction>;

/// What follows from a set of conditions, in the form that proofs use.
#[derive(Clone, Default)]
pub(super) struct Knowledge {
    /// The symbols of inputs. Of two that are equal, the earlier stands for both.
    pub symbols: IndexSet<Symbol>,
    /// Atoms that an equation was solved for.
    pub replacements: IndexMap<Atom, Dim>,
    /// The largest integer known to divide a symbol.
    pub multiples: IndexMap<Symbol, i64>,
    pub bounds: IndexMap<Atom, Interval>,
    pub zeros: IndexSet<Dim>,
    pub nonzeros: IndexSet<Dim>,
    pub nonnegatives: IndexSet<Dim>,
    /// Conditions of which it is not known which relation holds.
    pub choices: IndexSet<Condition>,
    /// Conditions from which nothing is concluded.
    pub inert: IndexSet<Condition>,
    pending: Vec<Condition>,
}

impl Knowledge {
    pub fn learn(&mut self, condition: Condition) -> Learned {
        if condition.is_inert() {
            self.inert.insert(condition);
            return Ok(());
        }
        self.pending.push(condition);
        for _ in 0..EFFORT {
            let Some(condition) = self.pending.pop() else {
                break;
            };
            let condition = self.narrowed(&condition)?;
            match condition.as_ref().map(|condition| &condition.0[..]) {
                None => {}
                Some([relation]) => self.learn_relation(relation)?,
                Some(_) => self.choices.extend(condition),
            }
        }
        self.pending.clear();
        Ok(())
    }

    /// The relations that can still hold, in a fixed order, or `None` if one of them does.
    pub fn narrowed(&self, condition: &Condition) -> Result<Option<Condition>, Contradiction> {
        let mut open = Vec::new();
        for relation in &condition.0 {
            match self.verdict(relation) {
                Verdict::Proved => return Ok(None),
                Verdict::Refuted => {}
                Verdict::Unknown => {
                    let mut relation = relation.map(|dim| self.readable(&self.normal(dim)));
                    if relation.comparison != Comparison::AtMost && relation.left < relation.right {
                        std::mem::swap(&mut relation.left, &mut relation.right);
                    }
                    open.push(relation);
                }
            }
        }
        open.sort();
        open.dedup();
        if open.is_empty() {
            Err(Contradiction)
        } else {
            Ok(Some(Condition(open)))
        }
    }

    /// A copy that also knows `relation`, unless that cannot hold.
    pub fn supposing(&self, relation: &Relation) -> Option<Self> {
        let mut copy = self.clone();
        copy.learn(relation.clone().into()).ok().map(|()| copy)
    }

    fn learn_relation(&mut self, relation: &Relation) -> Learned {
        let gap = self.normal(&relation.right) - self.normal(&relation.left);
        if gap.terms.is_none() || gap.overflowed() {
            return Ok(());
        }
        match relation.comparison {
            Comparison::Equal => self.learn_zero(&gap.scaled_down(gap.stride())),
            Comparison::AtMost => return self.learn_nonnegative(gap.scaled_down(gap.stride())),
            Comparison::Unequal if self.never_negative(&gap) => self.later(gap.at_least(1)),
            Comparison::Unequal if self.never_negative(&-&gap) => self.later((-gap).at_least(1)),
            Comparison::Unequal => remember(&mut self.nonzeros, gap),
        }
        Ok(())
    }

    fn later(&mut self, relation: Relation) {
        self.pending.push(relation.into());
    }

    fn learn_zero(&mut self, zero: &Dim) {
        // A size that depends on data keeps its symbol, which the op that finds it binds.
        if !zero.depends_on_data()
            && let Some((symbol, value)) = self.solve(zero, |atom| matches!(atom, Atom::Symbol(_)))
        {
            self.later(value.at_least(0));
            self.forget_and_relearn();
            if let Atom::Symbol(name) = &symbol
                && let Some(factor) = self.multiples.shift_remove(name)
            {
                self.later(value.modulo(&factor.into()).equals(&0.into()));
            }
            self.replacements.insert(symbol, value);
            return;
        }
        if !zero.depends_on_data()
            && let Some((name, factor)) = self.divisibility(zero)
        {
            let known = self.multiples.get(&name).copied().unwrap_or(1);
            if let Some(both) = (known / gcd(known, factor))
                .checked_mul(factor)
                .filter(|&b| b != known)
            {
                self.forget_and_relearn();
                self.multiples.insert(name, both);
                self.later(zero.equals(&0.into()));
                return;
            }
        }
        match self.solve(zero, |atom| matches!(atom, Atom::Call(..))) {
            Some((call, value)) if self.learn_extreme(&call, &value) => {}
            Some((call, value)) if value.length() <= Dim::from(call.clone()).length() => {
                if let Atom::Call(Operator::Div, operands) = &call
                    && operands[1].as_int() > Some(0)
                {
                    self.later((&value * &operands[1]).at_most(&operands[0]));
                    self.later(operands[0].at_most(&((&value + 1) * &operands[1] - 1)));
                }
                self.replacements.insert(call, value);
            }
            _ => remember(&mut self.zeros, zero.clone()),
        }
    }

    /// The symbol and its factor, if `zero` is the normal form of `n % k` or of `n - k*(n // k)`.
    fn divisibility(&self, zero: &Dim) -> Option<(Symbol, i64)> {
        let symbols = zero.symbols();
        if symbols.len() != 1 {
            return None;
        }
        let name = &symbols[0];
        let size = Dim::symbol(name);
        let known = self.multiples.get(name).copied().unwrap_or(1);
        let divisors = zero.atoms().filter_map(|atom| match atom {
            Atom::Call(Operator::Div | Operator::Mod, operands) => {
                operands[1].as_int().filter(|&k| k > 1)
            }
            _ => None,
        });
        let says = |factor: &i64| {
            let factor = Dim::from(*factor);
            [
                size.modulo(&factor),
                &size - size.floor_div(&factor) * factor,
            ]
            .iter()
            .any(|remainder| {
                let remainder = self.normal(remainder);
                remainder
                    .exact_div(zero)
                    .and_then(|ratio| ratio.as_int())
                    .is_some_and(|ratio| ratio != 0)
            })
        };
        let factor = divisors
            .flat_map(|k| [Some(k), k.checked_mul(known)])
            .flatten()
            .find(says)?;
        Some((name.clone(), factor))
    }

    /// The best atom among the `wanted` to solve `zero == 0` for, and its value.
    fn solve(&self, zero: &Dim, wanted: fn(&Atom) -> bool) -> Option<(Atom, Dim)> {
        zero.linear_atoms()
            .filter(|(coefficient, atom, rest)| {
                matches!(coefficient, 1 | -1) && wanted(atom) && !rest.contains(atom)
            })
            .map(|(coefficient, atom, rest)| (atom.clone(), rest * -coefficient))
            .filter(|(_, value)| !value.overflowed())
            .max_by_key(|(atom, value)| {
                // The later of two symbols is replaced, and the longer of two calls.
                let priority = match atom {
                    Atom::Symbol(name) => self.symbols.get_index_of(name).unwrap_or(usize::MAX),
                    _ => Dim::from(atom.clone()).length(),
                };
                (value.all_terms().all(|term| term.coefficient > 0), priority)
            })
    }

    /// From `min(a, b) == value`: neither is below it, and if only one can equal it, that one does.
    /// Returns whether that says all that the equation does.
    fn learn_extreme(&mut self, call: &Atom, value: &Dim) -> bool {
        let Atom::Call(operator @ (Operator::Min | Operator::Max), operands) = call else {
            return false;
        };
        let equalities: Vec<_> = operands
            .iter()
            .map(|operand| operand.equals(value))
            .collect();
        let possible = equalities
            .iter()
            .filter(|e| self.verdict(e) != Verdict::Refuted)
            .count();
        self.pending.push(Condition(equalities));
        for operand in operands.iter() {
            let (low, high) = if *operator == Operator::Min {
                (value, operand)
            } else {
                (operand, value)
            };
            self.later(low.at_most(high));
        }
        possible <= 1 || operands.contains(value)
    }

    fn learn_nonnegative(&mut self, dim: Dim) -> Learned {
        if self.never_negative(&-&dim) {
            self.later(dim.equals(&0.into()));
            return Ok(());
        }
        self.pending.extend(self.choices.drain(..));
        for (coefficient, atom, rest) in dim.linear_atoms() {
            let with = |value: &Dim| (value * coefficient + &rest).at_least(0);
            match (atom, coefficient) {
                (Atom::Call(Operator::Min, operands), 1..)
                | (Atom::Call(Operator::Max, operands), ..0) => {
                    self.pending
                        .extend(operands.iter().map(|operand| with(operand).into()));
                    return Ok(());
                }
                (Atom::Call(Operator::Div, operands), 1 | -1) if operands[1].as_int() > Some(0) => {
                    let above = &operands[0];
                    let below = &operands[1];
                    let slack = if coefficient > 0 {
                        above.clone()
                    } else {
                        below - above - 1
                    };
                    let undivided = slack + &rest * below;
                    if self.normal(&undivided).atoms().all(|other| other != atom) {
                        self.later(undivided.at_least(0));
                        return Ok(());
                    }
                }
                _ => {}
            }
        }
        for (coefficient, atom, rest) in dim.linear_atoms() {
            // coefficient * atom >= -rest >= -most
            let most = self.interval(&rest).high;
            let limit = most.div_euclid(i128::from(coefficient).abs());
            match coefficient {
                _ if most == Interval::ANY.high => {}
                1.. => self.bound(atom, Interval::new(-limit, i128::MAX))?,
                _ => self.bound(atom, Interval::new(-i128::MAX, limit))?,
            }
        }
        // No factor of a positive product is 0.
        if let [term] = dim.terms()
            && term.atoms.len() > 1
            && term.coefficient > 0
            && dim.constant < 0
        {
            for atom in &term.atoms {
                self.later(Dim::from(atom.clone()).equals(&0.into()).negated());
            }
        }
        if self.interval(&dim).low < 0 {
            remember(&mut self.nonnegatives, dim);
        }
        Ok(())
    }

    fn bound(&mut self, atom: &Atom, limit: Interval) -> Learned {
        let before = self.atom_interval(atom);
        let after = before.meet(limit);
        if after.low > after.high {
            return Err(Contradiction);
        }
        if let Ok(only) = i64::try_from(after.low)
            && after.low == after.high
            && matches!(atom, Atom::Symbol(name) if !name.starts_with('_'))
        {
            self.later(Dim::from(atom.clone()).equals(&only.into()));
        } else if after != before {
            self.bounds.insert(atom.clone(), after);
        }
        Ok(())
    }

    /// Queues all that is stored in terms of atoms, whose normal forms are about to change.
    fn forget_and_relearn(&mut self) {
        let zero = Dim::default();
        let mut again: Vec<Relation> = Vec::new();
        for (atom, Interval { low, high }) in self.bounds.drain(..) {
            let dim = Dim::from(atom);
            again.extend(i64::try_from(low).map(|low| dim.at_least(low)));
            again.extend(i64::try_from(high).map(|high| dim.at_most(&high.into())));
        }
        self.replacements.retain(|atom, value| {
            let is_symbol = matches!(atom, Atom::Symbol(_));
            if !is_symbol {
                again.push(Dim::from(atom.clone()).equals(value));
            }
            is_symbol
        });
        again.extend(self.zeros.drain(..).map(|dim| dim.equals(&zero)));
        again.extend(
            self.nonzeros
                .drain(..)
                .map(|dim| dim.equals(&zero).negated()),
        );
        again.extend(self.nonnegatives.drain(..).map(|dim| dim.at_least(0)));
        self.pending.extend(
            self.choices
                .drain(..)
                .chain(again.into_iter().map(Condition::from)),
        );
    }
}

fn remember(relations: &mut IndexSet<Dim>, dim: Dim) {
    if relations.len() == MEMORY {
        relations.shift_remove_index(0);
    }
    relations.insert(dim);
}
