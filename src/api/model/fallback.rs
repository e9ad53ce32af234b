//! Runs an ONNX model on inputs that its runtimes take, but that break what it was compiled for.
//!
//! Those runtimes do not hold a model to the names of its sizes, and exporters rely on that: a merged
//! decoder's first step has an empty cache, whose length is named like that of the encoder's output.
//! And at some sizes an op means something else, as a `Reshape` does if a size that it computes is 0.
//! Names as equalities, and ops with one meaning, are worth too much to give up, so such inputs get a
//! model of their own.

use std::sync::{Arc, Mutex, PoisonError};

use super::{Compiler, Model};
use crate::graph::{Graph, Reread, Shapes, Signature};
use crate::tensor::Tensor;

/// How many such models are kept. Each has its own packed weights.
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

    /// The model for `inputs`, if `signature` refuses them and the ops do not.
    pub fn model_for(&self, signature: &Signature, inputs: &[Tensor]) -> Option<Arc<Model>> {
        let mut choices = other_shapes(signature, inputs).into_iter();
        choices.find_map(|shapes| self.model_with(shapes, inputs))
    }

    fn model_with(&self, shapes: Shapes, inputs: &[Tensor]) -> Option<Arc<Model>> {
        // The lock is held while compiling, so that callers who come at once share the result.
        let mut models = self.models.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, model)) = models.iter().find(|(own, _)| *own == shapes) {
            model.plan.signature().bind(inputs).ok()?;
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
        let reread = self.reread.as_deref()?;
        let mut choices = other_shapes(&self.signature(), inputs).into_iter();
        choices.find_map(|shapes| read_for(reread, &shapes, inputs))
    }
}

/// The shapes to read the model with, the most general first. There are none if `inputs` fit it.
fn other_shapes(signature: &Signature, inputs: &[Tensor]) -> Vec<Shapes> {
    if signature.bind(inputs).is_ok() {
        return Vec::new();
    }
    let mut fixed = Shapes::new();
    for (input, tensor) in signature.inputs.iter().zip(inputs) {
        let Some(declared) = input.shape() else {
            continue;
        };
        let mut shape = declared.to_vec();
        for (dim, &size) in shape.iter_mut().zip(tensor.shape()) {
            if dim.as_symbol().is_some() {
                *dim = size.into();
            }
        }
        fixed.insert(input.name().into(), shape);
    }
    let apart = signature.shapes_apart(inputs);
    apart.into_iter().chain([fixed]).collect()
}

fn read_for(reread: &Reread, shapes: &Shapes, inputs: &[Tensor]) -> Option<Graph> {
    let graph = reread(shapes).ok()?;
    graph.signature().bind(inputs).ok()?;
    Some(graph)
}
