//! Statements about dims, and the three answers to whether one holds.

use std::fmt::{self, Display};
use std::ops::Not;

use indexmap::IndexSet;

use super::{Dim, Sizes, Symbol};
use crate::error::join;

/// The most sizes in a broadcast whose constraints are stated for each pair of them.
const MAX_SOURCES: usize = 6;

/// Whether a statement holds at every size that meets the constraints.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// It holds at all of them.
    Proved,
    /// It holds at none of them.
    Refuted,
    /// It depends on the sizes, or eggshape cannot tell.
    Unknown,
}

impl Verdict {
    /// The truth value, unless it is unknown.
    pub fn known(self) -> Option<bool> {
        match self {
            Self::Proved => Some(true),
            Self::Refuted => Some(false),
            Self::Unknown => None,
        }
    }
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Proved } else { Self::Refuted }
    }
}

impl Not for Verdict {
    type Output = Self;
    fn not(self) -> Self {
        self.known().map_or(Self::Unknown, |holds| (!holds).into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Comparison {
    Equal,
    Unequal,
    AtMost,
}

/// One comparison of two dims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation {
    pub left: Dim,
    pub comparison: Comparison,
    pub right: Dim,
}

impl Relation {
    /// The relation written `left sign right`, with a sign of Python's or the rule language's `=`.
    pub fn written(left: &Dim, sign: &str, right: &Dim) -> Option<Self> {
        Some(match sign {
            "==" | "=" => left.equals(right),
            "!=" => left.equals(right).negated(),
            "<=" => left.at_most(right),
            ">=" => right.at_most(left),
            "<" => right.at_most(left).negated(),
            ">" => left.at_most(right).negated(),
            _ => return None,
        })
    }

    #[must_use]
    pub fn negated(&self) -> Self {
        let Self {
            left,
            comparison,
            right,
        } = self;
        match comparison {
            Comparison::Equal => Self {
                comparison: Comparison::Unequal,
                ..self.clone()
            },
            Comparison::Unequal => left.equals(right),
            Comparison::AtMost if left.as_int().is_some() => right.at_most(&(left - 1)),
            Comparison::AtMost => (right + 1).at_most(left),
        }
    }

    #[must_use]
    pub fn map(&self, replace: impl Fn(&Dim) -> Dim) -> Self {
        Self {
            left: replace(&self.left),
            comparison: self.comparison,
            right: replace(&self.right),
        }
    }

    /// `None` if a side has no value.
    pub fn holds_at(&self, sizes: &Sizes) -> Option<bool> {
        let left = self.left.at(sizes)?;
        let right = self.right.at(sizes)?;
        Some(match self.comparison {
            Comparison::Equal => left == right,
            Comparison::Unequal => left != right,
            Comparison::AtMost => left <= right,
        })
    }
}

impl Dim {
    fn sources_not_in(&self, other: &Dim) -> impl Iterator<Item = &Dim> {
        let others = other.broadcast_sources();
        let own = self.broadcast_sources().iter();
        own.filter(|source| others.binary_search(source).is_err())
    }

    fn is_wide_broadcast(&self) -> bool {
        self.broadcast_sources().len() > MAX_SOURCES
    }

    pub(crate) fn equals(&self, other: &Dim) -> Relation {
        Relation {
            left: self.clone(),
            comparison: Comparison::Equal,
            right: other.clone(),
        }
    }

    pub(crate) fn at_most(&self, other: &Dim) -> Relation {
        Relation {
            left: self.clone(),
            comparison: Comparison::AtMost,
            right: other.clone(),
        }
    }

    pub(crate) fn at_least(&self, least: i64) -> Relation {
        Dim::from(least).at_most(self)
    }
}

/// Relations of which at least one holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Condition(pub Vec<Relation>);

impl Condition {
    /// What must hold for `a` and `b` to broadcast. Their sources do, pair by pair, which tells
    /// proofs the most; past [`MAX_SOURCES`], that is said in one condition.
    pub fn broadcastable(a: &Dim, b: &Dim) -> Vec<Self> {
        let one = Dim::from(1);
        let fit = |a: &Dim, b: &Dim| Self(vec![a.equals(b), a.equals(&one), b.equals(&one)]);
        let mut conditions = Vec::new();
        for from_a in a.sources_not_in(b) {
            for from_b in b.sources_not_in(a) {
                if a.is_wide_broadcast() || b.is_wide_broadcast() {
                    return vec![fit(a, b)];
                }
                conditions.push(fit(from_a, from_b));
            }
        }
        conditions
    }

    /// Whether it is only ever checked and looked up, as reasoning from it would take too long.
    pub(super) fn is_inert(&self) -> bool {
        self.0.len() > 1 && self.dims().any(Dim::is_wide_broadcast)
    }

    pub fn holds_at(&self, sizes: &Sizes) -> bool {
        self.0
            .iter()
            .any(|relation| relation.holds_at(sizes) == Some(true))
    }

    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        self.0
            .iter()
            .flat_map(|relation| [&relation.left, &relation.right])
    }

    pub fn symbols(&self) -> IndexSet<Symbol> {
        self.dims().flat_map(Dim::symbols).collect()
    }
}

impl From<Relation> for Condition {
    fn from(relation: Relation) -> Self {
        Self(vec![relation])
    }
}

impl Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            left,
            comparison,
            right,
        } = self;
        let flip = left.as_int().is_some() && right.as_int().is_none();
        let (left, right) = if flip { (right, left) } else { (left, right) };
        let sign = match comparison {
            Comparison::Equal => "==",
            Comparison::Unequal => "!=",
            Comparison::AtMost if flip => ">=",
            Comparison::AtMost => "<=",
        };
        write!(f, "{left} {sign} {right}")
    }
}

impl Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&join(&self.0, " or "))
    }
}
