//! A small graph that one rule is applied to, as the e-graph would apply it.

use std::slice::from_ref;

use smallvec::SmallVec;

use super::trial::numbers;
use crate::dim::{Condition, Facts};
use crate::error::{Error, Result, ensure, error, join};
use crate::graph::Builder;
use crate::lang::{Bindings, Example, Expr, Frame, Host, Matcher, Node, Op, Producer, Rule, Rules};
use crate::op::{Context, INPUT, Info, NodeId, RESULT, Type, Value};
use crate::optimize::Target;
use crate::random::Random;

/// What the constraints that an example assumes are blamed on.
pub const ASSUMED: &str = "the example";

/// The opsets at which ONNX's most used ops changed.
const OPSETS: [i64; 5] = [23, 18, 13, 11, 7];

pub struct Probe {
    pub builder: Builder,
    /// Whether constraints must be proved, as those of a rewrite must.
    strict: bool,
}

impl Probe {
    pub fn new(rules: &Rules) -> Self {
        Self {
            builder: Builder::with_rules(rules),
            strict: false,
        }
    }

    /// A probe with the tensors and assumptions of an example, and the bindings that name those tensors.
    pub fn for_example(
        rules: &Rules,
        example: &Example,
        random: &mut Random,
    ) -> Result<(Self, Bindings)> {
        let (mut probe, mut bindings) = (Self::new(rules), vec![None; example.variables]);
        for (binding, declared) in bindings.iter_mut().zip(&example.tensors) {
            let shape = Type::new(declared.dtype, declared.shape.clone()).static_shape();
            let tensor = match shape.filter(|_| declared.constant) {
                Some(shape) => {
                    probe
                        .builder
                        .constant(numbers(declared.dtype, &shape, &[], random)?)?
                }
                None => probe
                    .builder
                    .input(&declared.name, declared.dtype, &declared.shape)?,
            };
            *binding = Some(tensor.into());
        }
        probe.builder.blame(ASSUMED);
        for assumption in &example.assumptions {
            probe
                .conditions(assumption, &bindings)?
                .into_iter()
                .try_for_each(|one| probe.require(one))?;
        }
        probe.builder.blame("an op");
        Ok((probe, bindings))
    }

    pub fn evaluate(&mut self, expr: &Expr, bindings: &Bindings) -> Result<Value> {
        Ok(Frame::with(self, bindings.clone()).eval(expr)?)
    }

    pub fn conditions(&mut self, expr: &Expr, bindings: &Bindings) -> Result<Vec<Condition>> {
        Ok(Frame::with(self, bindings.clone()).conditions(expr)?)
    }

    /// All that `rule` turns `root` into, for any target. A result of another type is among them.
    pub fn rewrite(&mut self, rule: &Rule, root: NodeId) -> Vec<NodeId> {
        let outcomes = self.outcomes(rule, root).into_iter().flatten();
        outcomes
            .collect::<indexmap::IndexSet<_>>()
            .into_iter()
            .collect()
    }

    /// Why `rule` gives nothing for `root`.
    pub fn why_not(&mut self, rule: &Rule, root: NodeId) -> Error {
        match self.outcomes(rule, root).into_iter().find_map(Result::err) {
            Some(refusal) => error!(Rules, "the rule is refused: {refusal}"),
            None => error!(Rules, "the pattern does not match {}", self.show(root)),
        }
    }

    fn outcomes(&mut self, rule: &Rule, root: NodeId) -> Vec<Result<NodeId>> {
        let (mut outcomes, mut refusals) = (Vec::new(), Vec::new());
        self.strict = true;
        for target in targets(rule) {
            self.builder.settings = target.settings(self.rules());
            let mut matcher = Matcher::new(self, &rule.body);
            matcher.refusals = Some(&mut refusals);
            for found in matcher.search(from_ref(&rule.pattern), &[root.into()]) {
                let expected = self.info(root).ty.clone();
                let mut frame = Frame::with(self, found.bindings);
                frame.expected = vec![expected];
                outcomes.push(
                    frame
                        .run(&rule.body)
                        .map_err(|refusal| refusal.explain(&frame, &rule.body)),
                );
            }
        }
        self.strict = false;
        let outcomes = outcomes.into_iter().map(|outcome| super::tensor(outcome?));
        outcomes.chain(refusals.into_iter().map(Err)).collect()
    }

    /// A node, and the nodes that it means.
    fn forms(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let graph = self.builder.graph();
        std::iter::successors(Some(graph.node(id)), |node| Some(graph.node(node.meaning?)))
    }

    /// Whether two tensors are the same term, but for folded constants, operand order and composites.
    pub fn same(&self, a: NodeId, b: NodeId) -> bool {
        let alike = |a: &Node, b: &Node| {
            let swapped = || self.same_values(&a.args, &[b.args[1].clone(), b.args[0].clone()]);
            let call = |node: &Node| {
                node.op
                    .as_foreign()
                    .map(|op| (op.name.clone(), op.attributes.clone()))
            };
            (a.op == b.op || (call(a).is_some() && call(a) == call(b)))
                && (self.same_values(&a.args, &b.args) || (a.op.commutes() && swapped()))
        };
        a == b
            || (self.info(a).constant.is_some() && self.info(a).constant == self.info(b).constant)
            || self.forms(a).any(|a| self.forms(b).any(|b| alike(a, b)))
    }

    fn same_values(&self, a: &[Value], b: &[Value]) -> bool {
        let same = |pair: (&Value, &Value)| match pair {
            (Value::Tensor(a), Value::Tensor(b)) => self.same(*a, *b),
            (Value::List(a), Value::List(b)) => self.same_values(a, b),
            (a, b) => a == b,
        };
        a.len() == b.len() && a.iter().zip(b).all(same)
    }

    /// A tensor as a term, down to a depth that a message can hold.
    pub fn show(&self, id: NodeId) -> String {
        self.term(&id.into(), 6)
    }

    fn term(&self, value: &Value, depth: usize) -> String {
        let all =
            |values: &[Value]| join(values.iter().map(|value| self.term(value, depth - 1)), " ");
        match (
            value,
            value.as_tensor().map(|id| self.builder.graph().node(id)),
        ) {
            (Value::List(_) | Value::Tensor(_), _) if depth == 0 => "...".into(),
            (Value::List(items), _) => format!("(list {})", all(items)),
            (
                _,
                Some(Node {
                    info:
                        Info {
                            constant: Some(array),
                            ..
                        },
                    ..
                }),
            ) => format!("{array:?}"),
            (_, Some(node)) if node.op.is(INPUT) => node.args().text(0).into(),
            (_, Some(node)) if node.op.is(RESULT) => self.term(&node.args[0], depth),
            (_, Some(node)) => format!("({} {})", node.op.name(), all(&node.args)),
            _ => value.to_string(),
        }
    }
}

/// The targets that the rule could tell apart.
fn targets(rule: &Rule) -> Vec<Target> {
    let mut asks = rule.exports;
    for expr in rule
        .body
        .clauses
        .iter()
        .map(|clause| &clause.expr)
        .chain([&rule.body.result])
    {
        expr.walk(&mut |expr| {
            asks |= matches!(expr, Expr::Function(function, _) if function.name == "setting")
        });
    }
    let cpu = [
        Target::cpu(),
        Target::cpu().no_scalars(),
        Target::cpu().only(None::<String>),
    ];
    let all = cpu
        .into_iter()
        .filter(|_| !rule.exports)
        .chain(OPSETS.map(Target::onnx));
    all.take(if asks { usize::MAX } else { 1 }).collect()
}

impl Context for Probe {
    fn facts(&self) -> &Facts {
        self.builder.facts()
    }

    fn info(&self, id: NodeId) -> &Info {
        self.builder.info(id)
    }

    fn require(&mut self, condition: Condition) -> Result<()> {
        ensure!(
            !self.strict || self.facts().proves(condition.clone()),
            Model,
            "`{condition}` is not proved"
        );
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
        forms
            .map(|(index, node)| Producer {
                op: node.op.clone(),
                args: node.args[..].into(),
                index,
            })
            .collect()
    }

    fn setting(&self, name: &str) -> Option<Value> {
        self.builder.setting(name)
    }

    fn fresh_name(&mut self) -> Option<Value> {
        if self.strict {
            None
        } else {
            self.builder.fresh_name()
        }
    }
}
