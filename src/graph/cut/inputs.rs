//! Makes tensors within a graph its inputs, and drops what computed them.

use indexmap::{IndexMap, IndexSet};

use crate::dim::{Dim, Symbol, identifier};
use crate::error::{Result, ensure};
use crate::graph::{Builder, Graph, Import, Replay};
use crate::op::NodeId;

impl Graph {
    /// The graph that starts at the tensors `names`. Those of its own inputs that it still needs come
    /// after them. `options` may give the new inputs shapes or values.
    pub(crate) fn with_inputs(&self, names: &[String], options: &Import) -> Result<Self> {
        let mut builder = Builder::with_rules(&self.rules);
        builder.graph_mut().envelope.clone_from(&self.envelope);
        let mut replay = Replay::new(self);
        let mut symbols = Symbols::of(self);

        let mut starts: IndexMap<NodeId, &str> = IndexMap::new();
        for name in names {
            let (_, id) = self.tensor_named(name)?;
            let other = starts.insert(id, name).unwrap_or(name);
            ensure!(
                other == name,
                Input,
                "`{other}` and `{name}` are one tensor"
            );
        }
        let order = Replay::order_from(self, &starts.keys().copied().collect());
        for (&id, name) in &starts {
            let ty = self.ty(id);
            let shape = ty.map(|ty| symbols.shape(name, &ty.shape));
            let input = options.input(&mut builder, name, ty.map(|ty| ty.dtype), shape, None)?;
            replay.record(&mut builder, id, input);
        }
        let given = builder.graph().inputs.len();

        for input in &self.inputs {
            if !starts.contains_key(&input.node) {
                let own = input.clone();
                let copy = builder.add_input(&own.name, own.dtype, own.shape, own.default)?;
                replay.record(&mut builder, input.node, copy);
            }
        }
        options.assume(&mut builder)?;
        // The ops that are left state their constraints again, and those of the others no longer bind.
        let facts = &mut builder.graph_mut().facts;
        for constraint in self.constraints().iter().filter(|own| own.is_assumption()) {
            let is_bound = |symbol| symbols.kept.contains(symbol) || self.reads(&order, symbol);
            if constraint.condition.symbols().iter().all(is_bound)
                && let Some(condition) = replay.sizes.apply_to_condition(&constraint.condition)
            {
                facts.assume(condition, &constraint.source)?;
            }
        }

        for &id in &order {
            replay.node(&mut builder, id)?;
        }
        replay.pass_names(&mut builder);
        for (name, id) in &self.outputs {
            builder.output(name, replay.copy(*id)?)?;
        }
        let mut graph = builder.finish()?;
        graph.drop_unused_inputs(given);
        Ok(graph)
    }

    /// Whether one of `nodes` reads an input that has `symbol` in its shape.
    fn reads(&self, nodes: &[NodeId], symbol: &Symbol) -> bool {
        let mut inputs = self.inputs.iter().filter(|input| input.binds(symbol));
        inputs.any(|input| {
            let is_user = |&id: &NodeId| self.node(id).args().operands().contains(&input.node);
            nodes.iter().any(is_user)
        })
    }
}

/// Names for the sizes of new inputs. A run reads each symbol from an axis that has it as its whole
/// size, so an expression such as `(height + 1) // 2` gets a name of its own.
struct Symbols {
    /// Those of the model's inputs that a new input has too.
    kept: IndexSet<Symbol>,
    taken: IndexSet<String>,
    by_size: IndexMap<Dim, Dim>,
}

impl Symbols {
    fn of(graph: &Graph) -> Self {
        let symbols = graph.inputs.iter().flat_map(|input| input.symbols());
        Self {
            kept: IndexSet::new(),
            taken: symbols.map(|symbol| symbol.to_string()).collect(),
            by_size: IndexMap::new(),
        }
    }

    fn shape(&mut self, tensor: &str, sizes: &[Dim]) -> Vec<Dim> {
        let mut shape = Vec::new();
        for (axis, size) in sizes.iter().enumerate() {
            shape.push(match size.as_symbol() {
                // A size that depends on data starts with `_`.
                Some(symbol) if !symbol.starts_with('_') => {
                    self.kept.insert(symbol.clone());
                    size.clone()
                }
                None if size.as_int().is_some() => size.clone(),
                _ => self.name_for(size, format!("{tensor}_{axis}")),
            });
        }
        shape
    }

    fn name_for(&mut self, size: &Dim, wish: String) -> Dim {
        if let Some(symbol) = self.by_size.get(size) {
            return symbol.clone();
        }
        let mut name = identifier(&wish);
        while !self.taken.insert(name.clone()) {
            name.push('_');
        }
        self.by_size.insert(size.clone(), Dim::symbol(&name));
        Dim::symbol(&name)
    }
}
