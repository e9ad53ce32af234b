//! The e-nodes, and what the analysis knows about each class of them.

use std::sync::Arc;

use std::cell::RefCell;

use egg::{DidMerge, Id};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::dim::{Condition, Dim, Facts, Operator};
use crate::error::Result;
use crate::lang::Op;
use crate::op::{CONSTANT, Context, Info, Kind, NodeId, SIZES, Type, Value};

/// From this many operands on, a list is worth remembering.
const LONG_LIST: usize = 64;

pub type Egg = egg::EGraph<Term, Analysis>;

/// An e-node. Ops and leaves are interned, so that weights and names stay out of the e-graph.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub head: Head,
    pub children: SmallVec<[Id; 4]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Head {
    Op(u32),
    Dim(Operator),
    List,
    Leaf(u32),
}

impl egg::Language for Term {
    /// The matcher goes by class, so egg's index by op would be kept up for nothing.
    type Discriminant = ();

    fn discriminant(&self) {}

    fn matches(&self, other: &Self) -> bool {
        self.head == other.head && self.children.len() == other.children.len()
    }

    fn children(&self) -> &[Id] {
        &self.children
    }

    fn children_mut(&mut self) -> &mut [Id] {
        &mut self.children
    }
}

#[derive(Debug)]
pub enum Data {
    /// A tensor or a foreign call. Its depth is the fewest ops in a row that compute it.
    /// It is `exact` if a jump reads its bits, so that no rule may round it.
    Tensor { info: Info, depth: u32, exact: bool },
    /// A dim in normal form, any other leaf, or a list of those.
    Parameter(Value),
    /// A list with tensors in it.
    Operands,
}

#[derive(Default)]
pub struct Analysis {
    pub facts: Facts,
    pub ops: IndexSet<Op, FxBuildHasher>,
    pub leaves: IndexSet<Value, FxBuildHasher>,
    /// The class of each parameter. Dims with one normal form meet here, and are merged.
    pub parameters: FxHashMap<Value, Id>,
    /// What inference has already found out about the op that is being added.
    pub inferred: Option<Info>,
    /// The classes that were added to, or merged, since this was last emptied.
    pub changed: Vec<Id>,
    /// The long lists of operands as values, until the next rebuild. Each of the thousands of users of
    /// a wide `concat` would otherwise read its list again.
    pub long_lists: RefCell<FxHashMap<Id, Value>>,
}

pub fn class(tensor: NodeId) -> Id {
    tensor.index().into()
}

pub fn tensor(class: Id) -> NodeId {
    NodeId::new(class.into())
}

pub fn info(egg: &Egg, class: Id) -> &Info {
    match &egg[class].data {
        Data::Tensor { info, .. } => info,
        _ => unreachable!("an operand is a tensor"),
    }
}

pub fn op<'g>(egg: &'g Egg, term: &Term) -> Option<&'g Op> {
    if let Head::Op(index) = term.head {
        Some(&egg.analysis.ops[index as usize])
    } else {
        None
    }
}

/// A class as an argument of an op.
pub fn value(egg: &Egg, class: Id) -> Value {
    let class = &egg[class];
    match &class.data {
        Data::Tensor { .. } => tensor(class.id).into(),
        Data::Parameter(value) => value.clone(),
        Data::Operands => {
            let list = &class.nodes[0];
            if let Some(known) = egg.analysis.long_lists.borrow().get(&class.id) {
                return known.clone();
            }
            let value = Value::List(args::<Vec<_>>(egg, list).into());
            if list.children.len() >= LONG_LIST {
                let mut lists = egg.analysis.long_lists.borrow_mut();
                lists.insert(class.id, value.clone());
            }
            value
        }
    }
}

pub fn args<T: FromIterator<Value>>(egg: &Egg, term: &Term) -> T {
    term.children
        .iter()
        .map(|&child| value(egg, child))
        .collect()
}

/// Adds an op that is applied to `args`, whose tensors are classes.
pub fn add_op(egg: &mut Egg, op: &Op, args: &[Value], info: Info) -> Id {
    let children = args.iter().map(|arg| add_value(egg, arg)).collect();
    let head = Head::Op(egg.analysis.ops.insert_full(op.clone()).0 as u32);
    egg.analysis.inferred = Some(info);
    let id = egg.add_uncanonical(Term { head, children });
    egg.analysis.inferred = None;
    id
}

pub fn add_value(egg: &mut Egg, value: &Value) -> Id {
    if let Some(id) = value
        .as_tensor()
        .map(class)
        .or_else(|| egg.analysis.parameters.get(value).copied())
    {
        return id;
    }
    let (head, children) = match (value.as_list(), value.as_dim().and_then(Dim::parts)) {
        (Some(items), _) => (
            Head::List,
            items.iter().map(|item| add_value(egg, item)).collect(),
        ),
        (_, Some((operator, operands))) => (
            Head::Dim(operator),
            operands
                .iter()
                .map(|dim| add_value(egg, &dim.into()))
                .collect(),
        ),
        _ => (
            Head::Leaf(egg.analysis.leaves.insert_full(value.clone()).0 as u32),
            SmallVec::new(),
        ),
    };
    egg.add(Term { head, children })
}

/// The class of an argument, if the e-graph has it.
pub fn find_value(egg: &Egg, value: &Value) -> Option<Id> {
    match (value, egg.analysis.parameters.get(value)) {
        (Value::Tensor(id), _) if id.index() < egg.nodes().len() => Some(class(*id)),
        (_, Some(id)) => Some(*id),
        (Value::List(items), _) => {
            let children = items
                .iter()
                .map(|item| find_value(egg, item))
                .collect::<Option<_>>()?;
            egg.lookup(Term {
                head: Head::List,
                children,
            })
        }
        _ => None,
    }
}

/// The tensors of the e-graph, for inference on ops whose constraints are known to hold.
pub struct Classes<'g>(pub &'g Egg);

impl Context for Classes<'_> {
    fn facts(&self) -> &Facts {
        &self.0.analysis.facts
    }

    fn info(&self, id: NodeId) -> &Info {
        info(self.0, class(id))
    }

    fn require(&mut self, _: Condition) -> Result<()> {
        Ok(())
    }
}

/// Which of the facts that users of a class can profit from are known of it.
#[derive(Clone, Copy, PartialEq)]
struct Knowledge {
    constant: bool,
    contents: bool,
    fill: bool,
    foldable: bool,
}

impl Knowledge {
    fn of(info: &Info) -> Self {
        Self {
            constant: info.constant.is_some(),
            contents: info.contents.is_some(),
            fill: info.fill.is_some(),
            foldable: info.foldable,
        }
    }
}

impl egg::Analysis<Term> for Analysis {
    type Data = Data;

    fn make(egg: &mut Egg, term: &Term, _: Id) -> Data {
        let inferred = egg.analysis.inferred.take();
        let facts = &egg.analysis.facts;
        let args = || args::<Vec<_>>(egg, term);
        let is_parameter = |&child: &Id| matches!(egg[child].data, Data::Parameter(_));
        match term.head {
            Head::Op(index) => {
                // Only primitives are inferred again. The others learn from their meanings.
                let infer = || match egg.analysis.ops[index as usize] {
                    Op::Primitive(op) if op.kind != Kind::Declared => {
                        op.info(&mut Classes(egg), &args()).ok()
                    }
                    _ => None,
                };
                let depth = term
                    .children
                    .iter()
                    .map(|&child| depth(egg, child) + 1)
                    .max()
                    .unwrap_or(0);
                Data::Tensor {
                    info: inferred.or_else(infer).unwrap_or_default(),
                    depth,
                    exact: false,
                }
            }
            Head::Dim(operator) => {
                let operands: Vec<Dim> = args().iter().filter_map(Value::as_dim).cloned().collect();
                Data::Parameter(facts.simplify(&operator.apply(&operands)).into())
            }
            Head::List if term.children.iter().all(is_parameter) => Data::Parameter(args().into()),
            Head::List => Data::Operands,
            Head::Leaf(index) => Data::Parameter(
                egg.analysis.leaves[index as usize].map(&|id| id, &|dim| facts.simplify(dim)),
            ),
        }
    }

    fn merge(&mut self, ours: &mut Data, theirs: Data) -> DidMerge {
        match (ours, theirs) {
            (
                Data::Tensor { info, depth, exact },
                Data::Tensor {
                    info: other,
                    depth: other_depth,
                    exact: other_exact,
                },
            ) => {
                *depth = other_depth.min(*depth);
                *exact |= other_exact;
                let before = Knowledge::of(info);
                let other_before = Knowledge::of(&other);
                info.ty = info.ty.take().or(other.ty);
                if !before.constant && other_before.constant {
                    info.constant = other.constant;
                    info.contents = other.contents;
                    info.fill = other.fill;
                } else {
                    info.contents = info.contents.take().or(other.contents);
                    info.fill = info.fill.take().or(other.fill);
                }
                info.foldable |= other.foldable;
                info.recipe = info.recipe.take().or(other.recipe);
                let after = Knowledge::of(info);
                DidMerge(after != before, after != other_before)
            }
            (Data::Parameter(ours), Data::Parameter(theirs)) if *ours != theirs => {
                let shorter = length(&theirs) < length(ours);
                if shorter {
                    *ours = theirs;
                }
                DidMerge(shorter, !shorter)
            }
            _ => DidMerge(false, false),
        }
    }

    /// Merges dims of one normal form, and gives a tensor of known contents a node that states them.
    fn modify(egg: &mut Egg, id: Id) {
        egg.analysis.changed.push(id);
        let same = match &egg[id].data {
            Data::Parameter(value) => {
                let value = value.clone();
                *egg.analysis.parameters.entry(value).or_insert(id)
            }
            Data::Tensor { info, .. } if info.is_known() => {
                let info = info.clone();
                let Some(literal) = add_literal(egg, info) else {
                    return;
                };
                literal
            }
            Data::Tensor { .. } | Data::Operands => return,
        };
        egg.union(id, same);
    }
}

/// Whether it is an op that [`add_literal`] uses.
pub fn is_literal(op: &Op) -> bool {
    [CONSTANT, SIZES, "expand"].iter().any(|name| op.is(name))
}

/// Adds the node that states the elements of a tensor outright, if they are known.
fn add_literal(egg: &mut Egg, info: Info) -> Option<Id> {
    let Type { dtype, shape } = info.ty.clone()?;
    let (op, args) = match (&info.constant, &info.contents, &info.fill) {
        (Some(array), ..) => (CONSTANT, vec![Value::Array(Arc::clone(array))]),
        (_, Some(contents), _) => (SIZES, vec![dtype.into(), shape.into(), contents[..].into()]),
        (.., fill) => (
            "expand",
            vec![
                tensor(add_literal(egg, Info::of(fill.clone()?))?).into(),
                shape.into(),
            ],
        ),
    };
    Some(add_op(egg, &Op::primitive(op), &args, info))
}

pub fn depth(egg: &Egg, class: Id) -> u32 {
    match &egg[class].data {
        Data::Tensor { depth, .. } => *depth,
        Data::Operands => egg[class].nodes[0]
            .children
            .iter()
            .map(|&item| depth(egg, item))
            .max()
            .unwrap_or(0),
        Data::Parameter(_) => 0,
    }
}

/// Whether a shortest way to compute the operands of `term` passes through `class`, a few ops away.
pub fn needs(egg: &Egg, term: &Term, class: Id) -> bool {
    const REACH: usize = 32;
    let floor = depth(egg, class);
    let mut open = SmallVec::<[Id; 16]>::from_slice(&term.children);
    let height = |term: &&Term| term.children.iter().map(|&child| depth(egg, child)).max();
    for next in 0..REACH {
        let Some(other) = open.get(next).map(|&id| &egg[id]) else {
            break;
        };
        if other.id == class {
            return true;
        }
        if matches!(other.data, Data::Operands) {
            open.extend(other.nodes[0].children.iter().copied().take(REACH));
        } else if depth(egg, other.id) > floor {
            let least = other.iter().map(|term| height(&term)).min();
            let shortest = other.iter().filter(|term| Some(height(term)) == least);
            let children = shortest.flat_map(|term| &term.children);
            open.extend(
                children
                    .copied()
                    .filter(|&child| !matches!(egg[child].data, Data::Parameter(_))),
            );
        }
    }
    false
}

fn length(value: &Value) -> usize {
    let mut length = 0;
    value.for_each_leaf(&mut |leaf| length += leaf.as_dim().map_or(1, Dim::length));
    length
}
