//! One path through a rule: the choices that it made, what it assumes, and the tensors that it built.
//!
//! A rule is run once for each sequence of choices, from the start. Together the paths must cover
//! every way in which the rule can fire. A path may cover more, and so may assume too little, but it
//! never assumes too much.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::dtypes::{DTypeVar, DTypes};
use super::functions::counts_settings;
use super::general::Hidden;
use super::primitives::{Merged, Semantics};
use super::solver::Solver;
use super::terms::{Head, Term, Terms};
use crate::error::Error;
use crate::lang::{Op, Rule, Rules};
use crate::op::{Primitive, Value};

/// The budget of all the paths of one rule.
const MAX_STEPS: u64 = 16_000_000;
const MAX_TERMS: usize = 4_000_000;

/// Why a path ends early.
#[derive(Debug)]
pub enum Stop {
    /// An expression has no value. Outside a guard, the rule then does not fire.
    Stuck,
    /// The rule cannot be proved, for this reason.
    Unproved(String),
    /// The solver could not be run.
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Outcome<T> = Result<T, Stop>;

/// A guard is proved, refuted or unknown. This is what must hold for each of the first two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    pub if_true: Term,
    pub if_false: Term,
}

impl Guard {
    pub const UNKNOWN: Self = Self {
        if_true: Term::FALSE,
        if_false: Term::FALSE,
    };

    pub fn known(truth: bool) -> Self {
        Self {
            if_true: Terms::truth(truth),
            if_false: Terms::truth(!truth),
        }
    }

    pub fn negated(self) -> Self {
        Self {
            if_true: self.if_false,
            if_false: self.if_true,
        }
    }
}

/// A [`Value`] in which sizes, numbers and dtypes may be open.
#[derive(Clone, Debug, PartialEq)]
pub enum Symbolic {
    /// `none`, or a text.
    Fixed(Value),
    Truth(Guard),
    Int(Term),
    /// An element of dtype `f64`.
    Float(Term),
    DType(DTypeVar),
    List(Rc<[Symbolic]>),
    Tensor(TensorId),
    /// The names of the ops that the target excludes, which may be any.
    Excluded,
    /// An item of an epilogue, or its op, or its operands: any function that keeps the shape.
    /// Also all the hidden operands of a fused op.
    Step(u32),
}

/// For whatever looks into a [`Symbolic::Step`], of which nothing is known.
pub fn reads_step() -> Stop {
    Stop::Unproved("it reads the items of an epilogue".into())
}

impl Symbolic {
    pub const NONE: Self = Self::Fixed(Value::None);

    pub fn ints(terms: &[Term]) -> Self {
        Self::List(terms.iter().copied().map(Self::Int).collect())
    }

    pub fn list(&self) -> Outcome<&[Self]> {
        match self {
            Self::List(items) => Ok(items),
            Self::Excluded => Err(Stop::Unproved("it reads the list of excluded ops".into())),
            Self::Step(_) => Err(reads_step()),
            _ => Err(Stop::Stuck),
        }
    }

    pub fn int(&self) -> Outcome<Term> {
        match self {
            Self::Int(term) => Ok(*term),
            Self::Step(_) => Err(reads_step()),
            _ => Err(Stop::Stuck),
        }
    }

    pub fn terms(&self) -> Outcome<Vec<Term>> {
        self.list()?.iter().map(Self::int).collect()
    }

    pub fn tensor(&self) -> Outcome<TensorId> {
        match self {
            Self::Tensor(id) => Ok(*id),
            Self::Step(_) => Err(reads_step()),
            _ => Err(Stop::Stuck),
        }
    }

    pub fn dtype(&self) -> Outcome<DTypeVar> {
        match self {
            Self::DType(dtype) => Ok(*dtype),
            Self::Step(_) => Err(reads_step()),
            _ => Err(Stop::Stuck),
        }
    }

    /// Every tensor among `values`, in order.
    pub fn operands(values: &[Self]) -> Vec<TensorId> {
        let mut found = Vec::new();
        for value in values {
            match value {
                Self::Tensor(id) => found.push(*id),
                Self::List(items) => found.extend(Self::operands(items)),
                _ => {}
            }
        }
        found
    }
}

impl From<bool> for Symbolic {
    fn from(truth: bool) -> Self {
        Self::Truth(Guard::known(truth))
    }
}

pub type TensorId = usize;

#[derive(Clone)]
pub struct Node {
    pub dtype: DTypeVar,
    pub shape: Rc<[Term]>,
    pub source: Source,
    pub args: Rc<[Symbolic]>,
    /// What a guard has found it to hold: an earlier tensor's elements, or one number throughout.
    pub found: Option<Symbolic>,
}

#[derive(Clone)]
pub enum Source {
    /// A variable of the pattern, which may be any tensor.
    Input,
    /// Its arguments are its elements.
    Listed,
    Primitive(&'static Primitive, &'static Semantics),
    /// With the tensor that its body gave.
    Composite(Op, TensorId),
}

/// The sequence of choices of the path that is being run, each with the number of its options.
#[derive(Default)]
pub struct Choices {
    made: Vec<(usize, usize)>,
    next: usize,
}

impl Choices {
    /// Moves on to the next path, depth first. False if there is none.
    pub fn advance(&mut self) -> bool {
        self.next = 0;
        while let Some((choice, options)) = self.made.pop() {
            if choice + 1 < options {
                self.made.push((choice + 1, options));
                return true;
            }
        }
        false
    }
}

/// What all the paths of one rule share.
pub struct Shared<'a> {
    pub rules: &'a Rules,
    pub terms: Terms,
    pub solver: Solver,
    pub choices: Choices,
    pub hidden: Hidden,
    /// Whether each side of an `or` in a guard gets a path of its own.
    pub by_cases: bool,
    /// Whether all that the rule does with a target's own settings is for numbers.
    pub counts_settings: bool,
    /// Whether floats are taken as real numbers.
    pub over_reals: bool,
    /// Whether the rule fires only for targets that have an opset.
    pub exports: bool,
    /// How many expressions all the paths have evaluated.
    pub steps: u64,
}

impl<'a> Shared<'a> {
    /// For a rule or, if there is none, for a fact.
    pub fn new(rules: &'a Rules, rule: Option<&Rule>) -> Self {
        Self {
            rules,
            terms: Terms::new(),
            solver: Solver::default(),
            choices: Choices::default(),
            hidden: Hidden::default(),
            by_cases: false,
            counts_settings: rule.is_some_and(counts_settings),
            over_reals: rule.is_some_and(|rule| rule.rounds),
            exports: rule.is_some_and(|rule| rule.exports),
            steps: 0,
        }
    }
}

/// Whose text is being run, which decides what its constraints and its `proved` mean.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    /// The pattern is done: what is built now, the model did not have.
    pub rewriting: bool,
    pub in_guard: bool,
    /// In the body of any op.
    pub in_op: bool,
    /// In a built-in op, which means what its body gives once all sizes are known.
    pub knows_sizes: bool,
    /// In the form of a foreign op, whose constraints nobody proves before the rule fires.
    pub in_foreign: bool,
}

pub struct Path<'a> {
    pub rules: &'a Rules,
    pub terms: &'a mut Terms,
    pub solver: &'a mut Solver,
    choices: &'a mut Choices,
    steps: &'a mut u64,
    pub hidden: &'a Hidden,
    by_cases: bool,
    pub counts_settings: bool,
    pub over_reals: bool,
    pub exports: bool,
    pub mode: Mode,
    pub dtypes: DTypes,
    pub nodes: Vec<Node>,
    /// What the pattern and the guards assume. Those of a guard are taken back when it is done.
    pub hypotheses: Vec<Term>,
    /// What holds on the whole path, such as the range of a variable.
    pub facts: Vec<Term>,
    /// What the right side needs in order to run, each with what goes wrong without it.
    pub obligations: Vec<(Term, &'static str)>,
    /// The tensors that a run of the left side computes, once both sides are built.
    pub left_side: Vec<TensorId>,
    /// Terms that have been replaced by equal ones, in order.
    pub replacements: Vec<(Term, Term)>,
    /// The positions that the reshapes above the element which is being read have merged.
    pub merged: Vec<Merged>,
    /// For pairs of elements, a formula under which they are congruent.
    pub congruences: FxHashMap<[Term; 2], Term>,
    /// Answers that must stay the same along the path.
    pub answers: FxHashMap<Question, Option<Symbolic>>,
    variables: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Question {
    Opset,
    /// A setting of a target's own, by a flag of its name.
    Setting(Term),
    ValueOf(TensorId),
    LargestOf(TensorId),
    HoldsPositions(TensorId),
    AreSame(TensorId, TensorId),
    AfterStep(u32, TensorId),
    /// What the fused op at an address starts its epilogue from, given these hidden operands.
    Sums(usize, u32),
}

impl<'a> Path<'a> {
    pub fn new(shared: &'a mut Shared) -> Self {
        Self {
            rules: shared.rules,
            terms: &mut shared.terms,
            solver: &mut shared.solver,
            choices: &mut shared.choices,
            steps: &mut shared.steps,
            hidden: &shared.hidden,
            by_cases: shared.by_cases,
            counts_settings: shared.counts_settings,
            over_reals: shared.over_reals,
            exports: shared.exports,
            mode: Mode::default(),
            dtypes: DTypes::new(),
            nodes: Vec::new(),
            hypotheses: Vec::new(),
            facts: Vec::new(),
            obligations: Vec::new(),
            left_side: Vec::new(),
            replacements: Vec::new(),
            merged: Vec::new(),
            congruences: FxHashMap::default(),
            answers: FxHashMap::default(),
            variables: 0,
        }
    }

    /// One of so many options. Other paths take the others.
    pub fn choose(&mut self, options: usize) -> Outcome<usize> {
        if options < 2 {
            return if options == 1 {
                Ok(0)
            } else {
                Err(Stop::Stuck)
            };
        }
        let Choices { made, next } = &mut *self.choices;
        if *next == made.len() {
            made.push((0, options));
        }
        let (choice, before) = made[*next];
        assert_eq!(
            options, before,
            "a path that is run again meets the same choices"
        );
        *next += 1;
        Ok(choice)
    }

    /// Counts one expression or one element against the rule's budget.
    pub fn step(&mut self) -> Outcome<()> {
        *self.steps += 1;
        if *self.steps > MAX_STEPS || self.terms.len() > MAX_TERMS {
            return Err(Stop::Unproved("it has too many cases".into()));
        }
        Ok(())
    }

    /// Runs `run` in another mode.
    pub fn in_mode<T>(&mut self, mode: Mode, run: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.mode, mode);
        let result = run(self);
        self.mode = outer;
        result
    }

    /// Whether the rule may fire although what is being built fails. If so, failing is a path too.
    pub fn failure_matters(&self) -> bool {
        self.mode.in_guard || self.mode.in_foreign
    }

    pub fn fresh_int(&mut self) -> Term {
        self.variables += 1;
        self.terms.leaf(Head::Var(self.variables))
    }

    pub fn fresh_element(&mut self, dtype: DTypeVar) -> Term {
        self.variables += 1;
        self.terms.leaf(Head::Unknown(self.variables, dtype))
    }

    pub fn fresh_step(&mut self) -> Symbolic {
        self.variables += 1;
        Symbolic::Step(self.variables)
    }

    pub fn fresh_flag(&mut self) -> Term {
        self.variables += 1;
        self.terms.flag(self.variables.to_string())
    }

    /// Whether the optimizer takes a tensor for a constant.
    pub fn constant_flag(&mut self, tensor: TensorId) -> Term {
        self.terms.flag(format!("constant {tensor}"))
    }

    pub fn assume(&mut self, formula: Term) -> Outcome<()> {
        match self.terms.head(formula) {
            Head::Truth(true) => {}
            Head::Truth(false) => return Err(Stop::Stuck),
            Head::And => {
                for part in self.terms.operands(formula) {
                    self.assume(part)?;
                }
            }
            _ if self.hypotheses.contains(&formula) => {}
            head => {
                self.hypotheses.push(formula);
                if head == Head::IsZero {
                    for factor in self.unit_factors(formula).unwrap_or_default() {
                        let is_unit = self.terms.equal(factor, Term::ONE);
                        self.assume(is_unit)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// As [`Self::assume`], for a guard. On a path for each side of an `or`, more sizes become one term.
    pub fn assume_by_cases(&mut self, formula: Term) -> Outcome<()> {
        if !self.by_cases || self.mode.in_guard {
            return self.assume(formula);
        }
        for part in self.terms.conjuncts(formula) {
            let denied = self.terms.not(part);
            if self.terms.head(denied) == Head::And {
                let cases = self.terms.operands(denied);
                let case = cases[self.choose(cases.len())?];
                let case = self.terms.not(case);
                self.assume_by_cases(case)?;
            } else {
                self.assume(part)?;
            }
        }
        Ok(())
    }

    /// The sizes that `formula` says multiply to 1, and so are each 1.
    fn unit_factors(&mut self, formula: Term) -> Option<Vec<Term>> {
        let difference = *self.terms.operands(formula).first()?;
        let product = self.terms.plus(difference, 1);
        if self.terms.head(product) != Head::Product {
            return None;
        }
        let factors = self.terms.operands(product).to_vec();
        let mut signs = factors
            .iter()
            .map(|&factor| self.terms.at_most(Term::ZERO, factor));
        let are_sizes = signs.all(|natural| self.hypotheses.contains(&natural));
        are_sizes.then_some(factors)
    }

    /// A constraint of an op. The model meets those of the pattern, and the optimizer proves those
    /// of the result before it fires, so both are assumed.
    pub fn require(&mut self, formula: Term) -> Outcome<()> {
        if self.mode.in_foreign && !self.mode.in_guard && formula != Term::FALSE {
            self.obligations
                .push((formula, "a foreign op may refuse its operands"));
            return Ok(());
        }
        self.assume(formula)
    }

    /// A size has a value only where `formula` holds, which nobody checks before the rule fires.
    pub fn needs(&mut self, formula: Term) -> Outcome<()> {
        if !self.mode.rewriting {
            return self.assume(formula);
        }
        self.obligations
            .push((formula, "a size of the result may have no value"));
        Ok(())
    }

    /// The guard that is exactly `formula`.
    pub fn guard(&mut self, formula: Term) -> Guard {
        Guard {
            if_true: formula,
            if_false: self.terms.not(formula),
        }
    }

    /// Whether a guard is true. The path forks if it may or may not be, and assumes the answer.
    pub fn decide(&mut self, guard: Guard) -> Outcome<bool> {
        let mut options = vec![(Some(true), guard.if_true), (Some(false), guard.if_false)];
        if self.mode.in_foreign {
            let either = self.terms.or(&[guard.if_true, guard.if_false]);
            options.push((None, self.terms.not(either)));
        }
        let mut possible = Vec::new();
        for (answer, formula) in options {
            if self.may_hold(formula)? {
                possible.push((answer, formula));
            }
        }
        let (answer, formula) = possible[self.choose(possible.len())?];
        self.assume(formula)?;
        answer.ok_or(Stop::Stuck)
    }

    /// False only if `formula` contradicts the hypotheses. It is quick, and so not thorough.
    fn may_hold(&mut self, formula: Term) -> Outcome<bool> {
        let denied = self.terms.not(formula);
        if formula == Term::FALSE || self.hypotheses.contains(&denied) {
            return Ok(false);
        }
        let is_open = |head| matches!(head, Head::Flag(_) | Head::Holds);
        if formula == Term::TRUE
            || self.hypotheses.contains(&formula)
            || self.terms.mentions(formula, is_open)
        {
            return Ok(true);
        }
        let known = [&self.hypotheses[..], &self.facts].concat();
        let related = self.terms.with_related(formula, &known);
        Ok(!self.solver.refutes_linearly(self.terms, related)?)
    }

    /// The conjunction of the hypotheses and `more`.
    pub fn with_hypotheses(&mut self, more: &[Term]) -> Term {
        self.terms
            .and(&[&self.hypotheses, &self.facts, more].concat())
    }

    /// Whether `goal` follows from the hypotheses and `context`, by what they say of integers.
    pub fn follows(&mut self, context: Term, goal: Term) -> Outcome<bool> {
        if goal == Term::TRUE {
            return Ok(true);
        }
        let known = [
            &self.hypotheses[..],
            &self.facts,
            &self.terms.conjuncts(context),
        ]
        .concat();
        for part in self.terms.conjuncts(goal) {
            let denied = self.terms.not(part);
            let related = self.terms.with_related(denied, &known);
            if !self.solver.refutes(self.terms, related)? {
                // All follows from a contradiction, in whichever variables that is.
                return self.has_contradiction(&known);
            }
        }
        Ok(true)
    }

    fn has_contradiction(&mut self, formulas: &[Term]) -> Outcome<bool> {
        let mut left = formulas.to_vec();
        while let Some(formula) = left.pop() {
            let related = self.terms.with_related(formula, &left);
            if self.solver.refutes(self.terms, related)? {
                return Ok(true);
            }
            let done = self.terms.conjuncts(related);
            left.retain(|other| !done.contains(other));
        }
        Ok(false)
    }

    /// The node with this source and these arguments, which is added if it is new.
    pub fn add_node(
        &mut self,
        source: Source,
        args: Vec<Symbolic>,
        dtype: DTypeVar,
        shape: Rc<[Term]>,
    ) -> TensorId {
        let is_same = |node: &Node| {
            let same_source = match (&node.source, &source) {
                (Source::Listed, Source::Listed) => true,
                (Source::Primitive(a, _), Source::Primitive(b, _)) => a.name == b.name,
                (Source::Composite(a, first), Source::Composite(b, second)) => {
                    a == b && first == second
                }
                _ => false,
            };
            same_source
                && *node.args == *args
                && node.shape == shape
                && self.dtypes.same(node.dtype, dtype)
        };
        if let Some(id) = self.nodes.iter().position(is_same) {
            return id;
        }
        self.nodes.push(Node {
            dtype,
            shape,
            source,
            args: args.into(),
            found: None,
        });
        self.nodes.len() - 1
    }

    pub fn shape(&self, tensor: TensorId) -> Rc<[Term]> {
        self.nodes[tensor].shape.clone()
    }

    /// An integer on which the structure of the graph depends, such as an axis.
    pub fn fixed(&self, value: &Symbolic) -> Outcome<i64> {
        let Some(value) = self.terms.as_int(value.int()?) else {
            return Err(Stop::Unproved(
                "an axis or the length of a list depends on a size".into(),
            ));
        };
        value.try_into().map_err(|_| Stop::Stuck)
    }
}
