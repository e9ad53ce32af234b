//! What a user asks of a model as it is read, whatever its format.

use indexmap::{IndexMap, IndexSet};

use super::{Builder, Graph};
use crate::dim::Dim;
use crate::error::{Result, did_you_mean, ensure, error, join};
use crate::lang::Rules;
use crate::op::NodeId;
use crate::tensor::{DType, Tensor};

/// Shapes that replace the declared ones, by the name of the input.
pub type Shapes = IndexMap<String, Vec<Dim>>;

/// Reads a model again, as it was read before but for some shapes.
pub type Reread = dyn Fn(&Shapes) -> Result<Graph> + Send + Sync;

/// An importer takes its builder from here, adds each input with [`Self::input`], and calls
/// [`Self::assume`] before the first op, so that every op is typed under the user's assumptions.
#[derive(Clone, Debug, Default)]
pub struct Import {
    pub rules: Rules,
    pub assumptions: Vec<String>,
    pub shapes: Shapes,
    /// Whether an input with a default value becomes that constant.
    pub freeze: bool,
}

impl Import {
    pub fn builder(&self) -> Builder {
        Builder::with_rules(&self.rules)
    }

    /// Adds an input as the file declares it, with the user's changes.
    pub fn input(
        &self,
        builder: &mut Builder,
        name: &str,
        dtype: Option<DType>,
        declared: Option<Vec<Dim>>,
        default: Option<Tensor>,
    ) -> Result<NodeId> {
        if let Some(data) = &default
            && self.freeze
        {
            let constant = builder.constant(data.clone())?;
            builder.name(constant, name);
            return Ok(constant);
        }
        let wanted = self.shapes.get(name);
        if let Some((rank, wanted)) = declared.as_ref().map(Vec::len).zip(wanted.map(Vec::len)) {
            ensure!(
                rank == wanted,
                Input,
                "input `{name}` has {rank} axes, but its new shape has {wanted}"
            );
        }
        builder.add_input(name, dtype, wanted.cloned().or(declared), default)
    }

    /// Applies the assumptions, once all the inputs are there.
    pub fn assume(&self, builder: &mut Builder) -> Result<()> {
        let names = || builder.graph().inputs.iter().map(|input| input.name());
        for name in self.shapes.keys() {
            ensure!(
                names().any(|own| own == name),
                Input,
                "there is no input `{name}` (there are: {}){}",
                join(names(), ", "),
                did_you_mean(name, names())
            );
        }
        for condition in &self.assumptions {
            builder.assume(condition)?;
        }
        Ok(())
    }
}

impl Graph {
    /// Makes the named tensors the outputs, and drops the inputs that then serve no purpose.
    pub(crate) fn cut(&mut self, outputs: &[String]) -> Result<()> {
        let find = |name: &String| match self.names.get_key_value(name.as_str()) {
            Some((name, &id)) => Ok((name.clone(), id)),
            None => Err(error!(
                Input,
                "there is no tensor `{name}`{}",
                did_you_mean(name, self.names.keys())
            )),
        };
        self.outputs = outputs.iter().map(find).collect::<Result<_>>()?;

        let mut needed = self.needed_inputs(0).into_iter();
        self.inputs.retain(|_| needed.next() == Some(true));
        self.drop_unused_names();
        Ok(())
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
