//! Runs the foreign calls that had no meaning when their model was read.
//!
//! Random ops and the ops on sequences run here. Any other call gets its meaning once its operands
//! are there: it is compiled as a graph of its own, which is kept for the next call like it.

mod operands;
pub(super) mod random;
mod sequences;
mod support;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

pub use support::unsupported;

use crate::cancel;
use crate::error::{ErrorKind, Result, error};
use crate::graph::{Agreement, Builder, Graph, Resolver};
use crate::lang::{Foreign, Rules};
use crate::tensor::Tensor;
use operands::{Detail, Operand};

/// Gives the outputs of a graph from one tensor for each input.
pub type Compiled = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// Makes a graph ready to run, given the resolver for its own opaque calls.
pub type Compile = dyn Fn(&Graph, Arc<Resolver>) -> Result<Compiled> + Send + Sync;

/// How many compiled calls a resolver keeps. Operands that must be constants may never come twice.
const MAX_KEPT: usize = 1024;

/// The resolver for the opaque calls of `graph`, which evaluates each one plainly.
pub fn resolver(graph: &Graph) -> Arc<Resolver> {
    let plainly = |graph: &Graph, resolver: Arc<Resolver>| -> Result<Compiled> {
        let graph = graph.clone();
        Ok(Box::new(move |inputs| {
            graph.evaluate_plainly(inputs, &*resolver)
        }))
    };
    resolver_with(graph, Arc::new(plainly))
}

/// The resolver for the opaque calls of `graph`, which hands the meaning of each to `compile`.
pub fn resolver_with(graph: &Graph, compile: Arc<Compile>) -> Arc<Resolver> {
    Runner::resolver(Arc::new(Shared {
        rules: graph.rules.clone(),
        compile,
        streams: random::Streams::default(),
        sequences: sequences::Sequences::default(),
    }))
}

/// Whether neither `rules` nor this module say what an op computes.
pub fn is_unknown(rules: &Rules, op: &str) -> bool {
    let native = [&random::OPS[..], &sequences::MAKERS, &sequences::READERS];
    op != "onnx.Constant" && !native.iter().any(|ops| ops.contains(&op)) && !rules.defines(op)
}

struct Shared {
    rules: Rules,
    compile: Arc<Compile>,
    streams: random::Streams,
    sequences: sequences::Sequences,
}

/// A call and its operands, with what they compile to, or why the op's forms refuse them.
type Kept = FxHashMap<(Arc<Foreign>, Vec<Operand>), Result<Arc<Compiled>>>;

struct Runner {
    shared: Arc<Shared>,
    kept: Mutex<Kept>,
}

impl Runner {
    fn resolver(shared: Arc<Shared>) -> Arc<Resolver> {
        let runner = Self {
            shared,
            kept: Mutex::default(),
        };
        Arc::new(move |foreign, operands| runner.run(foreign, operands))
    }

    fn run(&self, foreign: &Arc<Foreign>, tensors: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        let name = &&*foreign.name;
        if random::OPS.contains(name) {
            return Ok(vec![self.shared.streams.draw(foreign, tensors)?]);
        }
        if sequences::MAKERS.contains(name) || sequences::READERS.contains(name) {
            return Ok(vec![self.shared.sequences.run(foreign, tensors)?]);
        }
        let mut refusal = None;
        for detail in Detail::all(tensors.len()) {
            let (operands, inputs) = operands::describe(name, tensors, detail)?;
            let outputs = self
                .compiled(foreign, operands)
                .and_then(|compiled| compiled(&inputs));
            match outputs {
                // Only at the real sizes is an error sure, and told in their terms.
                Err(error) if !detail.is_exact() || error.kind() == ErrorKind::Unsupported => {
                    refusal = Some(error);
                }
                done => return done,
            }
        }
        Err(refusal.expect("there is a detail to try"))
    }

    fn compiled(&self, foreign: &Arc<Foreign>, operands: Vec<Operand>) -> Result<Arc<Compiled>> {
        let mut key = (foreign.clone(), operands);
        if let Some(compiled) = lock(&self.kept).get(&key) {
            return compiled.clone();
        }
        for operand in &mut key.1 {
            if let Operand::Constant(tensor) = operand {
                *tensor = tensor.copied()?;
            }
        }
        let compiled = meaning(&self.shared.rules, foreign, &key.1).and_then(|graph| {
            let resolver = Self::resolver(self.shared.clone());
            (self.shared.compile)(&graph, resolver).map(Arc::new)
        });
        // The error of a cancelled compilation says nothing about the call.
        cancel::check()?;
        let mut kept = lock(&self.kept);
        if kept.len() >= MAX_KEPT {
            kept.clear();
        }
        kept.insert(key, compiled.clone());
        compiled
    }
}

/// The meaning of one call, as a graph.
fn meaning(rules: &Rules, foreign: &Foreign, operands: &[Operand]) -> Result<Graph> {
    let mut builder = Builder::with_rules(rules);
    let mut inputs = Vec::new();
    for (at, operand) in operands.iter().enumerate() {
        inputs.push(operands::add(&mut builder, at, operand)?);
    }
    let Foreign { name, version, .. } = foreign;
    let outputs = builder.define(foreign, &inputs, Agreement::None)?;
    let outputs = outputs.ok_or_else(|| {
        error!(
            Unsupported,
            "`{name}` is not supported at version {version}"
        )
    })?;
    for (at, &output) in outputs[..foreign.outputs].iter().enumerate() {
        builder.output(&format!("result {at}"), output)?;
    }
    builder.finish()
}

/// Our locks guard only tables that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
