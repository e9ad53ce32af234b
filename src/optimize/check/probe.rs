//! A small graph that one rule is applied to, as the e-graph would apply it.

use std::slice::from_ref;

use smallvec::SmallVec;

use super::data::Data;
use super::landmarks::walk_rule;
use crate::dim::{Condition, Dim, Facts};
use crate::error::{Error, Result, ensure, error, join};
use crate::graph::{Builder, Graph};
use crate::lang::{
    Arm, Bindings, Effect, Example, Expr, Frame, Host, Match, Matcher, Node, Op, Producer, Rule,
    Rules, Settings,
};
use crate::op::{Args, Context, INPUT, Info, NodeId, RESULT, Type, Value};
use crate::optimize::Target;
use crate::random::Random;
use crate::tensor::DType;

/// What the constraints that an example assumes are blamed on.
pub const ASSUMED: &str = "the example";

/// The opsets at which ONNX's most used ops changed.
const OPSETS: [i64; 5] = [23, 18, 13, 11, 7];

/// The values that are tried for a setting that no built-in target has, such as a limit on a size.
const OWN_SETTINGS: [i64; 2] = [2, 3];

/// How deep a term is shown in a message.
const SHOWN_DEPTH: usize = 6;

pub struct Probe {
    pub builder: Builder,
    /// During a rewrite, how many nodes there were before it. Constraints must then be proved.
    rewriting: Option<usize>,
    taken: Vec<Arm>,
}

/// A left side of a rule: one tensor, or one for each of its roots.
pub struct Instance {
    pub probe: Probe,
    pub roots: Vec<NodeId>,
}

/// One way in which a rule fired.
pub struct Firing {
    /// Each root, with the tensor that the rule gives for it. That may have another type.
    pub pairs: Vec<[NodeId; 2]>,
    pub bindings: Bindings,
    pub arms: Vec<Arm>,
}

/// Whether a rule's `steer` clauses count. Its examples obey them, but it must be true without them.
#[derive(Clone, Copy, PartialEq)]
pub enum Steering {
    Obeyed,
    Ignored,
}

impl Probe {
    pub fn new(rules: &Rules) -> Self {
        Self {
            builder: Builder::with_rules(rules),
            rewriting: None,
            taken: Vec::new(),
        }
    }

    /// A probe with the tensors and assumptions of an example, and the bindings that name those tensors.
    pub fn for_example(
        rules: &Rules,
        example: &Example,
        random: &mut Random,
    ) -> Result<(Self, Bindings)> {
        let mut probe = Self::new(rules);
        let mut bindings = vec![None; example.variables];
        for (binding, declared) in bindings.iter_mut().zip(&example.tensors) {
            let tensor = match Type::new(declared.dtype, declared.shape.clone()).static_shape() {
                Some(shape) if declared.constant => {
                    let data = Data::Ordinary.tensor(declared.dtype, &shape, random)?;
                    probe.builder.constant(data)?
                }
                _ => probe
                    .builder
                    .input(&declared.name, declared.dtype, &declared.shape)?,
            };
            *binding = Some(tensor.into());
        }
        probe.builder.blame(ASSUMED);
        for assumption in &example.assumptions {
            for condition in probe.conditions(assumption, &bindings)? {
                probe.require(condition)?;
            }
        }
        probe.builder.blame("an op");
        Ok((probe, bindings))
    }

    pub fn graph(&self) -> &Graph {
        self.builder.graph()
    }

    pub fn input(&mut self, dtype: DType, shape: &[Dim]) -> Result<NodeId> {
        let name = format!("x{}", self.graph().inputs.len());
        self.builder.input(&name, dtype, shape)
    }

    pub fn evaluate(&mut self, expr: &Expr, bindings: &Bindings) -> Result<Value> {
        Ok(Frame::with(self, bindings.clone()).eval(expr)?)
    }

    /// The tensor, or the list of tensors, that `expr` gives.
    pub fn tensors(&mut self, expr: &Expr, bindings: &Bindings) -> Result<Vec<NodeId>> {
        tensors(&self.evaluate(expr, bindings)?)
    }

    pub fn conditions(&mut self, expr: &Expr, bindings: &Bindings) -> Result<Vec<Condition>> {
        Ok(Frame::with(self, bindings.clone()).conditions(expr)?)
    }

    /// The graph, with an input for each size that no input has yet.
    pub fn closed(&self, output: NodeId) -> Graph {
        let graph = self.graph();
        let mut symbols = indexmap::IndexSet::new();
        for node in &graph.nodes {
            node.args().for_each_leaf(|leaf| {
                symbols.extend(leaf.as_dim().map(Dim::symbols).unwrap_or_default())
            });
        }
        for constraint in graph.constraints() {
            symbols.extend(constraint.condition.symbols());
        }
        symbols.retain(|symbol| {
            !symbol.starts_with('_') && !graph.inputs.iter().any(|input| input.binds(symbol))
        });
        let mut closed = graph.clone();
        closed.outputs = vec![("left".into(), output)];
        if symbols.is_empty() {
            return closed;
        }
        let mut builder = Builder::resume(closed);
        for symbol in symbols {
            // A name that cannot be an input's is left without a value, and the run says so.
            builder
                .input(
                    &format!("size {symbol}"),
                    DType::Bool,
                    &[Dim::symbol(&symbol)],
                )
                .ok();
        }
        builder.graph().clone()
    }

    fn fire(&mut self, rule: &Rule, found: Match, steering: Steering) -> Result<Firing> {
        let Match {
            bindings, roots, ..
        } = found;
        let expected = roots
            .iter()
            .map(|&root| self.info(root).ty.clone())
            .collect();
        let mut frame = Frame::with(self, bindings.clone());
        frame.expected = expected;
        let body = &rule.body;
        let value = match frame.run(body) {
            Ok(value) => value,
            Err(refusal)
                if steering == Steering::Ignored
                    && refusal
                        .clause
                        .is_some_and(|clause| clause.effect == Effect::Steer) =>
            {
                for clause in body
                    .clauses
                    .iter()
                    .filter(|clause| clause.effect != Effect::Steer)
                {
                    frame.clause(clause)?;
                }
                frame.eval(&body.result)?
            }
            // To word a refusal takes longer than to find it, and only an example's is ever read.
            Err(_) if steering == Steering::Ignored => return Err(error!(Rules, "it is refused")),
            Err(refusal) => return Err(refusal.explain(&frame, body)),
        };
        let results = tensors(&value)?;
        ensure!(
            results.len() == roots.len(),
            Rules,
            "it gives {} tensors for {} roots",
            results.len(),
            roots.len()
        );
        Ok(Firing {
            pairs: roots
                .into_iter()
                .zip(results)
                .map(<[NodeId; 2]>::from)
                .collect(),
            bindings,
            arms: std::mem::take(&mut self.taken),
        })
    }

    /// A node, and the nodes that it means.
    fn forms(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let graph = self.graph();
        std::iter::successors(Some(graph.node(id)), |node| Some(graph.node(node.meaning?)))
    }

    /// Whether two tensors are the same term, but for folded constants, operand order and composites.
    pub fn same(&self, a: NodeId, b: NodeId) -> bool {
        let constant = &self.info(a).constant;
        if a == b || (constant.is_some() && *constant == self.info(b).constant) {
            return true;
        }
        self.forms(a)
            .any(|a| self.forms(b).any(|b| self.same_call(a, b)))
    }

    fn same_call(&self, a: &Node, b: &Node) -> bool {
        // An example states no opset, so the versions of foreign ops are not compared.
        let same_op = match (a.op.as_foreign(), b.op.as_foreign()) {
            (Some(a), Some(b)) => a.name == b.name && a.attributes == b.attributes,
            _ => a.op == b.op,
        };
        let swapped = || [b.args[1].clone(), b.args[0].clone()];
        same_op
            && (self.same_values(&a.args, &b.args)
                || (a.op.commutes() && self.same_values(&a.args, &swapped())))
    }

    fn same_values(&self, a: &[Value], b: &[Value]) -> bool {
        let same = |pair: (&Value, &Value)| match pair {
            (Value::Tensor(a), Value::Tensor(b)) => self.same(*a, *b),
            (Value::List(a), Value::List(b)) => self.same_values(a, b),
            (a, b) => a == b,
        };
        a.len() == b.len() && a.iter().zip(b).all(same)
    }

    /// One tensor or several, as a term.
    pub fn show(&self, tensors: &[NodeId]) -> String {
        match tensors {
            &[only] => self.term(&only.into(), SHOWN_DEPTH),
            _ => self.term(&tensors.into(), SHOWN_DEPTH),
        }
    }

    fn term(&self, value: &Value, depth: usize) -> String {
        let all =
            |values: &[Value]| join(values.iter().map(|value| self.term(value, depth - 1)), " ");
        let node = match value {
            Value::List(_) | Value::Tensor(_) if depth == 0 => return "...".into(),
            Value::List(items) => return format!("(list {})", all(items)),
            Value::Tensor(id) => self.graph().node(*id),
            _ => return value.to_string(),
        };
        match &node.info.constant {
            Some(array) => format!("{array:?}"),
            None if node.op.is(INPUT) => node.args().text(0).into(),
            None if node.op.is(RESULT) => self.term(&node.args[0], depth),
            None => format!("({} {})", node.op.name(), all(&node.args)),
        }
    }
}

fn tensors(value: &Value) -> Result<Vec<NodeId>> {
    let tensor = |item: &Value| {
        item.as_tensor()
            .ok_or_else(|| error!(Rules, "{item} is not a tensor"))
    };
    value
        .as_list()
        .unwrap_or(from_ref(value))
        .iter()
        .map(tensor)
        .collect()
}

fn search(matcher: &mut Matcher, rule: &Rule, root: NodeId) -> Vec<Match> {
    match rule.several_roots() {
        Some(patterns) => matcher.search_roots(patterns, root),
        None => matcher.search(from_ref(&rule.pattern), &[root.into()]),
    }
}

impl Instance {
    /// The left side as a term, with the types of its inputs.
    pub fn describe(&self) -> String {
        let graph = self.probe.graph();
        let types = graph
            .inputs
            .iter()
            .filter_map(|input| Some(format!(", {} {}", input.name(), graph.ty(input.node)?)));
        format!("`{}`{}", self.probe.show(&self.roots), join(types, ""))
    }

    /// The variables of some match of the rule's pattern, whatever its clauses would say.
    pub fn bindings(&mut self, rule: &Rule) -> Option<Bindings> {
        let found = search(
            &mut Matcher::new(&mut self.probe, &rule.body),
            rule,
            *self.roots.first()?,
        );
        Some(found.into_iter().next()?.bindings)
    }

    /// Each way in which `rule` fires, for any of `targets`, and why each other match does not.
    pub fn rewrite(
        &mut self,
        rule: &Rule,
        targets: &[Settings],
        steering: Steering,
    ) -> (Vec<Firing>, Vec<Error>) {
        let probe = &mut self.probe;
        let mut firings = Vec::new();
        let mut refusals = Vec::new();
        let mut unmatched = Vec::new();
        probe.rewriting = Some(probe.graph().nodes.len());
        for settings in targets {
            probe.builder.settings.clone_from(settings);
            for &root in &self.roots {
                probe.taken.clear();
                let mut matcher = Matcher::new(probe, &rule.body);
                if steering == Steering::Obeyed {
                    matcher.refusals = Some(&mut unmatched);
                }
                let matches = search(&mut matcher, rule, root);
                let matched_arms = std::mem::take(&mut probe.taken);
                for mut found in matches {
                    if found.roots.is_empty() {
                        found.roots.push(root);
                    }
                    probe.taken.clone_from(&matched_arms);
                    match probe.fire(rule, found, steering) {
                        Ok(firing) => firings.push(firing),
                        Err(refusal) => refusals.push(refusal),
                    }
                }
            }
        }
        probe.rewriting = None;
        refusals.append(&mut unmatched);
        (firings, refusals)
    }
}

/// The settings of the targets that the rule could tell apart. `integers` are those in its text.
pub fn targets(rules: &Rules, rule: &Rule, integers: &[i64]) -> Vec<Settings> {
    let mut reads_settings = false;
    let mut names = indexmap::IndexSet::new();
    let mut look = |expr: &Expr| {
        if let Expr::Function(function, args) = expr
            && function.name == "setting"
        {
            reads_settings = true;
            if let [Expr::Literal(Value::Text(name))] = &args[..] {
                names.insert(name.clone());
            }
        }
    };
    walk_rule(rule, &mut look);
    if !reads_settings && !rule.exports {
        return vec![Target::cpu().settings(rules)];
    }
    let mut targets = Vec::new();
    if !rule.exports {
        targets.extend([
            Target::cpu(),
            Target::cpu().no_scalars(),
            Target::cpu().only(None::<String>),
        ]);
    }
    let mut opsets = indexmap::IndexSet::from(OPSETS);
    if reads_settings {
        opsets.extend(
            integers
                .iter()
                .filter(|opset| crate::onnx::schema::OPSETS.contains(opset)),
        );
    }
    targets.extend(opsets.into_iter().map(Target::onnx));
    let mut all: Vec<Settings> = targets.iter().map(|own| own.settings(rules)).collect();
    // What is left are the settings of targets in rule files.
    let usual = all[0].clone();
    names.retain(|name| usual.iter().all(|(own, _)| own != name));
    for name in names {
        for value in OWN_SETTINGS {
            all.push([&usual[..], &[(name.clone(), value.into())]].concat());
        }
    }
    all
}

impl Context for Probe {
    fn facts(&self) -> &Facts {
        self.builder.facts()
    }

    fn info(&self, id: NodeId) -> &Info {
        self.builder.info(id)
    }

    fn require(&mut self, condition: Condition) -> Result<()> {
        let is_allowed = self.rewriting.is_none() || self.facts().proves(condition.clone());
        ensure!(is_allowed, Model, "`{condition}` is not proved");
        self.builder.require(condition)
    }
}

impl Host for Probe {
    fn rules(&self) -> &Rules {
        self.builder.rules()
    }

    fn find(&self, op: &Op, args: &[Value]) -> Option<NodeId> {
        self.builder.find(op, args)
    }

    fn push(&mut self, node: Node) -> Result<NodeId> {
        self.builder.push(node)
    }

    fn producers(&self, tensor: NodeId, wanted: &dyn Fn(&Op) -> bool) -> SmallVec<[Producer; 2]> {
        let forms = self
            .forms(tensor)
            .enumerate()
            .filter(|(_, node)| wanted(&node.op));
        let producer = |(index, node): (usize, &Node)| Producer {
            op: node.op.clone(),
            args: node.args[..].into(),
            index,
        };
        forms.map(producer).collect()
    }

    fn users(&self, tensor: NodeId) -> Vec<NodeId> {
        let graph = self.graph();
        let left_side = graph.ids().take(self.rewriting.unwrap_or(usize::MAX));
        let uses = |id: &NodeId| Args(&graph.node(*id).args).operands().contains(&tensor);
        left_side.filter(uses).collect()
    }

    fn setting(&self, name: &str) -> Option<Value> {
        self.builder.setting(name)
    }

    fn takes(&mut self, arm: Arm) {
        self.taken.push(arm);
    }

    fn fresh_name(&mut self) -> Option<Value> {
        match self.rewriting {
            Some(_) => None,
            None => self.builder.fresh_name(),
        }
    }
}
