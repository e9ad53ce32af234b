//! Gives a graph other outputs, and drops what then serves no purpose.

use std::sync::Arc;

use indexmap::IndexSet;

use super::Selection;
use crate::dim::Dim;
use crate::error::Result;
use crate::graph::{Builder, Graph};
use crate::op::NodeId;

impl Graph {
    /// The graph whose outputs are these tensors, or parts of them such as `logits[:, -1]`.
    pub(crate) fn with_outputs(mut self, outputs: &[String]) -> Result<Self> {
        let mut selections = Vec::new();
        self.outputs.clear();
        for text in outputs {
            let selection = Selection::parse(text, &|name| self.names.contains_key(name))?;
            self.outputs.push(self.tensor_named(selection.tensor)?);
            selections.push(selection);
        }
        if !selections.iter().all(Selection::is_whole) {
            self = self.with_parts(&selections)?;
        }
        self.drop_unused_inputs(0);
        Ok(self)
    }

    /// The graph with each output replaced by the part that is selected of it.
    fn with_parts(self, selections: &[Selection]) -> Result<Self> {
        let mut builder = Builder::resume(self);
        for (at, selection) in selections.iter().enumerate() {
            let (mut name, whole) = builder.graph().outputs[at].clone();
            let place = format!("the output `{}`", selection.text);
            builder.blame(&*place);
            let part = selection.apply(&mut builder, whole);
            let part = part.map_err(|error| error.at(place))?;

            // A part keeps the name that the model's users know, unless something else needs that.
            let namesakes = selections.iter().filter(|other| other.tensor == &*name);
            let mut inputs = builder.graph().inputs.iter();
            if namesakes.count() > 1 || inputs.any(|input| input.name == name) {
                name = Arc::from(selection.text);
            }
            builder.name(part, &name);
            builder.graph_mut().outputs[at] = (name, part);
        }
        builder.finish()
    }

    /// Drops the inputs that no run needs, but for the first `kept` ones.
    pub(super) fn drop_unused_inputs(&mut self, kept: usize) {
        let mut needed = self.needed_inputs(kept).into_iter();
        self.inputs.retain(|_| needed.next() == Some(true));
        self.drop_unused_names();
    }

    /// For each input, whether a run needs it, given that it has the first `given` ones.
    pub(crate) fn needed_inputs(&self, given: usize) -> Vec<bool> {
        let live = self.live(&|_| true);
        let mut needed: Vec<bool> = Vec::new();
        for (at, input) in self.inputs.iter().enumerate() {
            needed.push(at < given || live.binary_search(&input.node).is_ok());
        }
        let mut symbols = IndexSet::new();
        for node in live.iter().map(|&id| self.node(id)) {
            let shape = node.info.ty.iter().flat_map(|ty| &ty.shape);
            symbols.extend(shape.flat_map(Dim::symbols));
            node.args().for_each_leaf(|leaf| {
                symbols.extend(leaf.as_dim().map(Dim::symbols).unwrap_or_default())
            });
        }
        for constraint in self.constraints() {
            symbols.extend(constraint.condition.symbols());
        }
        for (input, _) in self.inputs.iter().zip(&needed).filter(|pair| *pair.1) {
            symbols.extend(input.symbols());
        }
        // An input that nothing reads may still be the only one to give some size its value.
        let mut next = 0;
        while let Some(symbol) = symbols.get_index(next).cloned() {
            let binders = (0..needed.len()).filter(|&at| self.inputs[at].binds(&symbol));
            if let Some(binder) = binders.min_by_key(|&at| !needed[at]) {
                needed[binder] = true;
                symbols.extend(self.inputs[binder].symbols());
            }
            next += 1;
        }
        needed
    }

    /// Forgets the names of the tensors that are neither inputs nor needed by an output.
    pub(crate) fn drop_unused_names(&mut self) {
        let mut kept: IndexSet<NodeId> = self.live(&|_| true).into_iter().collect();
        kept.extend(self.inputs.iter().map(|input| input.node));
        self.names.retain(|_, id| kept.contains(id));
    }
}
