//! Opens a body: hands it the tensors, the sizes and the facts that it needs of the graph around it.
//!
//! A captured constant is copied, so it stays a constant. A size enters as the axis of an input,
//! under its own name. Where no capture has such an axis, the tensor that binds it is captured too.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use crate::dim::{Condition, Dim, Relation, Symbol, identifier};
use crate::error::{Result, error};
use crate::graph::partial::{PartialType, Substitution};
use crate::graph::replay::Replay;
use crate::graph::{Builder, Graph};
use crate::op::{Context, NodeId, SIZES, Type};
use crate::tensor::DType;

/// The source of the constraints that hold whenever a body is entered, and so need no check.
pub const INHERITED: &str = "the graph around it";

/// A tensor of the outer graph, with the name that it has in a body.
pub type Named<'a> = (&'a str, NodeId);

/// An input that a body gets from its op, in the terms of the outer graph.
pub type Parameter<'a> = (&'a str, Option<PartialType>);

/// A body that has its inputs, and no op yet.
pub struct Opened {
    pub builder: Builder,
    /// The parameters and then the captures, as tensors of the body.
    pub arguments: Vec<NodeId>,
    /// The tensor of the outer graph for each input that follows the parameters.
    pub operands: Vec<NodeId>,
    /// What the body's symbols stand for outside.
    pub outer_sizes: Substitution,
}

/// An input of a body, in the terms of the outer graph.
struct Declared {
    name: String,
    dtype: Option<DType>,
    shape: Option<Vec<Option<Dim>>>,
}

impl Declared {
    fn new(name: &str, ty: Option<PartialType>) -> Self {
        let (dtype, shape) = ty.map(|ty| (ty.dtype, ty.shape)).unzip();
        Self {
            name: name.into(),
            dtype,
            shape,
        }
    }

    fn dims(&self) -> impl Iterator<Item = &Dim> {
        self.shape.iter().flatten().flatten()
    }
}

impl Builder {
    /// Opens a body that runs only where `given` holds.
    pub(in crate::graph) fn open(
        &self,
        parameters: &[Parameter],
        captures: &[Named],
        given: Option<&Relation>,
    ) -> Result<Opened> {
        let mut inputs: Vec<Declared> = Vec::new();
        for (name, ty) in parameters {
            inputs.push(Declared::new(name, ty.clone()));
        }
        let mut operands = IndexSet::new();
        let mut symbols = IndexSet::new();
        for &(name, id) in captures {
            let info = self.info(id);
            if let Some(contents) = &info.contents {
                symbols.extend(contents.iter().flat_map(Dim::symbols));
            } else if !info.foldable && operands.insert(id) {
                inputs.push(Declared::new(name, info.ty.as_ref().map(Into::into)));
            }
        }
        if let Some(relation) = given {
            symbols.extend(Condition::from(relation.clone()).symbols());
        }
        let mut operands: Vec<NodeId> = operands.into_iter().collect();
        let captured = operands.len();
        self.capture_binders(&mut symbols, &mut inputs, &mut operands)?;

        let mut body = self.for_body();
        let mut inner_sizes = Substitution::default();
        let mut outer_sizes = Substitution::default();
        for symbol in &symbols {
            let outer = Dim::symbol(symbol);
            let inner = if outer.depends_on_data() {
                self.declare_in(&mut body, symbol)
            } else {
                body.graph_mut().facts.declare(symbol);
                outer.clone()
            };
            inner_sizes.bind(&outer, inner.clone());
            outer_sizes.bind(&inner, outer);
        }
        let known = self.graph().constraints().iter();
        let known = known.map(|constraint| constraint.condition.clone());
        body.blame(INHERITED);
        for condition in known.chain(given.cloned().map(Condition::from)) {
            if let Some(condition) = inner_sizes.apply_to_condition(&condition) {
                // A contradiction means that the body never runs, so it needs no more facts.
                let _ = body.require(condition);
            }
        }

        let mut arguments = Vec::new();
        for input in inputs {
            arguments.push(self.add_input_to(&mut body, input, &inner_sizes)?);
        }
        let inside = arguments.split_off(parameters.len());
        let inside: FxHashMap<_, _> = operands[..captured].iter().zip(inside).collect();
        let mut constants = Replay::new(self.graph());
        for &(name, id) in captures {
            let copy = match inside.get(&id) {
                Some(&input) => input,
                None if self.info(id).foldable => constants.copy_constant(&mut body, id)?,
                None => self.copy_sizes(&mut body, id, &inner_sizes)?,
            };
            body.name_once(copy, name);
            arguments.push(copy);
        }
        Ok(Opened {
            builder: body,
            arguments,
            operands,
            outer_sizes,
        })
    }

    /// Completes `symbols` with those of `inputs`, and adds inputs until each is the size of an axis.
    fn capture_binders(
        &self,
        symbols: &mut IndexSet<Symbol>,
        inputs: &mut Vec<Declared>,
        operands: &mut Vec<NodeId>,
    ) -> Result<()> {
        let mut bound = IndexSet::new();
        let mut seen = 0;
        loop {
            for dim in inputs[seen..].iter().flat_map(Declared::dims) {
                symbols.extend(dim.symbols());
                bound.extend(dim.as_symbol().cloned());
            }
            seen = inputs.len();
            let Some(symbol) = symbols.difference(&bound).next() else {
                return Ok(());
            };
            let (id, input) = binder(self.graph(), symbol)
                .ok_or_else(|| error!(Unsupported, "no tensor has the size `{symbol}`"))?;
            operands.push(id);
            inputs.push(input);
        }
    }

    /// Gives `body` a new symbol, which is named like `wish` and like no symbol of this graph.
    fn declare_in(&self, body: &mut Builder, wish: &str) -> Dim {
        let mut name = identifier(wish);
        while self.facts().declares(&name) || body.facts().declares(&name) {
            name.push('_');
        }
        body.graph_mut().facts.declare(&name.as_str().into());
        Dim::symbol(&name)
    }

    fn add_input_to(
        &self,
        body: &mut Builder,
        input: Declared,
        sizes: &Substitution,
    ) -> Result<NodeId> {
        let mut name = input.name;
        while body.graph().names.contains_key(name.as_str()) {
            name.push('_');
        }
        let shape = input.shape.map(|shape| {
            let size = |(axis, size): (usize, Option<Dim>)| {
                size.and_then(|size| sizes.apply(&size))
                    .unwrap_or_else(|| self.declare_in(body, &format!("{name}_{axis}")))
            };
            shape.into_iter().enumerate().map(size).collect()
        });
        body.add_input(&name, input.dtype, shape, None)
    }

    /// A tensor of `body` with the sizes that tensor `id` of this graph holds.
    fn copy_sizes(&self, body: &mut Builder, id: NodeId, sizes: &Substitution) -> Result<NodeId> {
        let info = self.info(id);
        let ty = info.ty.as_ref().expect("a tensor with contents has a type");
        let contents = info.contents.iter().flat_map(|contents| contents.iter());
        let contents: Option<Vec<Dim>> = contents.map(|dim| sizes.apply(dim)).collect();
        let contents = contents.ok_or_else(|| error!(Limit, "a size overflows 64 bits"))?;
        body.call(SIZES, (ty.dtype, ty.shape.clone(), contents))
    }
}

/// The tensor that gives `symbol` its value, with the shape in which it does.
fn binder(graph: &Graph, symbol: &Symbol) -> Option<(NodeId, Declared)> {
    if let Some(input) = graph.inputs.iter().find(|input| input.binds(symbol)) {
        let declared = Declared {
            name: input.name().into(),
            dtype: input.dtype,
            shape: Some(input.shape()?.iter().cloned().map(Some).collect()),
        };
        return Some((input.node, declared));
    }
    // A tensor that the model names can be written, where one within a meaning may not be.
    let has_axis = |(_, ty): &(NodeId, &Type)| ty.shape.contains(&Dim::symbol(symbol));
    let named = graph.names.values().chain(graph.binders.get(symbol));
    let (id, ty) = named
        .filter_map(|&id| Some((id, graph.ty(id)?)))
        .find(has_axis)?;
    Some((id, Declared::new(&format!("size{symbol}"), Some(ty.into()))))
}

impl Builder {
    /// Ends a body. Each output gets a name of its own: that of its tensor, where it can.
    pub(in crate::graph) fn close(mut self, outputs: &[NodeId]) -> Result<Graph> {
        let graph = self.graph();
        let mut unused: IndexMap<NodeId, Vec<_>> =
            outputs.iter().map(|&id| (id, Vec::new())).collect();
        for (name, id) in graph.names.iter().skip(graph.inputs.len()) {
            if let Some(names) = unused.get_mut(id) {
                names.push(name.to_string());
            }
        }
        for (index, &id) in outputs.iter().enumerate() {
            let name = unused[&id].pop().unwrap_or_else(|| {
                let mut name = format!("output_{index}");
                while self.graph().names.contains_key(name.as_str()) {
                    name.push('_');
                }
                name
            });
            self.output(&name, id)?;
        }
        self.finish_body()
    }
}
