//! Builds a graph one op at a time, typing each and collecting its constraints.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Graph, Input, MAX_NODES};
use crate::dim::{Condition, Dim, Facts, identifier, parse_conditions};
use crate::error::{Error, Result, did_you_mean, ensure, error, join};
use crate::lang::{self, Foreign, Host, Node, Op, Rules, Settings};
use crate::op::{Args, Context, INPUT, Info, NodeId, RESULT, Sort, Type, Value};
use crate::tensor::{DType, Tensor};

/// Builds a [`Graph`]. `docs/ops.md` lists the ops and their parameters.
///
/// ```
/// use eggshape::{Builder, DType};
///
/// let mut builder = Builder::new();
/// let x = builder.input("x", DType::F32, &["N".into(), 3.into(), "H".into(), "W".into()])?;
/// let rows = builder.op("flatten", (x, 1, 3))?;
/// let halves = builder.op("mul", (rows, 0.5))?;
/// assert_eq!(builder.type_of(halves).unwrap().to_string(), "f32[N, 3*H*W]");
/// builder.output("y", halves)?;
/// let graph = builder.finish()?;
/// # Ok::<(), eggshape::Error>(())
/// ```
pub struct Builder {
    graph: Graph,
    /// Nodes by the hash of their op and arguments.
    memo: FxHashMap<u64, SmallVec<[NodeId; 1]>>,
    /// What the next constraints come from.
    source: Arc<str>,
    /// What rules get from `setting`.
    pub(crate) settings: Settings,
    fresh: usize,
    /// How many graphs are around this one. Only a body has any.
    depth: usize,
    /// The results of each foreign call so far.
    pub(super) results: IndexMap<NodeId, Vec<NodeId>>,
    /// The calls of a body that cannot succeed.
    failures: Vec<(NodeId, Error)>,
}

/// The arguments of an op, usually made from a tuple.
///
/// Each is a [`NodeId`], a [`Tensor`], a [`Dim`], an integer, a float, a `bool`, a [`DType`], a
/// `&str`, or an array, slice or vector of those. A number in place of an operand becomes a 0-D
/// tensor with the dtype of the other operands.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub(super) values: Vec<Value>,
    pub(super) attributes: Vec<(Arc<str>, Value)>,
    pub(super) version: i64,
}

impl Arguments {
    /// Adds one more argument.
    #[must_use]
    pub fn and(mut self, argument: impl Into<Value>) -> Self {
        self.values.push(argument.into());
        self
    }

    /// Adds an attribute, for an op whose name has a dot.
    #[must_use]
    pub fn attribute(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.attributes.push((name.into(), value.into()));
        self
    }

    /// Gives such an op the meaning that it has at this version of its domain, not at the latest.
    #[must_use]
    pub fn version(mut self, version: i64) -> Self {
        self.version = version;
        self
    }
}

impl From<NodeId> for Arguments {
    fn from(operand: NodeId) -> Self {
        vec![Value::from(operand)].into()
    }
}

impl From<Vec<Value>> for Arguments {
    fn from(values: Vec<Value>) -> Self {
        Self {
            values,
            ..Self::default()
        }
    }
}

macro_rules! tuples {
    ($(($($item:ident $at:tt),+))*) => {$(
        impl<$($item: Into<Value>),+> From<($($item,)+)> for Arguments {
            fn from(tuple: ($($item,)+)) -> Self { Self::default()$(.and(tuple.$at))+ }
        }
    )*};
}
tuples! {
    (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// A builder with the built-in ops.
    pub fn new() -> Self {
        Self::with_rules(&Rules::builtin())
    }

    /// A builder that also has the ops which `rules` define.
    pub fn with_rules(rules: &Rules) -> Self {
        static GRAPHS: AtomicU32 = AtomicU32::new(1);
        let graph = Graph {
            nodes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            names: IndexMap::new(),
            labels: IndexMap::new(),
            binders: IndexMap::new(),
            facts: Facts::default(),
            rules: rules.clone(),
            envelope: None,
            failure: None,
            reread: None,
            origins: FxHashMap::default(),
            owner: GRAPHS.fetch_add(1, Ordering::Relaxed),
        };
        Self {
            graph,
            memo: FxHashMap::default(),
            source: "the graph".into(),
            settings: Vec::new(),
            fresh: 0,
            depth: 0,
            results: IndexMap::new(),
            failures: Vec::new(),
        }
    }

    /// Adds an input. Sizes of the same name are equal.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Dim]) -> Result<NodeId> {
        let id = self.add_input(name, Some(dtype), Some(shape.to_vec()), None)?;
        Ok(self.graph.stamp(id))
    }

    /// Adds a constant.
    pub fn constant(&mut self, data: Tensor) -> Result<NodeId> {
        let id = lang::constant(self, data)?;
        Ok(self.graph.stamp(id))
    }

    /// Applies the op called `name`. If that fails, the builder stays as it was.
    ///
    /// A name with a dot, such as `onnx.Conv`, is a foreign op, and this gives its first result.
    pub fn op(&mut self, name: &str, arguments: impl Into<Arguments>) -> Result<NodeId> {
        if name.contains('.') {
            return Ok(self.foreign_op(name, arguments, &[None])?[0]);
        }
        let op = self.graph.rules.op(name)?;
        let arguments = arguments.into();
        ensure!(
            op.kind() != Some(crate::op::Kind::Declared),
            Model,
            "`{name}` nodes are not made by `op`"
        );
        ensure!(
            arguments.attributes.is_empty() && arguments.version == 0,
            Model,
            "`{name}` takes its parameters in order; only a foreign op has attributes and a version"
        );
        let mut args = arguments.values;
        // An op such as `nonzero` takes the name of the size that it binds.
        for (arg, (_, sort)) in args.iter_mut().zip(op.params()) {
            if sort == Sort::Text
                && let Some(size) = arg.as_dim().and_then(Dim::as_name)
                && self.is_unbound(size)
            {
                *arg = size.into();
            }
        }
        self.check_known(&args)?;
        self.blame(format!("op {} ({name})", self.graph.nodes.len()));
        match self.attempt(|builder| lang::apply(builder, &op, args)) {
            Ok(id) => Ok(self.graph.stamp(id)),
            Err(error) => Err(error.at(&self.source)),
        }
    }

    /// A new size that depends on data. The first result that has it in its shape gives it its value.
    ///
    /// ```
    /// # use eggshape::{Builder, DType};
    /// let mut builder = Builder::new();
    /// let mask = builder.input("mask", DType::Bool, &["N".into()])?;
    /// let count = builder.fresh_size();
    /// let positions = builder.op("nonzero", (mask, &count))?;
    /// assert_eq!(builder.type_of(positions).unwrap().shape, [count]);
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn fresh_size(&mut self) -> Dim {
        self.fresh_symbol()
    }

    /// Whether `size` depends on data, and no node gives it a value yet.
    pub(super) fn is_unbound(&self, size: &str) -> bool {
        size.starts_with('_') && !self.graph.binders.contains_key(size)
    }

    /// Names a constant or the result of an op. Messages, files and optimized graphs keep the name.
    pub fn set_name(&mut self, tensor: NodeId, name: &str) -> Result<()> {
        self.check_known(&[tensor.into()])?;
        ensure!(!name.is_empty(), Model, "a name cannot be empty");
        ensure!(
            self.graph
                .names
                .get(name)
                .is_none_or(|&other| other == tensor),
            Model,
            "two tensors are called `{name}`"
        );
        self.name(tensor, name);
        Ok(())
    }

    /// Assumes a condition on the sizes of the inputs so far, such as `h % 32 == 0`. Runs check it.
    pub fn assume(&mut self, condition: &str) -> Result<()> {
        let source: Arc<str> = format!("the assumption `{}`", condition.trim()).into();
        let known = self.graph.input_symbols();
        let conditions = parse_conditions(condition)?;
        for name in conditions.iter().flat_map(Condition::symbols) {
            ensure!(
                known.contains(&name),
                Rules,
                "{source}: no input has a size `{name}` (there are: {}){}",
                join(&known, ", "),
                did_you_mean(&name, &known)
            );
        }
        self.attempt(|builder| {
            for condition in conditions {
                builder.graph.facts.assume(condition, &source)?;
            }
            Ok(())
        })
        .map_err(|error| error.at(&source))
    }

    /// The type of a tensor, unless its rank is unknown.
    pub fn type_of(&self, tensor: NodeId) -> Option<&Type> {
        self.graph.type_of(tensor)
    }

    /// Makes a tensor the next output.
    pub fn output(&mut self, name: &str, tensor: NodeId) -> Result<()> {
        self.check_known(&[tensor.into()])?;
        let inputs = self
            .graph
            .inputs
            .iter()
            .map(|input| (&input.name, &input.node));
        let outputs = self.graph.outputs.iter().map(|(name, id)| (name, id));
        let clash = inputs
            .chain(outputs)
            .any(|(own, &id)| **own == *name && id != tensor);
        ensure!(
            !clash,
            Model,
            "the output name `{name}` is taken by another input or output"
        );
        self.name(tensor, name);
        self.graph.outputs.push((name.into(), tensor));
        Ok(())
    }

    /// The graph, with every shape in its simplest form under all the constraints.
    pub fn finish(mut self) -> Result<Graph> {
        self.check_input_symbols()?;
        self.graph.simplify();
        self.reason_about_dims()?;
        Ok(self.graph)
    }

    /// A run reads each symbol from an axis that has it as its whole size.
    fn check_input_symbols(&self) -> Result<()> {
        let inputs = &self.graph.inputs;
        let dims = inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let bound: FxHashSet<_> = dims.filter_map(Dim::as_symbol).collect();
        for input in inputs {
            for symbol in input.symbols() {
                ensure!(
                    bound.contains(&symbol),
                    Model,
                    "input `{}`: `{symbol}` is not by itself the size of any input's axis",
                    input.name
                );
            }
        }
        Ok(())
    }

    /// Learns what the rules on dims and the facts say about the sizes of the graph.
    fn reason_about_dims(&mut self) -> Result<()> {
        for _ in 0..lang::DIM_ROUNDS {
            let mut dims = indexmap::IndexSet::new();
            for node in &self.graph.nodes {
                for dim in node.info.ty.iter().flat_map(|ty| &ty.shape) {
                    lang::collect_parts(dim, &mut dims);
                }
            }
            let news = lang::news(self, &dims);
            if lang::conclude(&mut self.graph.facts, news)?.is_empty() {
                break;
            }
            self.graph.simplify();
        }
        Ok(())
    }

    pub(super) fn check_known(&self, args: &[Value]) -> Result<()> {
        let operands = Args(args).operands();
        let are_own = operands.iter().all(|&id| self.graph.owns(id));
        ensure!(are_own, Model, "a tensor belongs to another builder");
        let mut symbols = Vec::new();
        Args(args).for_each_leaf(|leaf| {
            symbols.extend(leaf.as_dim().map(Dim::symbols).unwrap_or_default())
        });
        let known = |name| self.graph.binders.contains_key(name) || self.graph.facts.declares(name);
        match symbols.iter().find(|&name| !known(name)) {
            Some(name) => Err(error!(Model, "no input has a size `{name}`")),
            None => Ok(()),
        }
    }
}

/// What importers and the optimizer need besides.
impl Builder {
    /// A builder that adds to `graph`.
    pub(crate) fn resume(graph: Graph) -> Self {
        let mut builder = Self::with_rules(&graph.rules);
        for (id, node) in graph.ids().zip(&graph.nodes) {
            builder
                .memo
                .entry(key(&node.op, &node.args))
                .or_default()
                .push(id);
        }
        Self { graph, ..builder }
    }

    /// Applies an op of another graph to arguments of this one. A foreign result gets its meaning again.
    pub(crate) fn repeat(&mut self, op: &Op, args: Vec<Value>) -> Result<NodeId> {
        if op.is(RESULT) {
            let call = Args(&args).tensor(0);
            let index = Args(&args).size(1);
            let Node {
                op, args: inputs, ..
            } = self.graph.node(call).clone();
            let define = |builder: &mut Self| {
                op.as_foreign()
                    .map_or(Ok(None), |op| lang::define(builder, op, &inputs))
            };
            if let Ok(Some(meanings)) = self.attempt(define) {
                return lang::result_meaning(self, call, index, meanings[index]);
            }
        }
        lang::apply(self, op, args)
    }

    /// An empty builder for a body of this graph.
    pub(crate) fn for_body(&self) -> Self {
        Self {
            depth: self.depth + 1,
            ..Self::with_rules(&self.graph.rules)
        }
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Records that a call in a body ends every run that reaches it.
    pub(crate) fn note_failure(&mut self, call: NodeId, error: Error) {
        self.failures.push((call, error.at(&self.source)));
    }

    /// As [`Self::finish`], but a body may never run, so that a contradiction in it is no error.
    pub(crate) fn finish_body(mut self) -> Result<Graph> {
        self.check_input_symbols()?;
        if !self.failures.is_empty() {
            let live = self.graph.live(&|_| true);
            let mut failures = std::mem::take(&mut self.failures).into_iter();
            let first = failures.find(|(call, _)| live.binary_search(call).is_ok());
            self.graph.failure = first.map(|(_, error)| error);
        }
        self.graph.simplify();
        if let Err(error) = self.reason_about_dims() {
            self.graph.failure.get_or_insert(error);
        }
        Ok(self.graph)
    }

    /// The graph so far.
    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }

    /// Says where the next constraints come from, such as ``node `fc1` (MatMul)``.
    pub(crate) fn blame(&mut self, source: impl Into<Arc<str>>) {
        self.source = source.into();
    }

    /// An input whose dtype or rank may be unknown, and that may have a default value.
    pub(crate) fn add_input(
        &mut self,
        name: &str,
        dtype: Option<DType>,
        shape: Option<Vec<Dim>>,
        default: Option<Tensor>,
    ) -> Result<NodeId> {
        ensure!(
            !self.graph.names.contains_key(name),
            Model,
            "two inputs are called `{name}`"
        );
        for symbol in shape.iter().flatten().flat_map(Dim::symbols) {
            let valid = identifier(&symbol);
            ensure!(
                *valid == *symbol,
                Model,
                "input `{name}`: `{symbol}` cannot name a size; try `{valid}`"
            );
            self.graph.facts.declare(&symbol);
        }
        self.blame(format!("input `{name}`"));
        let node = self
            .call(INPUT, (name, dtype, shape.clone()))
            .map_err(|error| error.at(&self.source))?;
        self.name(node, name);
        self.graph.inputs.push(Input {
            name: name.into(),
            node,
            dtype,
            shape,
            default,
        });
        Ok(node)
    }

    /// Applies a built-in op. Its constraints are blamed on the current source.
    pub(crate) fn call(&mut self, name: &str, arguments: impl Into<Arguments>) -> Result<NodeId> {
        lang::apply(self, &Rules::builtin_op(name), arguments.into().values)
    }

    /// Adds a foreign call, whose outputs are then added by [`Self::result`] or [`lang::result_meaning`].
    pub(crate) fn foreign(&mut self, op: Foreign, inputs: Vec<Value>) -> Result<NodeId> {
        lang::apply(self, &Op::Foreign(op.into()), inputs)
    }

    /// An output of a foreign call that has no meaning here, with what is known of its type.
    pub(crate) fn result(
        &mut self,
        call: NodeId,
        index: usize,
        dtype: Option<DType>,
        shape: Option<Vec<Dim>>,
    ) -> Result<NodeId> {
        self.call(RESULT, (call, index, dtype, shape))
    }

    /// A new symbol for a size that depends on data. The first node with it in its shape binds it.
    pub(crate) fn fresh_symbol(&mut self) -> Dim {
        loop {
            let name = format!("_{}", self.fresh);
            self.fresh += 1;
            if !self.graph.binders.contains_key(name.as_str()) {
                return Dim::symbol(&name);
            }
        }
    }

    /// Gives a tensor one of the model's names.
    pub(crate) fn name(&mut self, tensor: NodeId, name: &str) {
        self.graph.names.insert(name.into(), tensor);
    }

    /// As [`Self::name`], unless another tensor has that name. Inlined bodies may use a name twice.
    pub(crate) fn name_once(&mut self, tensor: NodeId, name: &str) {
        if !self.graph.names.contains_key(name) {
            self.name(tensor, name);
        }
    }

    /// Records the model's name for the op at `node`. The first one stays.
    pub(crate) fn label(&mut self, node: NodeId, label: &str) {
        self.graph
            .labels
            .entry(node)
            .or_insert_with(|| label.into());
    }

    /// As [`Self::attempt`], for a `build` that also names tensors and adds whole calls.
    pub(crate) fn speculate<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let nodes = self.graph.nodes.len();
        self.attempt(build).inspect_err(|_| {
            self.graph.names.retain(|_, id| id.index() < nodes);
            self.graph.labels.retain(|id, _| id.index() < nodes);
            self.results.retain(|id, _| id.index() < nodes);
            self.failures.retain(|(id, _)| id.index() < nodes);
        })
    }

    /// Runs `build`, and takes back the nodes and constraints that it added if it fails.
    pub(crate) fn attempt<T>(&mut self, build: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let nodes = self.graph.nodes.len();
        let constraints = self.graph.facts.constraints().len();
        let outcome = build(self);
        if outcome.is_ok() {
            return outcome;
        }
        for node in self.graph.nodes.drain(nodes..) {
            let alike = self.memo.entry(key(&node.op, &node.args)).or_default();
            alike.retain(|id| id.index() < nodes);
        }
        while let Some((_, binder)) = self.graph.binders.last()
            && binder.index() >= nodes
        {
            self.graph.binders.pop();
        }
        self.graph.facts.truncate(constraints);
        outcome
    }
}

fn key(op: &Op, args: &[Value]) -> u64 {
    FxBuildHasher.hash_one((op, args))
}

impl Context for Graph {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn info(&self, id: NodeId) -> &Info {
        &self.node(id).info
    }
}

impl Context for Builder {
    fn facts(&self) -> &Facts {
        &self.graph.facts
    }

    fn info(&self, id: NodeId) -> &Info {
        &self.graph.node(id).info
    }

    fn require(&mut self, condition: Condition) -> Result<()> {
        self.graph.facts.assume(condition, &self.source)
    }
}

impl Host for Builder {
    fn rules(&self) -> &Rules {
        &self.graph.rules
    }

    fn find(&self, op: &Op, args: &[Value]) -> Option<NodeId> {
        let same =
            |id: &NodeId| self.graph.node(*id).op == *op && self.graph.node(*id).args == args;
        self.memo.get(&key(op, args))?.iter().copied().find(same)
    }

    fn push(&mut self, node: Node) -> Result<NodeId> {
        ensure!(
            self.graph.nodes.len() < MAX_NODES,
            Limit,
            "the graph has over {MAX_NODES} nodes"
        );
        let id = NodeId::new(self.graph.nodes.len());
        let symbols = node
            .info
            .ty
            .iter()
            .flat_map(|ty| &ty.shape)
            .filter_map(Dim::as_symbol);
        for symbol in symbols.filter(|symbol| symbol.starts_with('_')) {
            self.graph.binders.entry(symbol.clone()).or_insert(id);
        }
        self.memo
            .entry(key(&node.op, &node.args))
            .or_default()
            .push(id);
        self.graph.nodes.push(node);
        Ok(id)
    }

    fn fresh_name(&mut self) -> Option<Value> {
        Some(self.fresh_symbol().to_string().as_str().into())
    }

    fn setting(&self, name: &str) -> Option<Value> {
        lang::setting(&self.settings, name)
    }
}

impl Graph {
    /// Brings earlier nodes up to date with the constraints that came after them.
    pub(crate) fn simplify(&mut self) {
        let facts = &self.facts;
        for node in &mut self.nodes {
            node.info.simplify(facts);
            for arg in &mut node.args {
                *arg = arg.map(&|id| id, &|dim| facts.simplify(dim));
            }
        }
    }
}
