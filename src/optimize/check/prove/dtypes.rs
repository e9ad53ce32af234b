//! Dtypes that are left open until something depends on them, so that one path serves for many.

use super::path::{Outcome, Path, Stop};
use crate::tensor::DType;

/// A dtype, or a variable for one. The first variables stand for the dtypes themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DTypeVar(usize);

impl From<DType> for DTypeVar {
    fn from(dtype: DType) -> Self {
        let position = DType::ALL.iter().position(|&own| own == dtype);
        Self(position.expect("every dtype is listed"))
    }
}

/// A set of dtypes, with a bit for each of [`DType::ALL`].
type Set = u32;

fn set_of(wanted: impl Fn(DType) -> bool) -> Set {
    let bits = DType::ALL.iter().enumerate();
    bits.map(|(bit, &dtype)| Set::from(wanted(dtype)) << bit)
        .sum()
}

#[derive(Clone, Copy)]
enum State {
    OneOf(Set),
    SameAs(DTypeVar),
}

/// What is known of each variable.
pub struct DTypes(Vec<State>);

impl DTypes {
    pub fn new() -> Self {
        Self(
            (0..DType::ALL.len())
                .map(|bit| State::OneOf(1 << bit))
                .collect(),
        )
    }

    /// Any dtype but the floats of 8 bits and fewer, which the solver has no arithmetic for.
    pub fn fresh(&mut self) -> DTypeVar {
        self.0
            .push(State::OneOf(set_of(|dtype| !dtype.is_minifloat())));
        DTypeVar(self.0.len() - 1)
    }

    fn lookup(&self, var: DTypeVar) -> (DTypeVar, Set) {
        match self.0[var.0] {
            State::OneOf(set) => (var, set),
            State::SameAs(other) => self.lookup(other),
        }
    }

    /// The one variable that stands for all that are known to equal `var`.
    pub fn find(&self, var: DTypeVar) -> DTypeVar {
        self.lookup(var).0
    }

    pub fn same(&self, a: DTypeVar, b: DTypeVar) -> bool {
        self.find(a) == self.find(b)
    }

    /// The dtypes that `var` may still be.
    pub fn options(&self, var: DTypeVar) -> impl Iterator<Item = DType> + use<> {
        let set = self.lookup(var).1;
        let bits = (0..DType::ALL.len()).filter(move |bit| set >> bit & 1 == 1);
        bits.map(|bit| DType::ALL[bit])
    }

    pub fn surely(&self, var: DTypeVar, test: impl Fn(DType) -> bool) -> bool {
        self.options(var).all(test)
    }

    /// `set` is a part of what `var` may be, and is not empty.
    fn narrow(&mut self, var: DTypeVar, set: Set) {
        let (var, old) = self.lookup(var);
        if set == old {
            return;
        }
        self.0[var.0] = if set.is_power_of_two() {
            State::SameAs(DTypeVar(set.trailing_zeros() as usize))
        } else {
            State::OneOf(set)
        };
    }
}

impl Path<'_> {
    /// Whether the dtype passes `test`. The path forks if it may or may not.
    pub fn dtype_is(&mut self, var: DTypeVar, test: impl Fn(DType) -> bool) -> Outcome<bool> {
        let all = self.dtypes.lookup(var).1;
        let passing = all & set_of(test);
        if passing == 0 || passing == all {
            return Ok(passing != 0);
        }
        let passes = self.choose(2)? == 0;
        self.dtypes
            .narrow(var, if passes { passing } else { all & !passing });
        Ok(passes)
    }

    /// Goes on only with the dtypes that pass `test`.
    pub fn require_dtype(&mut self, var: DTypeVar, test: impl Fn(DType) -> bool) -> Outcome<()> {
        let passing = self.dtypes.lookup(var).1 & set_of(&test);
        if passing == 0 || (self.failure_matters() && !self.dtype_is(var, test)?) {
            return Err(Stop::Stuck);
        }
        self.dtypes.narrow(var, passing);
        Ok(())
    }

    /// Goes on only where both dtypes are the same.
    pub fn unify(&mut self, a: DTypeVar, b: DTypeVar) -> Outcome<()> {
        if self.dtypes.same(a, b) {
            return Ok(());
        }
        let shared = self.dtypes.lookup(a).1 & self.dtypes.lookup(b).1;
        if shared == 0 || (self.failure_matters() && self.choose(2)? == 1) {
            return Err(Stop::Stuck);
        }
        self.dtypes.narrow(a, shared);
        self.dtypes.narrow(b, shared);
        let [a, b] = [a, b].map(|var| self.dtypes.find(var));
        if a != b {
            self.dtypes.0[b.0] = State::SameAs(a);
        }
        Ok(())
    }

    /// The dtype itself. The path forks for each that it may be.
    pub fn dtype(&mut self, var: DTypeVar) -> Outcome<DType> {
        let options: Vec<DType> = self.dtypes.options(var).collect();
        let dtype = options[self.choose(options.len())?];
        self.dtypes.narrow(var, set_of(|own| own == dtype));
        Ok(dtype)
    }

    /// Whether two dtypes are the same. The path forks if they may or may not be.
    pub fn same_dtype(&mut self, a: DTypeVar, b: DTypeVar) -> Outcome<bool> {
        if self.dtypes.same(a, b) {
            return Ok(true);
        }
        let is_settled = self.dtypes.lookup(a).1.is_power_of_two();
        let (settled, open) = if is_settled { (a, b) } else { (b, a) };
        let wanted = self.dtype(settled)?;
        self.dtype_is(open, |own| own == wanted)
    }
}
