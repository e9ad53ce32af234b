//! Computes the constants that extraction chose to fold.

use std::num::NonZero;
use std::sync::Arc;

use crate::error::{Result, error};
use crate::graph::Builder;
use crate::op::{NodeId, Type};
use crate::runtime::{Plan, Settings};
use crate::tensor::Tensor;

/// A constant of this many bytes is computed by the kernels. The plain loops are slow, but give the
/// same bits on every CPU.
const LARGE: usize = 256 << 10;

/// The values of `wanted`, in a graph that has no inputs.
pub fn values(mut builder: Builder, wanted: &[NodeId]) -> Result<Vec<Tensor>> {
    let no_foreign = |_: &_, _: &_| Err(error!(Model, "only primitives are folded"));
    let is_large = |id: &NodeId| {
        let bytes = builder.type_of(*id).and_then(Type::static_bytes);
        bytes.is_some_and(|bytes| bytes >= LARGE)
    };
    let sizes: Vec<bool> = wanted.iter().map(is_large).collect();
    let (large, small): (Vec<NodeId>, Vec<NodeId>) = wanted.iter().copied().partition(is_large);
    let mut small = builder
        .graph()
        .evaluate_nodes(&[], &small, &no_foreign)?
        .into_iter();

    let mut computed = Vec::new();
    if !large.is_empty() {
        for id in large {
            builder.graph_mut().outputs.push((Arc::default(), id));
        }
        let settings = Settings {
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            exact: true,
            bf16: false,
        };
        computed = Plan::new(builder.graph(), settings, Arc::new(no_foreign))?.run(&[])?;
    }
    let mut large = computed.into_iter();
    let next = |is_large| if is_large { large.next() } else { small.next() };
    Ok(sizes.into_iter().filter_map(next).collect())
}
