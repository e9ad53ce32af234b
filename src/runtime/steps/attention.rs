//! The `attention` composite. Heads are read where the projections or the cache left them.

use super::{Call, Kernel, Kind, Planner, Step, floats, is_f32_op};
use crate::error::Result;
use crate::kernel::attention::Attention;
use crate::kernel::{Layout, View};
use crate::op::NodeId;
use crate::runtime::call::stored_as;

pub const KIND: Kind = Kind {
    keeps: |_, node| is_f32_op(node, &["attention"]),
    ..Kind::new(plan)
};

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let node = planner.node(id);
    Ok(is_f32_op(node, &["attention"]).then(|| {
        let heads = Heads {
            scale: node.args().float(4) as f32,
            guard: node.args().flag(5),
        };
        Step::kernel("attention", planner.operands(id), heads)
    }))
}

struct Heads {
    scale: f32,
    guard: bool,
}

impl Kernel for Heads {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let scores = [
            call.shape[0],
            call.shape[1],
            call.shape[2],
            call.layout(1).shape[2],
        ];
        let mask = View {
            layout: call.layout(3).broadcast(&scores),
            ..call.view(3)
        };
        let [query, key, value] = [0, 1, 2].map(|at| call.view(at));
        Attention {
            query,
            key,
            value,
            mask,
            scale: self.scale,
            guard: self.guard,
        }
        .compute(call.cpu, floats(out));
        Ok(stored_as(call.shape, &[0, 2, 1, 3]))
    }

    fn flops(&self, call: &Call) -> f64 {
        let (key, rows) = (
            &call.layout(1).shape,
            call.shape[..3].iter().product::<usize>(),
        );
        2.0 * rows as f64 * key[2] as f64 * (key[3] + call.shape[3]) as f64
    }
}
