//! Rotary position embeddings, in one step where the body of `rotate-pairs` takes seven.

use super::{Kernel, floats, streaming};
use crate::error::Result;
use crate::kernel::{Axes, Layout};
use crate::runtime::call::Call;
use crate::runtime::site::Site;
use crate::runtime::step::Routine;

pub fn kernels() -> Vec<Kernel> {
    vec![Kernel {
        op: "rotate-pairs",
        accepts,
        cost: streaming,
        build: |planner, id| {
            let is_adjacent = planner.args(id).flag(3);
            planner.running(id, Rotation { is_adjacent })
        },
    }]
}

fn accepts(site: &Site) -> bool {
    let [x, cos, sin] = site.operands[..] else {
        return false;
    };
    site.is_f32() && site.same_shape(x, site.result) && site.same_shape(cos, sin)
}

struct Rotation {
    is_adjacent: bool,
}

impl Routine for Rotation {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let last = call.shape.len() - 1;
        let width = call.shape[last];
        let pairs = *call
            .layout(1)
            .shape
            .last()
            .expect("the angles have an axis");
        let mut angles = Axes::from_slice(call.shape);
        angles[last] = pairs;
        let layouts = [
            call.layout(0).clone(),
            call.layout(1).broadcast(&angles),
            call.layout(2).broadcast(&angles),
        ];
        let values = [0, 1, 2].map(|at| call.operands[at].elements::<f32>());
        let (step, apart) = if self.is_adjacent { (2, 1) } else { (1, pairs) };
        let out = floats(out);
        let grain = call.cpu.grain(out.len() / width, 2 * width);
        call.cpu.chunks(out, grain * width, |offset, out| {
            for (row, out) in (offset / width..).zip(out.chunks_mut(width)) {
                let [x, cos, sin] = [0, 1, 2].map(|at| {
                    let start = layouts[at].position(last, row);
                    (
                        values[at].get(start..).unwrap_or_default(),
                        layouts[at].strides[last],
                    )
                });
                let read = |(values, stride): (&[f32], usize), at: usize| values[at * stride];
                if !self.is_adjacent && [x.1, cos.1, sin.1] == [1; 3] {
                    rotate_halves(x.0, &cos.0[..pairs], &sin.0[..pairs], out);
                } else {
                    for pair in 0..pairs {
                        let first = pair * step;
                        let turned = rotate(
                            read(x, first),
                            read(x, first + apart),
                            read(cos, pair),
                            read(sin, pair),
                        );
                        [out[first], out[first + apart]] = turned;
                    }
                }
                for (at, out) in out.iter_mut().enumerate().skip(2 * pairs) {
                    *out = read(x, at);
                }
            }
        });
        Ok(Layout::dense(call.shape))
    }
}

fn rotate(a: f32, b: f32, cos: f32, sin: f32) -> [f32; 2] {
    [a * cos - b * sin, a * sin + b * cos]
}

/// The usual case, in a form that compilers vectorize.
fn rotate_halves(x: &[f32], cos: &[f32], sin: &[f32], out: &mut [f32]) {
    let pairs = cos.len();
    let (a, b) = x[..2 * pairs].split_at(pairs);
    let (first, second) = out[..2 * pairs].split_at_mut(pairs);
    for pair in 0..pairs {
        [first[pair], second[pair]] = rotate(a[pair], b[pair], cos[pair], sin[pair]);
    }
}
