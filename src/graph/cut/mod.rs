//! Cuts a graph down to what a user asks for: at its end by `outputs`, and at its start by `inputs`.
//! An output may be a `selection` of a tensor, by NumPy's slices.

mod inputs;
mod outputs;
mod selection;

use std::sync::Arc;

pub use selection::Selection;

use super::Graph;
use crate::error::{Result, did_you_mean, error};
use crate::op::NodeId;

impl Graph {
    /// The tensor that the model calls `name`.
    fn tensor_named(&self, name: &str) -> Result<(Arc<str>, NodeId)> {
        match self.names.get_key_value(name) {
            Some((name, &id)) => Ok((name.clone(), id)),
            None => Err(error!(
                Input,
                "there is no tensor `{name}`{}",
                did_you_mean(name, self.names.keys())
            )),
        }
    }
}
