//! Proofs about dims in normal form. They are sound, and give up after a fixed effort.

use std::cell::Cell;

use super::learn::Knowledge;
use super::{Atom, Comparison, Dim, Operator, Relation, Verdict};

/// How many goals one proof of an inequality may try.
const EFFORT: u32 = 200;

/// How many stored inequalities one proof may chain.
const MAX_CHAIN: u32 = 2;

impl Knowledge {
    pub(super) fn verdict(&self, relation: &Relation) -> Verdict {
        let gap = self.normal(&relation.right) - self.normal(&relation.left);
        if gap.overflowed() {
            return Verdict::Unknown;
        }
        match relation.comparison {
            Comparison::Equal => self.is_zero(&gap),
            Comparison::Unequal => !self.is_zero(&gap),
            Comparison::AtMost if self.never_negative(&gap) => Verdict::Proved,
            Comparison::AtMost if self.never_negative(&-(&gap + 1)) => Verdict::Refuted,
            Comparison::AtMost => Verdict::Unknown,
        }
    }

    fn is_zero(&self, dim: &Dim) -> Verdict {
        if self.always_zero(dim) {
            Verdict::Proved
        } else if self.never_zero(dim) {
            Verdict::Refuted
        } else {
            Verdict::Unknown
        }
    }

    pub(super) fn always_zero(&self, dim: &Dim) -> bool {
        if let Some(value) = dim.as_int() {
            return value == 0;
        }
        self.zeros.iter().any(|zero| dim.exact_div(zero).is_some())
            || (self.never_negative(dim) && self.never_negative(&-dim))
    }

    pub(super) fn never_zero(&self, dim: &Dim) -> bool {
        if let Some(value) = dim.as_int() {
            return value != 0;
        }
        dim.constant % dim.stride() != 0
            || self
                .nonzeros
                .iter()
                .any(|nonzero| nonzero.exact_div(dim).is_some())
            || self.never_negative(&(dim - 1))
            || self.never_negative(&(-dim - 1))
    }

    pub(super) fn never_negative(&self, dim: &Dim) -> bool {
        Search {
            known: self,
            effort: Cell::new(EFFORT),
        }
        .proves(dim, MAX_CHAIN)
    }
}

/// A search for a proof that a dim is at least 0.
struct Search<'a> {
    known: &'a Knowledge,
    effort: Cell<u32>,
}

impl Search<'_> {
    fn proves(&self, goal: &Dim, chain: u32) -> bool {
        let interval = self.known.interval(goal);
        if interval.low >= 0 || interval.high < 0 || goal.overflowed() || self.effort.get() == 0 {
            return interval.low >= 0;
        }
        self.effort.set(self.effort.get() - 1);
        let goal = &goal.scaled_down(goal.stride());
        self.known.nonnegatives.contains(goal)
            || self.by_shifting(goal)
            || self.by_cases(goal, chain)
            || (chain > 0 && self.by_known_inequalities(goal, chain - 1))
    }

    /// Measures each atom from its lower bound, which shows `a*b >= a` from `b >= 1`.
    fn by_shifting(&self, goal: &Dim) -> bool {
        let low = |atom| i64::try_from(self.known.atom_interval(atom).low).ok();
        if goal.terms()[0].atoms.len() == 1 || goal.atoms().any(|atom| low(atom).is_none()) {
            return false;
        }
        let shifted = goal
            .map_atoms(|atom| Dim::from(atom.clone()) + self.known.atom_interval(atom).low as i64);
        !shifted.overflowed() && shifted.all_terms().all(|term| term.coefficient >= 0)
    }

    /// Replaces one call by what bounds it.
    fn by_cases(&self, goal: &Dim, chain: u32) -> bool {
        let mut calls: Vec<_> = goal
            .linear_atoms()
            .filter_map(|(coefficient, atom, rest)| match atom {
                Atom::Call(operator, operands) => Some((*operator, operands, coefficient, rest)),
                _ => None,
            })
            .collect();
        let needs_every = |operator: Operator, coefficient: i64| match operator {
            Operator::Min => coefficient > 0,
            Operator::Max => coefficient < 0,
            _ => operator == Operator::Broadcast,
        };
        // A split into all cases loses nothing, so it comes first; each case may then pick its own.
        calls.sort_by_key(|(operator, _, coefficient, _)| !needs_every(*operator, *coefficient));
        calls
            .into_iter()
            .any(|(operator, operands, coefficient, rest)| {
                let with = |value: &Dim| self.proves(&(value * coefficient + &rest), chain);
                match (operator, &operands[..]) {
                    _ if needs_every(operator, coefficient) => operands.iter().all(with),
                    (Operator::Min | Operator::Max, _) => operands.iter().any(with),
                    // k*(a // k) lies between a - (k - 1) and a.
                    (Operator::Div, [above, below]) if below.as_int() > Some(0) => {
                        let nearest = if coefficient > 0 {
                            above - below + 1
                        } else {
                            above.clone()
                        };
                        self.proves(&(nearest * coefficient + (&rest + 1) * below - 1), chain)
                    }
                    (Operator::Div | Operator::Mod, [above, below]) if coefficient < 0 => {
                        self.proves(below, chain)
                            && ((self.proves(above, chain) && with(above))
                                || (operator == Operator::Mod && with(&(below - 1))))
                    }
                    _ => false,
                }
            })
    }

    /// Subtracts a multiple of something known not to be negative, such that a term cancels.
    fn by_known_inequalities(&self, goal: &Dim, chain: u32) -> bool {
        let zeros = self
            .known
            .zeros
            .iter()
            .flat_map(|zero| [zero.clone(), -zero]);
        self.known
            .nonnegatives
            .iter()
            .cloned()
            .chain(zeros)
            .any(|known| {
                let shared = known.terms().iter().find_map(|theirs| {
                    let ours = goal
                        .terms()
                        .iter()
                        .find(|ours| ours.atoms == theirs.atoms)?;
                    let ours = ours.coefficient;
                    let theirs = theirs.coefficient;
                    if (ours > 0) != (theirs > 0) {
                        return None;
                    }
                    Some((ours.checked_abs()?, theirs.checked_abs()?))
                });
                shared.is_some_and(|(ours, theirs)| {
                    self.proves(&(goal * theirs - known * ours), chain)
                })
            })
    }
}
