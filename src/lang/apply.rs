//! Applies an op: checks its arguments, types it, expands a composite, and adds the node.

use std::sync::Arc;

use smallvec::SmallVec;

use super::eval::{Frame, Stuck};
use super::matcher::Producer;
use super::ops::{Composite, Foreign, Op};
use super::rules::Rules;
use super::tree::{Arm, Presence};
use crate::error::{Error, ErrorKind, Result, bail, ensure, error, join};
use crate::op::{
    Args, CONSTANT, Context, INPUT, Info, NodeId, PRIMITIVES, RESULT, SIZES, Sort, Type, Value,
};
use crate::tensor::{DType, Tensor};

/// What rules get from `setting`, by name.
pub type Settings = Vec<(Arc<str>, Value)>;

/// The value of a setting. A later entry overrides an earlier one.
pub fn setting(settings: &Settings, name: &str) -> Option<Value> {
    let (_, value) = settings.iter().rfind(|(own, _)| **own == *name)?;
    Some(value.clone())
}

/// An op applied to arguments, with what is known of the result.
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub args: Vec<Value>,
    pub info: Info,
    /// The same tensor in plainer ops: the body of a composite, or the import of a foreign result.
    pub meaning: Option<NodeId>,
}

impl Node {
    pub fn args(&self) -> Args<'_> {
        Args(&self.args)
    }
}

/// Where nodes are added: a graph's builder, or the staging area of a rewrite.
pub trait Host: Context {
    fn rules(&self) -> &Rules;

    /// The node that already applies `op` to `args`.
    fn find(&self, op: &Op, args: &[Value]) -> Option<NodeId>;

    fn push(&mut self, node: Node) -> Result<NodeId>;

    /// The ways to compute `tensor` with a `wanted` op. Only a host of rewrites need know any.
    fn producers(&self, _tensor: NodeId, _wanted: &dyn Fn(&Op) -> bool) -> SmallVec<[Producer; 2]> {
        SmallVec::new()
    }

    /// The tensors that some op computes from `tensor`. Only a host of rewrites need know any.
    fn users(&self, _tensor: NodeId) -> Vec<NodeId> {
        Vec::new()
    }

    /// Whether the model computes from `tensor` the argument at `position` of an op called `op`.
    /// Only a host of rewrites need know.
    fn feeds(&self, _tensor: NodeId, _op: &str, _position: usize) -> bool {
        false
    }

    /// A setting of the target, or of the model being read, that rules may ask for by name.
    fn setting(&self, _name: &str) -> Option<Value> {
        None
    }

    /// Hears of each arm that a match or an evaluation takes. Only the checker listens.
    fn takes(&mut self, _arm: Arm) {}

    /// A name that no size or random draw has yet. A rewrite gets none: it keeps those of the model.
    fn fresh_name(&mut self) -> Option<Value> {
        None
    }
}

/// A number among the operands becomes a 0-D tensor with the dtype of the others.
pub fn apply(host: &mut dyn Host, op: &Op, mut args: Vec<Value>) -> Result<NodeId> {
    for arg in &mut args {
        *arg = arg.map(&|id| id, &|dim| host.facts().simplify(dim));
    }
    if !op.is_call() {
        check_arguments(host, op, &mut args)?;
    }
    if let Some(id) = host.find(op, &args) {
        return Ok(id);
    }
    let (info, meaning) = match op {
        Op::Primitive(primitive) => (primitive.info(host, &args)?, None),
        Op::Composite(composite) => expand(host, composite, &args)?,
        Op::Foreign(_) | Op::Control(_) => (Info::default(), None),
    };
    host.push(Node {
        op: op.clone(),
        args,
        info,
        meaning,
    })
}

/// The operands, of which the first lends its dtype to a number. A `where`'s condition is not one.
pub fn peers(op: &Op, args: &[Value]) -> smallvec::SmallVec<[NodeId; 4]> {
    Args(&args[usize::from(op.is("where"))..]).operands()
}

fn check_arguments(host: &mut dyn Host, op: &Op, args: &mut [Value]) -> Result<()> {
    let params = op.params();
    if params.len() != args.len() {
        let names = join(params.iter().map(|param| param.0), ", ");
        bail!(
            Model,
            "`{}` takes {} arguments ({names}), not {}",
            op.name(),
            params.len(),
            args.len()
        );
    }
    let dtype = peers(op, args)
        .first()
        .and_then(|&peer| host.info(peer).ty.as_ref())
        .map(|ty| ty.dtype);
    for (arg, (name, sort)) in args.iter_mut().zip(params) {
        match (sort, &*arg, dtype) {
            (Sort::Tensor, Value::Float(_) | Value::Dim(_) | Value::Bool(_), Some(dtype)) => {
                *arg = scalar(host, dtype, arg)?.into();
            }
            (Sort::Tensor, Value::Array(array), _) => *arg = constant(host, array.clone())?.into(),
            (Sort::Float, Value::Dim(_), _) if arg.as_int().is_some() => {
                *arg = arg.as_float().into()
            }
            _ => ensure!(
                sort.admits(arg),
                Model,
                "`{name}` of `{}` is {sort}, not {arg}",
                op.name()
            ),
        }
    }
    Ok(())
}

/// What is known of a composite's result, and its meaning unless it is opaque.
fn expand(
    host: &mut dyn Host,
    composite: &Composite,
    args: &[Value],
) -> Result<(Info, Option<NodeId>)> {
    let name = &composite.name;
    let mut frame = Frame::new(host, &composite.body, args.iter().cloned());
    let value = frame.run(&composite.body).map_err(|refusal| {
        let error = refusal.explain(&frame, &composite.body);
        error.at(format_args!("`{name}`"))
    })?;
    match value {
        Value::Tensor(meaning) => Ok((host.info(meaning).clone(), Some(meaning))),
        // Its type is checked as that of an input is.
        Value::List(ty) if composite.opaque => {
            let declaration = [Value::from(&**name), ty[0].clone(), ty[1].clone()];
            let info = PRIMITIVES[INPUT].info(host, &declaration);
            Ok((
                info.map_err(|error| error.at(format_args!("`{name}`")))?,
                None,
            ))
        }
        other => bail!(Rules, "the body of `{name}` gives {other}, not a tensor"),
    }
}

pub fn constant(host: &mut dyn Host, array: impl Into<Arc<Tensor>>) -> Result<NodeId> {
    apply(
        host,
        &Op::primitive(CONSTANT),
        vec![Value::Array(array.into())],
    )
}

/// A 0-D tensor that holds a number, a truth value or the value of a dim.
pub fn scalar(host: &mut dyn Host, dtype: DType, number: &Value) -> Result<NodeId> {
    match number {
        Value::Dim(dim) if dim.as_int().is_none() => {
            let args = vec![dtype.into(), Value::list::<Value>([]), [dim].into()];
            apply(host, &Op::primitive(SIZES), args)
        }
        _ => constant(host, array(dtype, &[], std::slice::from_ref(number))?),
    }
}

/// An array of numbers. A complex one is a real number, or a list of its two parts.
pub fn array(dtype: DType, shape: &[usize], numbers: &[Value]) -> Result<Tensor> {
    let integer = |number: &Value| match number {
        Value::Bool(truth) => Some(i128::from(*truth)),
        Value::Float(float) if float.get().fract() == 0.0 => Some(float.get() as i128),
        other => other.as_int().map(i128::from),
    };
    let complex = |number: &Value| match number.as_list() {
        Some([re, im]) if dtype.is_complex() => {
            Some(num_complex::Complex64::new(re.as_float()?, im.as_float()?))
        }
        _ => number
            .as_float()
            .or(integer(number).map(|truth| truth as f64))
            .map(Into::into),
    };
    let unfit = |number: &Value| error!(Model, "{number} is not a value of {dtype}");
    if dtype.range().is_some() {
        let values: Result<Vec<_>> = numbers
            .iter()
            .map(|n| integer(n).ok_or_else(|| unfit(n)))
            .collect();
        return Tensor::narrow(dtype, shape, &values?);
    }
    let values: Result<Vec<_>> = numbers
        .iter()
        .map(|n| complex(n).ok_or_else(|| unfit(n)))
        .collect();
    Tensor::narrow(dtype, shape, &values?)
}

/// Output `index` of the foreign `call`, which is known to equal `meaning`.
pub fn result_meaning(
    host: &mut dyn Host,
    call: NodeId,
    index: usize,
    meaning: NodeId,
) -> Result<NodeId> {
    let op = Op::primitive(RESULT);
    let info = host.info(meaning).clone();
    let ty = info.ty.clone();
    let args = vec![
        call.into(),
        index.into(),
        ty.as_ref().map(|ty| ty.dtype).into(),
        ty.map(|ty| ty.shape).into(),
    ];
    match host.find(&op, &args) {
        Some(id) => Ok(id),
        None => host.push(Node {
            op,
            args,
            info,
            meaning: Some(meaning),
        }),
    }
}

/// The results of a new foreign call. Each has its meaning if the op has one, and else the type that
/// `expected` has in its place, if any.
///
/// A rule that states a type answers for it, so a definition that cannot prove its own constraints
/// does not stand in the way.
pub fn call_foreign(
    host: &mut dyn Host,
    foreign: Foreign,
    inputs: Vec<Value>,
    expected: &[Option<Type>],
) -> Result<Vec<NodeId>> {
    let states_type = expected.iter().any(Option::is_some);
    let meanings = match define(host, &foreign, &inputs) {
        Err(error) if error.kind() == ErrorKind::Unsupported || states_type => None,
        meanings => meanings?,
    };
    let outputs = foreign.outputs;
    let call = apply(host, &Op::Foreign(foreign.into()), inputs)?;
    let mut results = Vec::with_capacity(outputs);
    for index in 0..outputs {
        if let Some(meanings) = &meanings {
            results.push(result_meaning(host, call, index, meanings[index])?);
            continue;
        }
        let ty = expected.get(index).cloned().flatten();
        let (dtype, shape) = ty.map(|ty| (ty.dtype, ty.shape)).unzip();
        let args = vec![call.into(), index.into(), dtype.into(), shape.into()];
        results.push(apply(host, &Op::primitive(RESULT), args)?);
    }
    Ok(results)
}

/// The outputs of a foreign op by the `op` forms that define it, or `None` if there are no forms.
///
/// Of the forms with the latest `since` that the op's version has reached, the first whose guards
/// pass is used. If none does, the error is `Unsupported`; nodes may have been added all the same.
pub fn define(
    host: &mut dyn Host,
    foreign: &Foreign,
    inputs: &[Value],
) -> Result<Option<Vec<NodeId>>> {
    let rules = host.rules().clone();
    let mut refusals = Vec::new();
    'forms: for definition in rules.definitions(foreign) {
        let mut given = inputs.iter().cloned();
        let mut bound = Vec::new();
        for presence in &definition.inputs {
            bound.push(if *presence == Presence::Rest {
                Value::list(&mut given)
            } else {
                given.next().unwrap_or_default()
            });
            if *presence == Presence::Required && bound.last() == Some(&Value::None) {
                refusals.push(error!(Unsupported, "input {} is missing", bound.len()));
                continue 'forms;
            }
        }
        let known = |name: &Arc<str>| definition.attributes.iter().any(|(own, _)| own == name);
        if let Some((name, _)) = foreign.attributes.iter().find(|(name, _)| !known(name)) {
            refusals.push(error!(
                Unsupported,
                "the attribute `{name}` is not supported"
            ));
            continue;
        }
        if given.any(|extra| extra != Value::None) {
            refusals.push(error!(
                Unsupported,
                "only {} inputs are supported",
                bound.len()
            ));
            continue;
        }
        for (name, default) in &definition.attributes {
            let value = foreign.attribute(name).or(default.as_ref());
            bound.push(
                value
                    .cloned()
                    .ok_or_else(|| error!(Model, "the attribute `{name}` is missing"))?,
            );
        }
        let mut frame = Frame::new(host, &definition.body, bound);
        match frame.run(&definition.body) {
            Ok(value) => {
                let outputs = Args(std::slice::from_ref(&value)).operands().to_vec();
                ensure!(
                    outputs.len() >= foreign.outputs,
                    Unsupported,
                    "only {} outputs are supported",
                    outputs.len()
                );
                return Ok(Some(outputs));
            }
            Err(refusal) if matches!(refusal.cause, Stuck::Failed(_)) => {
                return Err(refusal.explain(&frame, &definition.body));
            }
            Err(refusal) if matches!(refusal.cause, Stuck::Refuted) => {
                refusals.push(not_covered(&frame, foreign, inputs));
            }
            Err(refusal) => refusals.push(error!(
                Unsupported,
                "{}",
                refusal.explain(&frame, &definition.body)
            )),
        }
    }
    refusals.pop().map_or(Ok(None), Err)
}

/// The error for a call that a form's guard turns away. The guard would tell a model's user little.
fn not_covered(frame: &Frame, foreign: &Foreign, inputs: &[Value]) -> Error {
    let operands = join(inputs.iter().map(|input| frame.describe(input)), ", ");
    let mut message = format!("it is not supported on the operands ({operands})");
    if !foreign.attributes.is_empty() {
        let attributes = foreign.attributes.iter();
        let attributes = attributes.map(|(name, value)| format!("{name} = {value}"));
        message += &format!(" with {}", join(attributes, ", "));
    }
    error!(Unsupported, "{message}")
}
