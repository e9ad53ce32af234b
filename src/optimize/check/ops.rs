//! Tests the examples of an `op` form.

use super::judge::Claim;
use super::probe::Probe;
use super::trial::{EXAMPLE_RUNS, Trial};
use crate::error::{Result, bail, ensure, error};
use crate::lang::{self, Bindings, Entry, Example, Expr, Foreign, Form, Rules};
use crate::op::{NodeId, Value};

/// An op's example must run, with the type that was inferred, and agree with its goal.
pub fn example(rules: &Rules, entry: &Entry, example: &Example, trial: &mut Trial) -> Result<()> {
    let (mut probe, bindings) = Probe::for_example(rules, example, &mut trial.random)?;
    if let Form::Definition(definition) = &entry.form {
        // A later form of the same op must not answer for this one.
        let opset = definition.since.max(*crate::onnx::schema::OPSETS.start());
        probe.builder.settings = vec![
            ("domain".into(), "onnx".into()),
            ("opset".into(), opset.into()),
        ];
    }
    let start = match results(&mut probe, &example.start, &bindings) {
        Ok(_) if !example.fires => bail!(Rules, "the op takes these arguments"),
        Err(_) if !example.fires => return Ok(()),
        start => start?,
    };
    let goal = match &example.goal {
        Some(goal) => probe.tensors(goal, &bindings)?,
        None => start.clone(),
    };
    ensure!(
        start.len() == goal.len(),
        Rules,
        "the op gives {} tensors, not {}",
        start.len(),
        goal.len()
    );
    let pairs: Vec<_> = start.into_iter().zip(goal).map(<[_; 2]>::from).collect();
    let outcome = trial.compare(&probe, &pairs, Claim::Rounds(0.0), EXAMPLE_RUNS);
    outcome.map_err(|error| error.at("no run succeeds"))
}

/// The tensors that `call` gives. Some inputs of Paddle's ops are lists, which no node of a graph
/// can take, so such a call stands for its first result's meaning, as it does when a model is read.
fn results(probe: &mut Probe, call: &Expr, bindings: &Bindings) -> Result<Vec<NodeId>> {
    let Expr::Foreign {
        name,
        inputs,
        attributes,
        ..
    } = call
    else {
        return probe.tensors(call, bindings);
    };
    if !inputs.iter().any(|input| matches!(input, Expr::List(_))) {
        return probe.tensors(call, bindings);
    }
    let mut foreign = Foreign {
        name: name.clone(),
        outputs: 1,
        ..Foreign::default()
    };
    for (key, value) in attributes {
        foreign
            .attributes
            .push((key.clone(), probe.evaluate(value, bindings)?));
    }
    let inputs = inputs.iter().map(|input| probe.evaluate(input, bindings));
    let inputs = inputs.collect::<Result<Vec<Value>>>()?;
    match lang::define(probe, &foreign, &inputs)? {
        Some(meanings) => Ok(vec![meanings[0]]),
        None => Err(error!(Rules, "no form defines `{name}`")),
    }
}
