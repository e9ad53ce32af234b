//! Rules as they are once loaded: names resolved, abbreviations expanded, variables numbered.

use std::slice::from_ref;
use std::sync::Arc;

use super::diagnostic::Span;
use super::functions::Function;
use super::ops::{Composite, Op};
use super::targets::TargetForm;
use crate::dim::{Dim, Operator};
use crate::op::{Sort, Value};
use crate::tensor::DType;

/// The number of a variable within its form.
pub type Slot = usize;

/// The value of each variable, once it has one.
pub type Bindings = Vec<Option<Value>>;

/// One way through an `if`, a `proved` or an `either`. True is arm 0, and false is arm 1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arm {
    /// The address of the expression or pattern, which a loaded form never moves.
    choice: usize,
    index: usize,
}

impl Arm {
    pub fn new<T>(choice: &T, index: usize) -> Self {
        let choice = std::ptr::from_ref(choice).addr();
        Self { choice, index }
    }
}

/// What a call calls.
pub enum Head {
    Fixed(Op),
    /// A variable of a `for` clause, which is bound to an index among these ops.
    Chosen(Slot, Arc<[Op]>),
}

impl Head {
    pub fn ops(&self) -> &[Op] {
        match self {
            Self::Fixed(op) => std::slice::from_ref(op),
            Self::Chosen(_, ops) => ops,
        }
    }
}

pub enum Expr {
    Literal(Value),
    Variable(Slot),
    /// `?items...` among the items of a list or the arguments of an op.
    Splice(Slot),
    List(Vec<Expr>),
    Op(Head, Vec<Expr>),
    Function(&'static Function, Vec<Expr>),
    Foreign {
        name: Arc<str>,
        inputs: Vec<Expr>,
        attributes: Vec<(Arc<str>, Expr)>,
        outputs: Outputs,
    },
    /// The guard and both branches. A `cond` is a nest of these.
    If(Box<[Expr; 3]>),
    /// `and`, which any false operand decides, or `or`, which any true one does.
    DecidedBy(bool, Vec<Expr>),
    /// Whether a guard is proved: false where the guard is unknown.
    Proved(Box<Expr>),
    /// `map`, `filter` or `all`: the variable, the list and the body.
    Each(Each, Slot, Box<[Expr; 2]>),
    /// The accumulator and the item, then the start, the list and the body.
    Fold([Slot; 2], Box<[Expr; 3]>),
}

/// Which results of a foreign call an expression stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outputs {
    /// The result of this index, of a call that has no later ones.
    One(usize),
    /// The list of all its results, of which there are this many.
    All(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Each {
    Map,
    Filter,
    All,
}

pub enum Pattern {
    Variable(Slot),
    Splice(Slot),
    /// A parameter with this value, or a 0-D constant that holds this number.
    Literal(Value),
    List(Vec<Pattern>),
    Op(Head, Vec<Pattern>),
    /// Factors in any order and association, under `mul` and `div`; or terms, under `add` and `sub`.
    /// Each comes with whether it divides, or is subtracted.
    Chain([Op; 2], Vec<(Pattern, bool)>),
    /// A result of a foreign op that has no other attributes. Each may have a default.
    Foreign {
        name: Arc<str>,
        inputs: Vec<Pattern>,
        attributes: Vec<(Arc<str>, Pattern, Option<Value>)>,
        /// The index of the result.
        output: usize,
    },
    /// `(each (?variable...) pattern)`, among the items of a list.
    Repeat(Box<Repeat>),
    Dim(Operator, Box<[Pattern; 2]>),
    Either(Vec<Pattern>),
    /// `(as ?name pattern)`.
    Named(Slot, Box<Pattern>),
    /// `(if pattern guard)`.
    Guarded(Box<Pattern>, Clause),
}

/// A pattern that matches one or more items of a list.
pub struct Repeat {
    pub item: Pattern,
    /// The variables that may differ from item to item. All others are the same in every item.
    pub own: Vec<Slot>,
    /// Those of `own` that the rule reads, each with the variable that gets the list of its values.
    pub collected: Vec<(Slot, Slot)>,
}

/// What the outermost node of a match is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Root {
    Op(Op),
    Foreign(Arc<str>),
    Dim(Operator),
    Other,
}

impl Pattern {
    /// What a match can start with. For a list of roots, that is what the first one starts with.
    pub fn roots(&self) -> Vec<Root> {
        match self {
            Self::Op(head, _) => head.ops().iter().cloned().map(Root::Op).collect(),
            Self::Chain(ops, _) => ops.iter().cloned().map(Root::Op).collect(),
            Self::Foreign { name, .. } => vec![Root::Foreign(name.clone())],
            Self::Dim(operator, _) => vec![Root::Dim(*operator)],
            Self::Either(branches) => branches.iter().flat_map(Self::roots).collect(),
            Self::Named(_, inner) | Self::Guarded(inner, _) => inner.roots(),
            Self::Repeat(repeat) => repeat.item.roots(),
            Self::List(items) if !items.is_empty() => items[0].roots(),
            _ => vec![Root::Other],
        }
    }

    /// Calls `visit` on this pattern and on each one within it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Pattern)) {
        visit(self);
        let inner: &[Pattern] = match self {
            Self::Variable(_) | Self::Splice(_) | Self::Literal(_) => &[],
            Self::List(items) | Self::Either(items) => items,
            Self::Op(_, args) | Self::Foreign { inputs: args, .. } => args,
            Self::Dim(_, operands) => &operands[..],
            Self::Named(_, inner) | Self::Guarded(inner, _) => from_ref(inner),
            Self::Repeat(repeat) => from_ref(&repeat.item),
            Self::Chain(_, links) => {
                for (link, _) in links {
                    link.walk(visit);
                }
                &[]
            }
        };
        for pattern in inner {
            pattern.walk(visit);
        }
    }

    /// Whether a guard within it reads the variable in `slot`.
    pub fn guards_read(&self, slot: Slot) -> bool {
        let mut is_read = false;
        self.walk(&mut |pattern| {
            if let Self::Guarded(_, guard) = pattern {
                guard.expr.walk(&mut |expr| {
                    is_read |=
                        matches!(expr, Expr::Variable(own) | Expr::Splice(own) if *own == slot);
                });
            }
        });
        is_read
    }

    /// The variables that stand for one value each, in order, with repeats.
    pub fn variables(&self) -> Vec<Slot> {
        let mut variables = Vec::new();
        self.walk(&mut |pattern| {
            if let Self::Variable(slot) | Self::Named(slot, _) = pattern {
                variables.push(*slot);
            }
        });
        variables
    }

    /// How many ops deep a match can reach.
    pub fn depth(&self) -> usize {
        let deepest = |patterns: &[Pattern]| patterns.iter().map(Self::depth).max().unwrap_or(0);
        match self {
            Self::List(items) | Self::Either(items) => deepest(items),
            Self::Op(_, args) => 1 + deepest(args),
            Self::Chain(_, links) => {
                links.len() + links.iter().map(|link| link.0.depth()).max().unwrap_or(0)
            }
            // A result, and then its call.
            Self::Foreign { inputs, .. } => 2 + deepest(inputs),
            Self::Named(_, inner) | Self::Guarded(inner, _) => inner.depth(),
            Self::Repeat(repeat) => repeat.item.depth(),
            Self::Variable(_) | Self::Splice(_) | Self::Literal(_) | Self::Dim(..) => 0,
        }
    }
}

impl Expr {
    /// Calls `visit` on this expression and on each one within it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        let inner: &[Expr] = match self {
            Self::Literal(_) | Self::Variable(_) | Self::Splice(_) => &[],
            Self::List(items)
            | Self::Op(_, items)
            | Self::Function(_, items)
            | Self::DecidedBy(_, items) => items,
            Self::Foreign {
                inputs, attributes, ..
            } => {
                for (_, value) in attributes {
                    value.walk(visit);
                }
                inputs
            }
            Self::If(parts) | Self::Fold(_, parts) => &parts[..],
            Self::Each(_, _, parts) => &parts[..],
            Self::Proved(guard) => from_ref(guard),
        };
        for expr in inner {
            expr.walk(visit);
        }
    }
}

impl Body {
    /// The ops that it may apply.
    pub fn ops(&self) -> Vec<Op> {
        let mut ops = Vec::new();
        let clauses = self.clauses.iter().map(|clause| &clause.expr);
        for expr in clauses.chain([&self.result]) {
            expr.walk(&mut |expr| {
                if let Expr::Op(head, _) = expr {
                    ops.extend_from_slice(head.ops());
                }
            });
        }
        ops
    }
}

pub struct Clause {
    pub effect: Effect,
    pub expr: Expr,
    /// As it was written, for messages.
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// A guard, which must be proved.
    When,
    /// A guard that only steers the search. The rule is true without it.
    Steer,
    /// Names a value.
    Where(Slot),
    /// A constraint of an op.
    Require,
}

/// What a form does once its parameters or its pattern's variables are bound.
pub struct Body {
    pub variables: Vec<(Arc<str>, Sort)>,
    pub clauses: Vec<Clause>,
    pub result: Expr,
}

pub struct Rule {
    /// A [`Pattern::List`] here holds several roots, and the body then gives a tensor for each.
    pub pattern: Pattern,
    pub body: Body,
    /// It may change rounding, and how far a NaN or an infinity spreads.
    pub rounds: bool,
    /// It also approximates on purpose, by at most this much.
    pub within: Option<f64>,
    /// It fires only on nodes that the target does not have.
    pub lowers: bool,
    /// It lowers, and only for a target that is written as a file.
    pub exports: bool,
    /// Of its matches at one tensor, only the one that reaches furthest toward the inputs is used.
    pub furthest: bool,
    /// It runs after the other rules, and sees only the graph that was chosen from their results.
    pub selects: bool,
    /// It runs only for a target that `uses` it.
    pub optional: bool,
}

impl Rule {
    /// The patterns of its roots, if it has several.
    pub fn several_roots(&self) -> Option<&[Pattern]> {
        match &self.pattern {
            Pattern::List(roots) => Some(roots),
            _ => None,
        }
    }
}

/// An implication between comparisons of dims. The body's result is the conclusion.
pub struct Fact {
    pub sign: &'static str,
    pub sides: [Pattern; 2],
    pub body: Body,
}

/// The meaning of a foreign op. The body gives a tensor, or a list with one for each output.
pub struct Definition {
    /// The first version of the op's domain that it holds for.
    pub since: i64,
    /// Inputs fill the first variables, and attributes the next.
    pub inputs: Vec<Presence>,
    pub attributes: Vec<(Arc<str>, Option<Value>)>,
    pub body: Body,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Required,
    Optional,
    /// All the remaining inputs, as a list.
    Rest,
}

/// A part of a form that most runs never need. Those of built-in forms are compiled on first use.
pub type Deferred<T> = std::sync::LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

pub enum Form {
    Rule(Deferred<Rule>),
    Op(Arc<Composite>),
    Definition(Deferred<Definition>),
    Fact(Fact),
    Target(Deferred<TargetForm>),
}

/// A named form of a rule file.
pub struct Entry {
    pub name: Arc<str>,
    pub at: Span,
    pub builtin: bool,
    /// These two marks of a rule are known without compiling it. Most runs need no such rule.
    pub exports: bool,
    pub optional: bool,
    pub form: Form,
    pub examples: Deferred<Vec<Example>>,
}

/// An `example`, or a `no-match`.
pub struct Example {
    pub at: Span,
    /// They fill the first variables.
    pub tensors: Vec<Declaration>,
    pub variables: usize,
    pub assumptions: Vec<Expr>,
    pub start: Expr,
    /// What the form turns `start` into. An example may leave it out.
    pub goal: Option<Expr>,
    /// False for a near miss.
    pub fires: bool,
}

/// `(x f32 N 3)`, or `(w const f32 4 3)` for a constant of arbitrary values.
pub struct Declaration {
    pub name: Arc<str>,
    pub constant: bool,
    pub dtype: DType,
    pub shape: Vec<Dim>,
}
