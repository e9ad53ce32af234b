//! What ops take as arguments and rules compute with, and the sorts that classify it.

use std::cmp::Ordering;
use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use crate::dim::Dim;
use crate::error::join;
use crate::tensor::{DType, Tensor};

/// A tensor of a graph: an input, a constant, or the result of an op.
#[derive(Clone, Copy)]
pub struct NodeId {
    index: u32,
    /// The graph that handed it out, or 0. It catches mix-ups, and takes no part in comparisons.
    owner: u32,
}

impl NodeId {
    pub(crate) fn new(index: usize) -> Self {
        let index = index.try_into().expect("the limit on nodes is below 2^32");
        Self { index, owner: 0 }
    }

    pub(crate) fn index(self) -> usize {
        self.index as usize
    }

    pub(crate) fn owned_by(self, owner: u32) -> Self {
        Self { owner, ..self }
    }

    pub(crate) fn may_belong_to(self, owner: u32) -> bool {
        self.owner == 0 || self.owner == owner
    }
}

impl PartialEq for NodeId {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

impl Eq for NodeId {}

impl Ord for NodeId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.index.cmp(&other.index)
    }
}

impl PartialOrd for NodeId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for NodeId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.index.hash(state);
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NodeId({})", self.index)
    }
}

/// An `f64` that compares and hashes by its bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Float(u64);

impl Float {
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum Value {
    /// An optional operand or attribute that is absent.
    #[default]
    None,
    Bool(bool),
    /// An integer, or a symbolic size.
    Dim(Dim),
    Float(Float),
    DType(DType),
    Text(Arc<str>),
    List(Arc<[Value]>),
    /// A tensor of the graph.
    Tensor(NodeId),
    /// Concrete data: a constant's, an attribute's, or an operand's during evaluation.
    Array(Arc<Tensor>),
    /// An attribute that only the model's format understands, such as a subgraph.
    Blob(Arc<Bytes>),
}

impl Value {
    pub fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub fn as_dim(&self) -> Option<&Dim> {
        if let Self::Dim(dim) = self {
            Some(dim)
        } else {
            None
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        self.as_dim()?.as_int()
    }

    /// A float, or an integer as one.
    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(float) = self {
            Some(float.get())
        } else {
            Some(self.as_int()? as f64)
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self {
            Some(items)
        } else {
            None
        }
    }

    pub fn as_tensor(&self) -> Option<NodeId> {
        if let Self::Tensor(id) = self {
            Some(*id)
        } else {
            None
        }
    }

    /// Calls `visit` on each value that is not a list, in order.
    pub fn for_each_leaf<'a>(&'a self, visit: &mut impl FnMut(&'a Value)) {
        match self {
            Self::List(items) => {
                for item in items.iter() {
                    item.for_each_leaf(visit);
                }
            }
            leaf => visit(leaf),
        }
    }

    /// The value with each leaf replaced, or the first error.
    pub fn try_map<E>(
        &self,
        replace: &mut impl FnMut(&Value) -> Result<Value, E>,
    ) -> Result<Value, E> {
        match self {
            Self::List(items) => items
                .iter()
                .map(|item| item.try_map(replace))
                .collect::<Result<_, E>>()
                .map(Self::List),
            leaf => replace(leaf),
        }
    }

    /// The value with its tensors and its symbolic dims replaced.
    #[must_use]
    pub fn map(&self, tensor: &impl Fn(NodeId) -> NodeId, dim: &impl Fn(&Dim) -> Dim) -> Value {
        match self {
            Self::List(items) => {
                Self::List(items.iter().map(|item| item.map(tensor, dim)).collect())
            }
            Self::Tensor(id) => Self::Tensor(tensor(*id)),
            Self::Dim(size) if size.as_int().is_none() => Self::Dim(dim(size)),
            other => other.clone(),
        }
    }
}

macro_rules! conversions {
    ($($type:ty => |$value:ident| $result:expr;)*) => {$(
        impl From<$type> for Value {
            fn from($value: $type) -> Self { $result }
        }
    )*};
}
conversions! {
    bool => |truth| Self::Bool(truth);
    Dim => |dim| Self::Dim(dim);
    &Dim => |dim| Self::Dim(dim.clone());
    i32 => |int| Self::Dim(int.into());
    i64 => |int| Self::Dim(int.into());
    usize => |int| Self::Dim(int.into());
    f64 => |float| Self::Float(Float(float.to_bits()));
    f32 => |float| f64::from(float).into();
    DType => |dtype| Self::DType(dtype);
    &str => |text| Self::Text(text.into());
    NodeId => |id| Self::Tensor(id);
    Tensor => |array| Self::Array(array.into());
    &Value => |value| value.clone();
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::list(items)
    }
}

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(items: [T; N]) -> Self {
        Self::list(items)
    }
}

impl<T: Into<Value> + Clone> From<&[T]> for Value {
    fn from(items: &[T]) -> Self {
        Self::list(items.iter().cloned())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::None, Into::into)
    }
}

/// For messages; the text form has a printer of its own.
impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Dim(dim) => write!(f, "{dim}"),
            Self::Float(float) => write!(f, "{:?}", float.get()),
            Self::DType(dtype) => write!(f, "{dtype}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::List(items) => write!(f, "[{}]", join(items.iter(), ", ")),
            Self::Tensor(_) => f.write_str("a tensor"),
            Self::Array(array) => write!(f, "{array:?}"),
            Self::Blob(bytes) => write!(f, "{} opaque bytes", bytes.len()),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(id) => write!(f, "#{}", id.index),
            Self::List(items) => items.fmt(f),
            other => Display::fmt(other, f),
        }
    }
}

/// What a parameter takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Tensor,
    Tensors,
    /// An integer that is the same at every size.
    Int,
    Ints,
    /// The number of an axis, from 0.
    Axis,
    /// Axes, all different.
    Axes,
    Dim,
    Dims,
    Float,
    Bool,
    DType,
    Text,
    Array,
    List,
    Any,
}

impl Sort {
    const NAMED: [(Self, &str, &str); 15] = [
        (Self::Tensor, "tensor", "a tensor"),
        (Self::Tensors, "tensors", "a list of tensors"),
        (Self::Int, "int", "an integer"),
        (Self::Ints, "ints", "a list of integers"),
        (Self::Axis, "axis", "an axis"),
        (Self::Axes, "axes", "a list of axes"),
        (Self::Dim, "dim", "a size"),
        (Self::Dims, "dims", "a list of sizes"),
        (Self::Float, "float", "a number"),
        (Self::Bool, "truth", "a truth value"),
        (Self::DType, "dtype", "a dtype"),
        (Self::Text, "text", "a text"),
        (Self::Array, "array", "an array"),
        (Self::List, "list", "a list"),
        (Self::Any, "any", "a value"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED
            .iter()
            .find(|entry| entry.1 == name)
            .map(|entry| entry.0)
    }

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    /// The sort of a list's items, if this is a sort of lists.
    pub fn item(self) -> Option<Self> {
        match self {
            Self::Tensors => Some(Self::Tensor),
            Self::Ints => Some(Self::Int),
            Self::Axes => Some(Self::Axis),
            Self::Dims => Some(Self::Dim),
            Self::List => Some(Self::Any),
            _ => None,
        }
    }

    pub fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Any, _)
            | (Self::Tensor, Value::Tensor(_))
            | (Self::Bool, Value::Bool(_))
            | (Self::DType, Value::DType(_))
            | (Self::Text, Value::Text(_))
            | (Self::Array, Value::Array(_)) => true,
            (Self::Dim, Value::Dim(dim)) => !dim.overflowed(),
            (Self::Int, _) => value.as_int().is_some(),
            (Self::Axis, _) => value.as_int() >= Some(0),
            (Self::Float, _) => value.as_float().is_some(),
            (_, Value::List(items)) => self
                .item()
                .is_some_and(|sort| items.iter().all(|item| sort.admits(item))),
            _ => false,
        }
    }
}

impl Display for Sort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMED[*self as usize].2)
    }
}

/// Arguments whose sorts have been checked, read by position.
#[derive(Clone, Copy)]
pub struct Args<'a>(pub &'a [Value]);

const CHECKED: &str = "arguments are checked against the sorts of their parameters";

impl<'a> Args<'a> {
    pub fn tensor(self, at: usize) -> NodeId {
        self.0[at].as_tensor().expect(CHECKED)
    }

    pub fn dim(self, at: usize) -> &'a Dim {
        self.0[at].as_dim().expect(CHECKED)
    }

    pub fn int(self, at: usize) -> i64 {
        self.0[at].as_int().expect(CHECKED)
    }

    /// An axis, or any other integer that is known not to be negative.
    pub fn size(self, at: usize) -> usize {
        self.int(at) as usize
    }

    pub fn float(self, at: usize) -> f64 {
        self.0[at].as_float().expect(CHECKED)
    }

    pub fn flag(self, at: usize) -> bool {
        self.0[at] == Value::Bool(true)
    }

    pub fn dtype(self, at: usize) -> DType {
        let Value::DType(dtype) = self.0[at] else {
            unreachable!("{CHECKED}")
        };
        dtype
    }

    pub fn text(self, at: usize) -> &'a str {
        self.0[at].as_text().expect(CHECKED)
    }

    pub fn array(self, at: usize) -> &'a Tensor {
        let Value::Array(array) = &self.0[at] else {
            unreachable!("{CHECKED}")
        };
        array
    }

    pub fn list(self, at: usize) -> &'a [Value] {
        self.0[at].as_list().expect(CHECKED)
    }

    /// Each item of a list, read by `read`: `args.each(1, Args::size)`.
    pub fn each<T>(self, at: usize, read: impl Fn(Self, usize) -> T) -> Vec<T> {
        let items = Self(self.list(at));
        (0..items.0.len()).map(|item| read(items, item)).collect()
    }

    pub fn dims(self, at: usize) -> Vec<Dim> {
        self.each(at, |items, item| items.dim(item).clone())
    }

    pub fn ints(self, at: usize) -> Vec<i64> {
        self.each(at, Self::int)
    }

    pub fn sizes(self, at: usize) -> Vec<usize> {
        self.each(at, Self::size)
    }

    /// Every tensor among the arguments, in order, with repeats.
    pub fn operands(self) -> smallvec::SmallVec<[NodeId; 4]> {
        let mut operands = smallvec::SmallVec::new();
        self.for_each_leaf(|leaf| operands.extend(leaf.as_tensor()));
        operands
    }

    pub fn for_each_leaf(self, mut visit: impl FnMut(&'a Value)) {
        for arg in self.0 {
            arg.for_each_leaf(&mut visit);
        }
    }
}
