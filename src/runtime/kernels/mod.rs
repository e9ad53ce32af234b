//! The table of kernels, which the `cpu` target prices by, the planner builds from, and the profile
//! predicts with.
//!
//! Each file has the entries of some related ops, and the [`Routine`](super::step::Routine)s that
//! call the loops in [`crate::kernel`]. A primitive with no entry runs as its plain loop, and a
//! composite as its body. A fused kernel is the entry of a composite, which a rule finds.

mod attention;
mod bf16;
mod blend;
mod blocks;
mod cache;
mod chain;
mod conv;
mod epilogue;
mod fourier;
mod halves;
mod integer;
mod integer_conv;
mod matmul;
mod moves;
mod norm;
mod numbers;
mod packing;
mod quantize;
mod recurrent;
mod reduce;
mod rotary;
mod search;
mod view;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub use view::View;

use super::cost::{Cost, Extents};
use super::planner::Planner;
use super::site::Site;
use super::step::Step;
use crate::error::Result;
use crate::op::NodeId;

/// The composites whose bodies the optimizer leaves alone where their kernels run them. Those have
/// little to gain, and a decoder has hundreds of them to search.
pub const KEPT_WHOLE: &[&str] = &["block-linear", "extend-cache", "rotate-pairs"];

pub struct Kernel {
    /// The primitive or the built-in composite that it computes.
    pub op: &'static str,
    /// Whether it takes a call, by its types, its constant operands and its parameters.
    pub accepts: fn(&Site) -> bool,
    pub cost: fn(&Extents) -> Cost,
    /// The step of a node that it accepts. Weights are packed here.
    pub build: fn(&mut Planner, NodeId) -> Result<Step>,
}

/// The entries for an op. The first that accepts a call runs it.
pub fn of(op: &str) -> &'static [Kernel] {
    static TABLE: LazyLock<FxHashMap<&str, Vec<Kernel>>> = LazyLock::new(|| {
        let files = [
            attention::kernels(),
            blend::kernels(),
            blocks::kernels(),
            cache::kernels(),
            chain::kernels(),
            conv::kernels(),
            fourier::kernels(),
            halves::kernels(),
            integer::kernels(),
            integer_conv::kernels(),
            matmul::kernels(),
            moves::kernels(),
            norm::kernels(),
            quantize::kernels(),
            recurrent::kernels(),
            reduce::kernels(),
            search::kernels(),
            rotary::kernels(),
            view::kernels(),
            // Last, as it takes slowly what a chain takes fast.
            numbers::kernels(),
        ];
        let mut table: FxHashMap<&str, Vec<Kernel>> = FxHashMap::default();
        for kernel in files.into_iter().flatten() {
            table.entry(kernel.op).or_default().push(kernel);
        }
        table
    });
    TABLE.get(op).map_or(&[], Vec::as_slice)
}

/// The cost of a step that is bound by what it reads and writes.
fn streaming(call: &Extents) -> Cost {
    Cost::step(call.result.count(), call.traffic())
}

/// The cost of a step that copies the elements of its result from elsewhere.
fn copying(call: &Extents) -> Cost {
    Cost::copy(&call.result)
}

/// The result of a step on floats.
fn floats(out: &mut [u8]) -> &mut [f32] {
    bytemuck::cast_slice_mut(out)
}
