//! What a user asks of a model as it is read, whatever its format.

use indexmap::IndexMap;

use super::{Builder, Graph};
use crate::dim::Dim;
use crate::error::{Result, did_you_mean, ensure, error, join};
use crate::lang::Rules;
use crate::op::NodeId;
use crate::tensor::{DType, Tensor};

/// An importer takes its builder from here, adds each input with [`Self::input`], and calls
/// [`Self::assume`] before the first op, so that every op is typed under the user's assumptions.
#[derive(Clone, Debug, Default)]
pub struct Import {
    pub rules: Rules,
    pub assumptions: Vec<String>,
    /// Shapes that replace the declared ones, by the name of the input.
    pub shapes: IndexMap<String, Vec<Dim>>,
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
        if let Some(data) = default.as_ref().filter(|_| self.freeze) {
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
        if let Some(name) = self
            .shapes
            .keys()
            .find(|name| !names().any(|own| own == *name))
        {
            let (listed, hint) = (join(names(), ", "), did_you_mean(name, names()));
            return Err(error!(
                Input,
                "there is no input `{name}` (there are: {listed}){hint}"
            ));
        }
        self.assumptions
            .iter()
            .try_for_each(|condition| builder.assume(condition))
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

        let live = self.live(&|_| true);
        let mut unbound = indexmap::IndexSet::new();
        for node in live.iter().map(|&id| self.node(id)) {
            unbound.extend(
                node.info
                    .ty
                    .iter()
                    .flat_map(|ty| &ty.shape)
                    .flat_map(Dim::symbols),
            );
            node.args().for_each_leaf(|leaf| {
                unbound.extend(leaf.as_dim().map(Dim::symbols).unwrap_or_default())
            });
        }
        let is_live = |input: &super::Input| live.binary_search(&input.node).is_ok();
        unbound.extend(
            self.inputs
                .iter()
                .filter(|input| is_live(input))
                .flat_map(super::Input::symbols),
        );
        unbound.extend(
            self.facts
                .constraints()
                .iter()
                .flat_map(|c| c.condition.symbols()),
        );
        for input in self.inputs.iter().filter(|input| is_live(input)) {
            unbound.retain(|symbol| !input.binds(symbol));
        }
        // An input that nothing reads may still be the only one to give some size its value.
        self.inputs
            .retain(|input| is_live(input) || unbound.iter().any(|symbol| input.binds(symbol)));
        let inputs: Vec<_> = self.inputs.iter().map(|input| input.node).collect();
        self.names
            .retain(|_, id| live.binary_search(id).is_ok() || inputs.contains(id));
        Ok(())
    }
}
