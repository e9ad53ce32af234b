//! The `attention` and `causal-attention` composites. Heads are read where the projections or the cache left them.

use super::{Kernel, floats};
use crate::error::Result;
use crate::kernel::attention::Attention;
use crate::kernel::{Layout, View};
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::step::Routine;

/// The softmax of one score, in arithmetic that takes as long.
const SOFTMAX_FLOPS: f64 = 16.0;

pub fn kernels() -> Vec<Kernel> {
    let kernel = |op| Kernel {
        op,
        accepts: |site| site.is_f32(),
        cost,
        build: |planner, id| {
            let heads = Heads {
                scale: planner.args(id).float(4) as f32,
                guard: planner.args(id).flag(5),
            };
            planner.running(id, heads)
        },
    };
    vec![kernel("attention"), kernel("causal-attention")]
}

fn cost(call: &Extents) -> Cost {
    let [query, key, value, _, last @ ..] = &call.operands[..] else {
        unreachable!("attention has at least four operands")
    };
    let mut scores = query.shape[..3].iter().product::<f64>() * key.shape[2];
    if !last.is_empty() {
        // The queries are taken to be the latest tokens, which hides a triangle of the scores.
        let queries = query.shape[2].min(key.shape[2]);
        scores *= 1.0 - 0.5 * queries / key.shape[2].max(1.0);
    }
    let flops = 2.0 * scores * (query.width() + value.width());
    Cost::product(flops, call.traffic()) + Cost::arithmetic(scores * SOFTMAX_FLOPS)
}

struct Heads {
    scale: f32,
    guard: bool,
}

impl Routine for Heads {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let keys = call.layout(1).shape[2];
        let scores = [call.shape[0], call.shape[1], call.shape[2], keys];
        let mut last_keys = None;
        if call.operands.len() > 4 {
            let column = [scores[0], scores[1], scores[2], 1];
            last_keys = Some(View {
                layout: call.layout(4).broadcast(&column),
                ..call.view(4)
            });
        }
        let attention = Attention {
            query: call.view(0),
            key: call.view(1),
            value: call.view(2),
            mask: View {
                layout: call.layout(3).broadcast(&scores),
                ..call.view(3)
            },
            last_keys,
            scale: self.scale,
            guard: self.guard,
        };
        attention.compute(call.cpu, floats(out));
        // The heads of a token lie side by side, as the next product reads them.
        Ok(stored_as(call.shape, &[0, 2, 1, 3]))
    }
}
