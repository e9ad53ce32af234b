//! The backend of a target that starts from nothing: a function says which ops it has.

use std::fmt;

use super::{Backend, Candidate, scalar_settings};
use crate::lang::Settings;

/// A new constant of this many bytes costs 1, so that a small op is not traded for a huge table.
const BYTES_PER_UNIT: f64 = 4096.0;

pub struct Own<F>(pub F);

impl<F: Fn(&Candidate) -> Option<f64> + Send + Sync> Backend for Own<F> {
    fn price(&self, node: &Candidate) -> Option<f64> {
        match &node.info.constant {
            _ if node.is_op() => self.0(node),
            Some(constant) => Some(self.folded(constant.bytes().len())),
            None => Some(0.0),
        }
    }

    fn folded(&self, bytes: usize) -> f64 {
        bytes as f64 / BYTES_PER_UNIT
    }

    fn settings(&self) -> Settings {
        scalar_settings(false, false)
    }
}

impl<F> fmt::Display for Own<F> {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
