//! The four kinds of op that a node can hold.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::tree::Body;
use crate::error::{Result, ensure};
use crate::graph::control::Control;
use crate::op::{Kind, PRIMITIVES, Primitive, Sort, Value};

#[derive(Clone)]
pub enum Op {
    /// Written in Rust.
    Primitive(&'static Primitive),
    /// Defined by an `op` form, whose body is its shape rule, its meaning and its decomposition.
    Composite(Arc<Composite>),
    /// An op of a model format, kept as the file has it. Its arguments are its inputs, each a
    /// tensor or `none`. It has no type; `result` nodes pick its outputs.
    Foreign(Arc<Foreign>),
    /// `if`, `loop` or `scan`, which hold graphs. Its arguments and results are as a foreign op's.
    Control(Arc<Control>),
}

pub struct Composite {
    pub name: Arc<str>,
    pub params: Vec<(Arc<str>, Sort)>,
    /// The parameters fill its first variables.
    pub body: Body,
    /// Whether it has a shape rule and no meaning. The body then gives its dtype and its shape.
    pub opaque: bool,
    /// A user's op of the same name as a built-in one is another op.
    pub builtin: bool,
    /// How many levels of composites its expansion goes through, itself included.
    pub nesting: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Foreign {
    /// `domain.Name`, with `onnx` as the standard domain.
    pub name: Arc<str>,
    /// The version of the domain that gives the op its meaning; 0 leaves it to the writer.
    pub version: i64,
    /// Sorted by name.
    pub attributes: Vec<(Arc<str>, Value)>,
    pub outputs: usize,
    /// Tensors that its subgraphs read from outside, by their names there: its last arguments.
    pub captures: Vec<Arc<str>>,
    /// Tells apart calls that must not merge, such as two random draws. 0 for all others.
    pub instance: u32,
}

impl Foreign {
    pub fn attribute(&self, name: &str) -> Option<&Value> {
        self.attributes
            .iter()
            .find(|(own, _)| **own == *name)
            .map(|(_, value)| value)
    }
}

/// Puts the attributes that a file gives in the order that a [`Foreign`] keeps, and refuses a repeated name.
pub fn sort_attributes(attributes: &mut [(Arc<str>, Value)]) -> Result<()> {
    attributes.sort_by(|a, b| a.0.cmp(&b.0));
    for pair in attributes.windows(2) {
        ensure!(
            pair[0].0 != pair[1].0,
            Model,
            "the attribute `{}` is given twice",
            pair[0].0
        );
    }
    Ok(())
}

impl Op {
    /// The primitive that our own code names.
    pub fn primitive(name: &str) -> Self {
        Self::Primitive(PRIMITIVES[name])
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Primitive(op) => op.name,
            Self::Composite(op) => &op.name,
            Self::Foreign(op) => &op.name,
            Self::Control(op) => op.name(),
        }
    }

    /// The name of a primitive or of a built-in composite: one whose meaning our code may rely on.
    pub fn builtin_name(&self) -> Option<&str> {
        match self {
            Self::Primitive(op) => Some(op.name),
            Self::Composite(op) if op.builtin => Some(&op.name),
            _ => None,
        }
    }

    pub fn is(&self, name: &str) -> bool {
        self.builtin_name() == Some(name)
    }

    pub(super) fn nesting(&self) -> usize {
        if let Self::Composite(op) = self {
            op.nesting
        } else {
            0
        }
    }

    pub fn kind(&self) -> Option<Kind> {
        if let Self::Primitive(op) = self {
            Some(op.kind)
        } else {
            None
        }
    }

    /// Whether it is a composite that has only a shape rule.
    pub fn is_opaque(&self) -> bool {
        matches!(self, Self::Composite(op) if op.opaque)
    }

    /// Whether its two operands can be swapped.
    pub fn commutes(&self) -> bool {
        matches!(self, Self::Primitive(op) if op.commutes)
    }

    pub fn as_foreign(&self) -> Option<&Arc<Foreign>> {
        if let Self::Foreign(op) = self {
            Some(op)
        } else {
            None
        }
    }

    pub fn as_control(&self) -> Option<&Arc<Control>> {
        if let Self::Control(op) = self {
            Some(op)
        } else {
            None
        }
    }

    /// Whether its node is no tensor, but has outputs that `result` nodes pick.
    pub fn is_call(&self) -> bool {
        matches!(self, Self::Foreign(_) | Self::Control(_))
    }

    /// The names and sorts of the parameters; a call lists none.
    pub fn params(&self) -> smallvec::SmallVec<[(&str, Sort); 6]> {
        match self {
            Self::Primitive(op) => op.params.iter().copied().collect(),
            Self::Composite(op) => op
                .params
                .iter()
                .map(|(name, sort)| (&**name, *sort))
                .collect(),
            Self::Foreign(_) | Self::Control(_) => smallvec::SmallVec::new(),
        }
    }
}

impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Primitive(a), Self::Primitive(b)) => std::ptr::eq(*a, *b),
            (Self::Composite(a), Self::Composite(b)) => Arc::ptr_eq(a, b),
            (Self::Foreign(a), Self::Foreign(b)) => a == b,
            // Two that look alike may draw different random numbers.
            (Self::Control(a), Self::Control(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Eq for Op {}

impl Hash for Op {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Foreign(op) => op.hash(state),
            Self::Control(op) => Arc::as_ptr(op).hash(state),
            other => other.name().hash(state),
        }
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
