//! Runs the calls that had no meaning when their model was read.
//!
//! With the operands at hand, a call or a subgraph is imported at their real shapes and compiled.
//! The piece is kept for the next call with such operands.

mod control;
mod random;
mod support;

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

pub use support::unsupported;

use super::import::{Context, Importer, Operand};
use crate::error::{ErrorKind, Result};
use crate::graph::{Graph, Resolver};
use crate::lang::Foreign;
use crate::op::Type;
use crate::tensor::Tensor;

/// Gives the outputs of a graph from one tensor for each input.
pub type Compiled = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// Makes a graph ready to run, given the resolver for its own opaque calls.
pub type Compile = dyn Fn(&Graph, Arc<Resolver>) -> Result<Compiled> + Send + Sync;

/// An operand of up to this many elements may be one that gives axes or sizes.
const MAX_FIXED: usize = 4096;

/// How many pieces a resolver keeps. Sizes that depend on data may never come twice.
const MAX_PIECES: usize = 1024;

/// The resolver for the opaque calls of `graph`, which evaluates each piece plainly.
pub fn resolver(graph: &Graph) -> Arc<Resolver> {
    let plainly = |graph: &Graph, resolver: Arc<Resolver>| -> Result<Compiled> {
        let graph = graph.clone();
        Ok(Box::new(move |inputs| {
            graph.evaluate_plainly(inputs, &*resolver)
        }))
    };
    resolver_with(graph, Arc::new(plainly))
}

/// The resolver for the opaque calls of `graph`, which hands each piece to `compile`.
pub fn resolver_with(graph: &Graph, compile: Arc<Compile>) -> Arc<Resolver> {
    Runner::resolver(Arc::new(Shared {
        context: Context::of(graph),
        compile,
        streams: Default::default(),
    }))
}

struct Shared {
    context: Context,
    compile: Arc<Compile>,
    streams: random::Streams,
}

/// A call, which of its pieces is meant, and the operands of that piece.
type Key = (Arc<Foreign>, &'static str, Vec<Option<Operand>>);

struct Runner {
    shared: Arc<Shared>,
    /// `None` for a piece that needs to know more of its operands.
    pieces: Mutex<FxHashMap<Key, Option<Arc<Compiled>>>>,
    bodies: control::Bodies,
}

impl Runner {
    fn resolver(shared: Arc<Shared>) -> Arc<Resolver> {
        let runner = Self {
            shared,
            pieces: Mutex::default(),
            bodies: Default::default(),
        };
        Arc::new(move |foreign, operands| match &*foreign.name {
            "onnx.If" => runner.branch(foreign, operands),
            "onnx.Loop" => runner.repeat(foreign, operands),
            "onnx.Scan" => runner.scan(foreign, operands),
            name if random::OPS.contains(&name) => {
                Ok(vec![runner.shared.streams.draw(foreign, operands)?])
            }
            _ => runner.single(foreign, operands),
        })
    }

    /// Imports one call, with as few of its operands as constants as will do.
    fn single(&self, foreign: &Arc<Foreign>, tensors: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        let attempts: [fn(usize, &Tensor) -> bool; 3] = [
            |_, _| false,
            |at, tensor| at > 0 && tensor.len() <= MAX_FIXED,
            |_, tensor| tensor.len() <= MAX_FIXED,
        ];
        for (attempt, fixed) in attempts.iter().enumerate() {
            let mut variables = Vec::new();
            let operand = |(at, tensor): (usize, &Option<Tensor>)| match tensor.clone()? {
                tensor if fixed(at, &tensor) => Some(Operand::Constant(tensor)),
                tensor => {
                    variables.push(tensor);
                    variables.last().map(variable)
                }
            };
            let operands: Vec<_> = tensors.iter().enumerate().map(operand).collect();
            let import = |importer: Importer, operands: &[Option<Operand>]| match importer
                .single(foreign, operands)
            {
                Err(error)
                    if error.kind() == ErrorKind::Unsupported && attempt + 1 < attempts.len() =>
                {
                    Ok(None)
                }
                graph => graph.map(Some),
            };
            let name = if attempt + 1 < attempts.len() {
                "attempt"
            } else {
                "last attempt"
            };
            if let Some(piece) = self.piece((foreign.clone(), name, operands), import)? {
                return piece(&variables);
            }
        }
        unreachable!("the last attempt gives a piece or an error")
    }

    fn piece(
        &self,
        key: Key,
        import: impl FnOnce(Importer, &[Option<Operand>]) -> Result<Option<Graph>>,
    ) -> Result<Option<Arc<Compiled>>> {
        let pieces = || self.pieces.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(piece) = pieces().get(&key) {
            return Ok(piece.clone());
        }
        let graph = import(
            Importer::new(&self.shared.context, key.0.version, 0),
            &key.2,
        )?;
        let compile = |graph| {
            (self.shared.compile)(&graph, Self::resolver(self.shared.clone())).map(Arc::new)
        };
        let piece = graph.map(compile).transpose()?;
        let mut pieces = pieces();
        if pieces.len() >= MAX_PIECES {
            pieces.clear();
        }
        pieces.insert(key, piece.clone());
        Ok(piece)
    }
}

fn variable(tensor: &Tensor) -> Operand {
    Operand::Variable(Some(tensor.dtype()), Some(Type::of(tensor).shape))
}
