//! Adds `if`, `loop` and `scan` to a graph. The caller fills each body, once its inputs have types.

use std::sync::Arc;

use bytes::Bytes;

use super::{Along, Control, Flow, Named, Parameter, Stack};
use crate::dim::{Dim, Relation};
use crate::error::{Result, ensure};
use crate::graph::partial::PartialType;
use crate::graph::{Builder, Graph};
use crate::lang::{self, Op};
use crate::op::{Context, Kind, NodeId, Type, Value};
use crate::tensor::{DType, Tensor};

/// A loop's body is built anew until the types of its carried values hold on every trip, and so are
/// the loops in it. To bound that work, loops at these depths start with no sizes, and with no types.
const DEPTH_WITHOUT_SIZES: usize = 3;
const DEPTH_WITHOUT_TYPES: usize = 6;

/// Adds the ops of a body, given its number and its arguments: the parameters and then the captures.
/// Returns its outputs. It may be called more than once.
pub type Fill<'a> = dyn FnMut(&mut Builder, usize, &[NodeId]) -> Result<Vec<NodeId>> + 'a;

/// All of a `loop` or a `scan` but its body.
pub struct Iteration<'a> {
    pub flow: Flow,
    /// The operands that come before the captures, each with the name of its input in the body.
    pub operands: Vec<(&'a str, Option<NodeId>)>,
    /// The ranks that the body of a `loop` wants its trip and its condition to have.
    pub counter_ranks: [usize; 2],
    /// A stack that has no `empty` gets one from the type that the body gives it.
    pub stacked: Vec<Stack>,
}

impl Builder {
    /// The results of an `if`. If the condition is known, that branch is added to this graph.
    pub(crate) fn add_if(
        &mut self,
        condition: NodeId,
        captures: &[Named],
        fill: &mut Fill,
    ) -> Result<Vec<NodeId>> {
        if let Some(truth) = self.known_truth(condition) {
            let arguments: Vec<NodeId> = captures.iter().map(|capture| capture.1).collect();
            return fill(self, usize::from(!truth), &arguments);
        }
        let (control, args) = self.build_if(condition, captures, fill)?;
        self.add_control(control, args)
    }

    /// An `if` and its arguments, which are not yet part of the graph.
    pub(crate) fn build_if(
        &self,
        condition: NodeId,
        captures: &[Named],
        fill: &mut Fill,
    ) -> Result<(Control, Vec<Value>)> {
        let holds = self.size_relation(condition);
        let fails = holds.as_ref().map(Relation::negated);
        let mut control = Control::new(Flow::If);
        let mut operands = Vec::new();
        for (side, given) in [holds, fails].iter().enumerate() {
            let built = self.build_body(side, &[], captures, given.as_ref(), fill);
            let place = control.body_name(side);
            let (body, captured) = built.map_err(|error| error.at(format_args!("in `{place}`")))?;
            control.bodies.push(body);
            operands = captured;
        }
        let args = [condition].into_iter().chain(operands);
        Ok((control, args.map(Value::from).collect()))
    }

    /// A `loop` or a `scan` and its arguments, which are not yet part of the graph.
    pub(crate) fn build_iteration(
        &self,
        iteration: Iteration,
        captures: &[Named],
        fill: &mut Fill,
    ) -> Result<(Control, Vec<Value>)> {
        let not_carried = match &iteration.flow {
            Flow::Scan(scanned) => scanned.len(),
            _ => 2,
        };
        let mut control = Control {
            flow: iteration.flow.clone(),
            bodies: Vec::new(),
            carried: iteration.operands.len() - not_carried,
            stacked: iteration.stacked.clone(),
            counter_ranks: iteration.counter_ranks,
        };
        let mut parameters = self.first_parameters(&control, &iteration);
        let carried = control.first_carried()..control.first_carried() + control.carried;
        let outputs = control.first_result() + control.results();

        // The first try takes the types of the first trip. The second forgets the sizes that changed,
        // the third all sizes, and the last the types themselves.
        let first_try = match self.depth() {
            DEPTH_WITHOUT_TYPES.. => 3,
            DEPTH_WITHOUT_SIZES.. => 2,
            _ => 0,
        };
        for attempt in first_try.. {
            for (_, ty) in &mut parameters[carried.clone()] {
                match (attempt, ty) {
                    (2, Some(ty)) => ty.shape.fill(None),
                    (3, ty) => *ty = None,
                    _ => {}
                }
            }
            let (body, captured) = self
                .build_body(0, &parameters, captures, None, fill)
                .map_err(|error| error.at("in `body`"))?;
            ensure!(
                body.outputs.len() == outputs,
                Model,
                "its body has {} outputs, but needs {outputs}",
                body.outputs.len()
            );
            let mut is_stable = true;
            for (input, output) in carried.clone().zip(control.first_result()..) {
                let start = &mut parameters[input].1;
                let kept = start
                    .as_ref()
                    .and_then(|start| body.kept_type(start, input, output));
                is_stable &= kept == *start;
                *start = kept;
            }
            if is_stable {
                let slices = &body.outputs[outputs - control.stacked.len()..];
                for (stack, (_, slice)) in control.stacked.iter_mut().zip(slices) {
                    stack.complete(body.ty(*slice));
                }
                control.bodies.push(body);
                let own = iteration.operands.iter().map(|operand| operand.1.into());
                let args = own.chain(captured.into_iter().map(Value::from));
                return Ok((control, args.collect()));
            }
        }
        unreachable!("a value with no type keeps it")
    }

    /// The inputs of the body on the first trip.
    fn first_parameters<'a>(
        &self,
        control: &Control,
        iteration: &Iteration<'a>,
    ) -> Vec<Parameter<'a>> {
        let typed = |&(name, operand): &(&'a str, Option<NodeId>)| {
            let ty = operand.and_then(|id| self.type_of(id));
            (name, ty.map(PartialType::from))
        };
        let mut parameters: Vec<Parameter> = iteration.operands.iter().map(typed).collect();
        if let Flow::Scan(scanned) = &control.flow {
            for ((_, ty), along) in parameters[control.carried..].iter_mut().zip(scanned) {
                *ty = ty.take().and_then(|whole| whole.without(along.axis));
            }
        } else {
            for (at, dtype) in [DType::I64, DType::Bool].into_iter().enumerate() {
                let shape = vec![Some(Dim::from(1)); iteration.counter_ranks[at]];
                parameters[at].1 = Some(PartialType { dtype, shape });
            }
        }
        parameters
    }

    /// A body, and the tensors of this graph that it captures.
    fn build_body(
        &self,
        number: usize,
        parameters: &[Parameter],
        captures: &[Named],
        given: Option<&Relation>,
        fill: &mut Fill,
    ) -> Result<(Graph, Vec<NodeId>)> {
        let mut opened = self.open(parameters, captures, given)?;
        let outputs = fill(&mut opened.builder, number, &opened.arguments)?;
        Ok((opened.builder.close(&outputs)?, opened.operands))
    }

    /// Adds an op with bodies, and returns its results.
    pub(crate) fn add_control(
        &mut self,
        control: Control,
        args: Vec<Value>,
    ) -> Result<Vec<NodeId>> {
        let call = self.add_control_call(control, args)?;
        let types = self.control_types(call);
        let results = types.into_iter().enumerate();
        results
            .map(|(index, ty)| self.partial_result(call, index, ty))
            .collect()
    }

    /// Adds an op with bodies, but none of its results.
    pub(crate) fn add_control_call(
        &mut self,
        control: Control,
        args: Vec<Value>,
    ) -> Result<NodeId> {
        control.check(&args)?;
        let failure = match &control.bodies[..] {
            [then, otherwise] if otherwise.failure.is_some() => then.failure.clone(),
            _ => None,
        };
        let call = lang::apply(self, &Op::Control(Arc::new(control)), args)?;
        if let Some(error) = failure {
            self.note_failure(call, error);
        }
        Ok(call)
    }

    /// What is known of each result of the op with bodies at `call`.
    pub(crate) fn control_types(&self, call: NodeId) -> Vec<Option<PartialType>> {
        let node = self.graph().node(call);
        let control = node.op.as_control().expect("the node has bodies");
        control.result_types(self, &node.args)
    }

    /// The value of a condition, if it is the same in every run.
    pub(crate) fn known_truth(&self, condition: NodeId) -> Option<bool> {
        let relation = self.size_relation(condition)?;
        self.facts().verdict(relation).known()
    }

    /// The comparison of sizes that holds exactly where the one element of `condition` is true.
    pub(crate) fn size_relation(&self, condition: NodeId) -> Option<Relation> {
        let size = |id: NodeId| match self.info(id).contents.as_deref()? {
            [size] => Some(self.facts().simplify(size)),
            _ => None,
        };
        let mut id = condition;
        let mut is_negated = false;
        let relation = loop {
            let ty = self.type_of(id)?;
            if ty.dtype != DType::Bool || !ty.count().is(1) {
                return None;
            }
            if let Some(truth) = size(id) {
                break truth.equals(&0.into()).negated();
            }
            let node = self.graph().node(self.graph().resolve(id, &|_| false));
            let operands = node.args().operands();
            let operand = |at: usize| size(operands[at]);
            match node.op.builtin_name()? {
                "equal" => break operand(0)?.equals(&operand(1)?),
                "less-equal" => break operand(0)?.at_most(&operand(1)?),
                "less" => break operand(1)?.at_most(&operand(0)?).negated(),
                "cast" if operand(0).is_some() => break operand(0)?.equals(&0.into()).negated(),
                "cast" => {}
                "bit-not" => is_negated = !is_negated,
                _ if node.op.kind() == Some(Kind::View) => {}
                _ => return None,
            }
            id = operands[0];
        };
        Some(if is_negated {
            relation.negated()
        } else {
            relation
        })
    }
}

impl Stack {
    pub fn new(along: Along) -> Self {
        Self { along, empty: None }
    }

    /// Takes the result for no trips from the type of a slice, unless there is one. As in ONNX's
    /// runtimes, a size that is not fixed is then 0.
    pub fn complete(&mut self, slice: Option<&Type>) {
        let Some(slice) = slice else { return };
        if self.empty.is_some() || self.along.axis > slice.rank() {
            return;
        }
        let sizes = slice.shape.iter().map(|dim| dim.as_size().unwrap_or(0));
        let mut shape: Vec<usize> = sizes.collect();
        shape.insert(self.along.axis, 0);
        self.empty = Tensor::from_shared(slice.dtype, &shape, Bytes::new()).ok();
    }
}
