//! Interval arithmetic over dims.

use super::learn::Knowledge;
use super::{Atom, Dim, MAX_SIZE, Operator};

/// The values from `low` to `high`. The ends of `i128` stand for no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Interval {
    pub low: i128,
    pub high: i128,
}

/// Past this magnitude an end counts as no bound, so that arithmetic on the others is exact.
const HUGE: i128 = 1 << 100;

impl Interval {
    pub const ANY: Self = Self {
        low: -i128::MAX,
        high: i128::MAX,
    };

    pub fn new(low: i128, high: i128) -> Self {
        Self {
            low: if low < -HUGE {
                Self::ANY.low
            } else {
                low.min(HUGE)
            },
            high: if high > HUGE {
                Self::ANY.high
            } else {
                high.max(-HUGE)
            },
        }
    }

    fn point(value: i64) -> Self {
        Self::new(value.into(), value.into())
    }

    pub fn meet(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    fn plus(self, other: Self) -> Self {
        Self::new(
            self.low.saturating_add(other.low),
            self.high.saturating_add(other.high),
        )
    }

    /// The hull of `combine` at the four corners, for a function that is monotonic in each operand.
    fn corners(self, other: Self, combine: fn(i128, i128) -> i128) -> Self {
        let values = [self.low, self.high].map(|a| [other.low, other.high].map(|b| combine(a, b)));
        let values = values.as_flattened().iter();
        let (low, high) = values.fold((i128::MAX, i128::MIN), |(l, h), &v| (l.min(v), h.max(v)));
        Self::new(low, high)
    }

    fn combine(self, operator: Operator, other: Self) -> Self {
        // Nothing is divided by zero where the expression is defined.
        let divisor = other.meet(Self::new(1, i128::MAX));
        let positive = other.low >= 0 && other.high > 0;
        match operator {
            Operator::Add => self.plus(other),
            Operator::Mul => self.corners(other, i128::saturating_mul),
            Operator::Div if positive => self.corners(divisor, |a, b| match a.abs() {
                i128::MAX => a,
                _ => a.div_euclid(b),
            }),
            Operator::Mod if positive && self.low >= 0 => {
                Self::new(0, self.high.min(other.high - 1))
            }
            Operator::Mod if positive => Self::new(0, other.high - 1),
            Operator::Div | Operator::Mod => Self::ANY,
            Operator::Min => self.corners(other, i128::min),
            Operator::Max => self.corners(other, i128::max),
            Operator::Broadcast => Self::new(self.low.min(other.low), self.high.max(other.high)),
        }
    }
}

impl Knowledge {
    pub(super) fn interval(&self, dim: &Dim) -> Interval {
        dim.terms()
            .iter()
            .fold(Interval::point(dim.constant), |sum, term| {
                let atoms = term.atoms.iter().map(|atom| self.atom_interval(atom));
                let start = Interval::point(term.coefficient);
                sum.plus(atoms.fold(start, |product, atom| product.combine(Operator::Mul, atom)))
            })
    }

    pub(super) fn atom_interval(&self, atom: &Atom) -> Interval {
        let natural = match atom {
            Atom::Symbol(_) => Interval::new(0, MAX_SIZE.into()),
            Atom::Overflow => Interval::ANY,
            Atom::Call(operator, operands) => {
                let intervals = operands.iter().map(|operand| self.interval(operand));
                intervals
                    .reduce(|a, b| a.combine(*operator, b))
                    .unwrap_or(Interval::ANY)
            }
        };
        self.bounds
            .get(atom)
            .map_or(natural, |learned| natural.meet(*learned))
    }
}
