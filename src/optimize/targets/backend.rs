//! What a target starts from: a runtime or a file format, with its own ops and prices.

use std::fmt;
use std::sync::Arc;

use super::Candidate;
use super::site::Site;
use crate::error::Result;
use crate::graph::Graph;
use crate::lang::{Foreign, Settings};

/// A result is written as a file of foreign calls if its backend has an [opset](Self::opset).
pub trait Backend: fmt::Display + Send + Sync {
    /// The price of an op, or `None` if there is no such op here.
    fn price(&self, node: &Candidate) -> Option<f64>;

    /// The price of a new constant of this size, which is computed from the model's own.
    fn folded(&self, bytes: usize) -> f64;

    /// What rules get from `setting`.
    fn settings(&self) -> Settings;

    /// The format's version, once it is known.
    fn opset(&self) -> Option<i64> {
        None
    }

    /// Whether results are foreign calls, which no target can add to.
    fn is_format(&self) -> bool {
        false
    }

    /// The backend that `graph` can reach at the version that was `asked` for, if that is another.
    fn for_graph(&self, _graph: &Graph, _asked: Option<i64>) -> Result<Option<Arc<dyn Backend>>> {
        Ok(None)
    }

    /// Tells the foreign ops that must stay as they are.
    fn pins(&self) -> fn(&Foreign) -> bool {
        |_| false
    }

    /// Turns a call into the one that the file will have.
    fn as_written(&self, _site: &mut Site) {}

    /// The ops that stand in the file for a node that is no call.
    fn written_with(&self, _node: &Candidate) -> Vec<&'static str> {
        Vec::new()
    }

    /// The op that the file needs for an output which no node of its own computes.
    fn copies_with(&self) -> Option<&'static str> {
        None
    }

    /// Completes a graph that was extracted for it.
    fn finish(&self, _graph: &mut Graph) -> Result<()> {
        Ok(())
    }
}
