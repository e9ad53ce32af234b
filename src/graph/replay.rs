//! Builds the nodes of one graph again in another, where more may be known of their operands.
//!
//! Foreign calls get their meanings anew, bodies their types, and an `if` whose condition has become
//! known gives way to its branch. This is how a body is inlined, and a loop unrolled.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::control::{Fill, Flow, INHERITED, Iteration, Named};
use super::partial::Substitution;
use super::{Builder, Graph, Input};
use crate::error::{Result, error};
use crate::lang::{self, Host, Op};
use crate::op::{NodeId, Value};

pub struct Replay<'g> {
    pub source: &'g Graph,
    /// The node that each node of the source has become.
    pub copies: FxHashMap<NodeId, NodeId>,
    pub sizes: Substitution,
    /// The results of each op with bodies, which may have left no node of its own.
    pub results: FxHashMap<NodeId, Vec<NodeId>>,
    /// New names for those of random draws and of sizes that depend on data.
    fresh_names: FxHashMap<Arc<str>, Value>,
}

impl<'g> Replay<'g> {
    pub fn new(source: &'g Graph) -> Self {
        Self {
            source,
            copies: FxHashMap::default(),
            sizes: Substitution::default(),
            results: FxHashMap::default(),
            fresh_names: FxHashMap::default(),
        }
    }

    /// A replay in which `arguments` take the place of the source's inputs.
    pub fn start(source: &'g Graph, builder: &mut Builder, arguments: &[NodeId]) -> Result<Self> {
        let mut replay = Self::new(source);
        for (input, &argument) in source.inputs.iter().zip(arguments) {
            replay.copies.insert(input.node, argument);
            // An input with no dtype has no type, but may have a shape.
            let mut own = builder.graph().inputs.iter();
            let shape = match builder.type_of(argument) {
                Some(ty) => Some(&ty.shape[..]),
                None => own.find(|own| own.node == argument).and_then(Input::shape),
            };
            let declared = input.shape().unwrap_or_default();
            for (old, new) in declared.iter().zip(shape.unwrap_or_default()) {
                replay.sizes.bind(old, new.clone());
            }
        }
        replay.constraints(builder)?;
        Ok(replay)
    }

    /// The nodes to replay for the source's outputs, in order: those that were written, and the
    /// meanings that no form would give again.
    pub fn order(source: &Graph) -> Vec<NodeId> {
        Self::order_from(source, &FxHashSet::default())
    }

    /// As [`Self::order`], where the tensors `given` are there as the inputs are.
    pub fn order_from(source: &Graph, given: &FxHashSet<NodeId>) -> Vec<NodeId> {
        let mut needed = vec![false; source.nodes.len()];
        for (_, id) in &source.outputs {
            needed[id.index()] = true;
        }
        let mut inputs = given.clone();
        inputs.extend(source.inputs.iter().map(|input| input.node));
        for input in &inputs {
            needed[input.index()] = false;
        }
        for id in source.ids().rev() {
            if !needed[id.index()] {
                continue;
            }
            let sources = match source.as_result(id) {
                Some((call, _)) => [call].into_iter().chain(own_meaning(source, id)).collect(),
                None => source.dependencies(id),
            };
            for other in sources.into_iter().filter(|other| !inputs.contains(other)) {
                needed[other.index()] = true;
            }
        }
        source.ids().filter(|id| needed[id.index()]).collect()
    }

    /// The node that `id` has become.
    pub fn copy(&self, id: NodeId) -> Result<NodeId> {
        let copy = self.copies.get(&id).copied();
        copy.ok_or_else(|| error!(Unsupported, "a tensor is not there when it is needed"))
    }

    /// Builds one node, whose operands have been built.
    pub fn node(&mut self, builder: &mut Builder, id: NodeId) -> Result<()> {
        let source = self.source;
        let node = source.node(id);
        if let Some(label) = source.labels.get(&id) {
            builder.blame(format!("node `{label}` ({})", node.op.name()));
        }
        let copy = match (&node.op, source.as_result(id)) {
            (Op::Control(control), _) => {
                let inline = &mut |body: &mut Builder, number: usize, arguments: &[NodeId]| {
                    body.inline(&control.bodies[number], arguments)
                };
                return self.control(builder, id, inline);
            }
            (_, Some((call, index))) => self.result(builder, id, call, index)?,
            (op, None) => {
                let mut args = Vec::new();
                for arg in &node.args {
                    args.push(arg.try_map(&mut |leaf| self.leaf(builder, leaf))?);
                }
                lang::apply(builder, op, args)?
            }
        };
        self.record(builder, id, copy);
        Ok(())
    }

    /// Notes that `id` has become `copy`.
    pub fn record(&mut self, builder: &mut Builder, id: NodeId, copy: NodeId) {
        self.copies.insert(id, copy);
        if let Some(label) = self.source.labels.get(&id) {
            builder.label(copy, label);
        }
        if let Some((old, new)) = self.source.ty(id).zip(builder.type_of(copy)) {
            for (old, new) in old.shape.iter().zip(&new.shape) {
                self.sizes.bind(old, new.clone());
            }
        }
    }

    fn leaf(&mut self, builder: &mut Builder, leaf: &Value) -> Result<Value> {
        Ok(match leaf {
            Value::Tensor(id) => self.copy(*id)?.into(),
            Value::Dim(dim) => {
                let size = self.sizes.apply(dim);
                size.ok_or_else(|| error!(Unsupported, "the size {dim} is not known here"))?
                    .into()
            }
            Value::Text(name) if is_fresh_name(name) => {
                let fresh = self.fresh_names.entry(name.clone());
                fresh.or_insert_with(|| builder.fresh_name().into()).clone()
            }
            other => other.clone(),
        })
    }

    fn result(
        &mut self,
        builder: &mut Builder,
        id: NodeId,
        call: NodeId,
        index: usize,
    ) -> Result<NodeId> {
        if let Some(results) = self.results.get(&call) {
            return Ok(results[index]);
        }
        let source = self.source;
        let new_call = self.copy(call)?;
        if let Some(meaning) = own_meaning(source, id) {
            return lang::result_meaning(builder, new_call, index, self.copy(meaning)?);
        }
        // The results of one call follow each other, and each may state a type.
        let stated = |wanted: usize| {
            let siblings = source.ids().skip(id.index());
            let mut siblings = siblings.map_while(|other| Some((other, source.as_result(other)?)));
            let (result, _) = siblings.find(|(_, picked)| *picked == (call, wanted))?;
            Some(self.sizes.apply_to_type(source.ty(result)?))
        };
        Ok(builder.foreign_results(new_call, &stated)?[index])
    }

    /// Builds the op with bodies at `id`, whose bodies `fill` makes.
    pub fn control(&mut self, builder: &mut Builder, id: NodeId, fill: &mut Fill) -> Result<()> {
        let source = self.source;
        let control = source.node(id).op.as_control();
        let control = control.expect("the node has bodies");
        let operands = self.operands(id)?;
        let (own, captured) = operands.split_at(control.own_operands());
        let names = control.bodies[0].inputs.iter().map(|input| input.name());
        let capture_names = names.clone().skip(control.parameters());
        let captures: Vec<Named> = capture_names
            .zip(captured.iter().flatten().copied())
            .collect();
        let first_new = builder.graph().nodes.len();
        let results = if let (Flow::If, [Some(condition)]) = (&control.flow, own) {
            builder.add_if(*condition, &captures, fill)?
        } else {
            let iteration = Iteration {
                flow: control.flow.clone(),
                operands: names.zip(own.iter().copied()).collect(),
                counter_ranks: control.counter_ranks,
                stacked: control.stacked.clone(),
            };
            let (control, args) = builder.build_iteration(iteration, &captures, fill)?;
            builder.add_control(control, args)?
        };
        if let Some(label) = source.labels.get(&id)
            && let Some(&first) = results.first()
            && let Some((call, _)) = builder.graph().as_result(first)
            && call.index() >= first_new
        {
            builder.label(call, label);
        }
        self.results.insert(id, results);
        Ok(())
    }

    /// What the operands of a call have become.
    pub fn operands(&self, call: NodeId) -> Result<Vec<Option<NodeId>>> {
        let args = self.source.node(call).args.iter();
        args.map(|arg| arg.as_tensor().map(|id| self.copy(id)).transpose())
            .collect()
    }

    /// Requires the source's constraints, as far as their sizes are there.
    pub fn constraints(&self, builder: &mut Builder) -> Result<()> {
        for constraint in self.source.constraints() {
            if constraint.source() != INHERITED
                && let Some(condition) = self.sizes.apply_to_condition(&constraint.condition)
            {
                builder
                    .graph_mut()
                    .facts
                    .assume(condition, &constraint.source)?;
            }
        }
        Ok(())
    }

    /// Passes on the source's names and its remaining constraints, and returns its outputs.
    pub fn finish(&self, builder: &mut Builder) -> Result<Vec<NodeId>> {
        self.pass_names(builder);
        self.constraints(builder)?;
        let outputs = self.source.outputs.iter();
        outputs.map(|output| self.copy(output.1)).collect()
    }

    pub fn pass_names(&self, builder: &mut Builder) {
        for (name, id) in &self.source.names {
            if let Some(&copy) = self.copies.get(id) {
                builder.name_once(copy, name);
            }
        }
    }

    /// Copies a tensor that is computed from constants alone, by the ops that the source has for it.
    pub fn copy_constant(&mut self, builder: &mut Builder, root: NodeId) -> Result<NodeId> {
        let source = self.source;
        let is_fixed = |id: NodeId| {
            let operands = source.node(id).args().operands();
            operands
                .iter()
                .all(|&operand| source.node(operand).info.foldable)
        };
        // A deep chain of ops must not overflow the stack.
        let mut pending = vec![root];
        while let Some(&id) = pending.last() {
            if self.copies.contains_key(&id) {
                pending.pop();
                continue;
            }
            let node = source.node(id);
            if let Some(constant) = &node.info.constant {
                let copy = lang::constant(builder, constant.clone())?;
                self.copies.insert(id, copy);
                continue;
            }
            // A call may give a constant from a variable of which it reads only the shape.
            let call = source.as_result(id).map_or(id, |(call, _)| call);
            let by_meaning = !is_fixed(call) || own_meaning(source, id).is_some();
            let meaning = if by_meaning { node.meaning } else { None };
            let sources = match meaning {
                Some(meaning) => [meaning].into_iter().collect(),
                None => node.args().operands(),
            };
            let waiting = pending.len();
            pending.extend(sources.iter().filter(|id| !self.copies.contains_key(id)));
            if pending.len() > waiting {
                continue;
            }
            match meaning {
                Some(meaning) => self.record(builder, id, self.copies[&meaning]),
                None => self.node(builder, id)?,
            }
        }
        self.copy(root)
    }
}

impl Graph {
    /// A graph with the same interface, whose outputs `build` makes from its inputs.
    pub(crate) fn rebuild(
        &self,
        build: impl FnOnce(&mut Builder, &[NodeId]) -> Result<Vec<NodeId>>,
    ) -> Result<Graph> {
        let mut builder = Builder::with_rules(&self.rules);
        builder.graph_mut().envelope.clone_from(&self.envelope);
        let mut inputs = Vec::new();
        for input in self.inputs.iter().cloned() {
            inputs.push(builder.add_input(&input.name, input.dtype, input.shape, input.default)?);
        }
        let outputs = build(&mut builder, &inputs)?;
        for ((name, _), id) in self.outputs.iter().zip(outputs) {
            builder.output(name, id)?;
        }
        builder.finish()
    }
}

impl Builder {
    /// Adds the nodes of `body`, with `arguments` for its inputs, and returns its outputs.
    pub(crate) fn inline(&mut self, body: &Graph, arguments: &[NodeId]) -> Result<Vec<NodeId>> {
        self.adopt_envelope(body);
        let mut replay = Replay::start(body, self, arguments)?;
        for id in Replay::order(body) {
            replay.node(self, id)?;
        }
        replay.finish(self)
    }

    /// Keeps what a file says about `body`, if this is a body of which nothing is said.
    pub(crate) fn adopt_envelope(&mut self, body: &Graph) {
        if self.depth() > 0 && self.graph().envelope.is_none() {
            self.graph_mut().envelope.clone_from(&body.envelope);
        }
    }
}

/// The meaning of a foreign result, if it did not come from a form.
fn own_meaning(graph: &Graph, id: NodeId) -> Option<NodeId> {
    let (call, _) = graph.as_result(id)?;
    if graph.rules.defines(graph.node(call).op.name()) {
        return None;
    }
    graph.node(id).meaning
}

fn is_fresh_name(name: &str) -> bool {
    let serial = name.strip_prefix('_');
    serial.is_some_and(|serial| serial.parse::<u32>().is_ok())
}
