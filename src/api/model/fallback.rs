//! Runs a model on inputs that give one name different sizes.
//!
//! ONNX's runtimes do not hold a model to the names of its sizes, and exporters rely on that: a merged
//! decoder's first step has an empty cache, whose length is named like that of the encoder's output.
//! Names as equalities are worth too much to give up, so such inputs get a model of their own.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Compiler, Model};
use crate::graph::{Graph, Reread, Shapes, Signature};
use crate::tensor::Tensor;

/// How many ways of telling sizes apart keep their models. Each has its own packed weights.
const MAX_KEPT: usize = 4;

pub struct Fallback {
    reread: Arc<Reread>,
    compiler: Compiler,
    /// The latest comes last.
    models: Mutex<Vec<(Shapes, Arc<Model>)>>,
}

impl Fallback {
    pub fn of(graph: &Graph, compiler: &Compiler) -> Option<Self> {
        Some(Self {
            reread: graph.reread.clone()?,
            compiler: compiler.clone(),
            models: Mutex::default(),
        })
    }

    /// The model for `inputs`, if they break a name of `signature` and nothing that the ops need.
    pub fn model_for(&self, signature: &Signature, inputs: &[Tensor]) -> Option<Arc<Model>> {
        let shapes = signature.shapes_apart(inputs)?;
        // The lock is held while compiling, so that callers who come at once share the result.
        let mut models = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, model)) = models.iter().find(|(own, _)| *own == shapes) {
            return Some(model.clone());
        }
        let graph = read_for(&*self.reread, &shapes, inputs)?;
        let model = Arc::new(self.compiler.compile(&graph).ok()?);
        if models.len() == MAX_KEPT {
            models.remove(0);
        }
        models.push((shapes, model.clone()));
        Some(model)
    }
}

impl Graph {
    /// As [`Fallback::model_for`], for the plain evaluation.
    pub(super) fn fallback_for(&self, inputs: &[Tensor]) -> Option<Graph> {
        let shapes = self.signature().shapes_apart(inputs)?;
        read_for(self.reread.as_deref()?, &shapes, inputs)
    }
}

fn read_for(reread: &Reread, shapes: &Shapes, inputs: &[Tensor]) -> Option<Graph> {
    let graph = reread(shapes).ok()?;
    graph.signature().bind(inputs).ok()?;
    Some(graph)
}
