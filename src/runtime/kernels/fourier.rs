//! Fourier transforms in both precisions, one axis at a time, and the making of complex numbers.

use num_complex::Complex;

use super::{Kernel, copying};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::fft::{self, Lanes, Real};
use crate::op::{Args, NodeId, Value, fourier_scale};
use crate::runtime::call::Call;
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

/// A butterfly's share of one element, in the arithmetic of a product.
const BUTTERFLY_FLOPS: f64 = 20.0;

pub fn kernels() -> Vec<Kernel> {
    let transform = |op, build| Kernel {
        op,
        accepts: |_| true,
        cost,
        build,
    };
    vec![
        transform("fft-c2c", |planner, id| {
            build(planner, id, Domains::Complex)
        }),
        transform("fft-r2c", |planner, id| {
            build(planner, id, Domains::FromReal)
        }),
        transform("fft-c2r", |planner, id| build(planner, id, Domains::ToReal)),
        Kernel {
            op: "as-complex",
            accepts: |_| true,
            cost: copying,
            build: |planner, id| planner.running(id, Pairs),
        },
    ]
}

fn cost(call: &Extents) -> Cost {
    let axes = call.args.sizes(1).into_iter();
    let length: f64 = axes.map(|axis| call.result.shape[axis]).product();
    let flops = BUTTERFLY_FLOPS * call.result.count() * length.max(2.0).log2();
    Cost::step(flops, call.traffic())
}

#[derive(Clone, Copy)]
enum Domains {
    Complex,
    FromReal,
    ToReal,
}

fn build(planner: &Planner, id: NodeId, domains: Domains) -> Result<Step> {
    let args = planner.args(id);
    let transform = Transform {
        domains,
        axes: args.sizes(1),
        forward: args.flag(3),
        args: args.0.to_vec(),
    };
    planner.running(id, transform)
}

/// Pairs of floats lie as complex numbers do, but need not be aligned as those, so they are copied.
struct Pairs;

impl Routine for Pairs {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        call.operands[0].copy_to(call.cpu, out, &Layout::dense(&call.layout(0).shape));
        Ok(Layout::dense(call.shape))
    }
}

struct Transform {
    domains: Domains,
    axes: Vec<usize>,
    forward: bool,
    /// For the scale, which the op's own definition gives.
    args: Vec<Value>,
}

impl Routine for Transform {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        match call.operands[0].value.dtype.real() {
            _ if call.layout(0).count() == 0 => out.fill(0),
            DType::F32 => self.transform::<f32>(call, bytemuck::cast_slice_mut(out))?,
            _ => self.transform::<f64>(call, bytemuck::cast_slice_mut(out))?,
        }
        Ok(Layout::dense(call.shape))
    }
}

impl Transform {
    fn transform<T: Real>(&self, call: &Call, out: &mut [T]) -> Result<()> {
        let cpu = call.cpu;
        let forward = self.forward;
        let from = &call.layout(0).shape[..];
        // Only the last of the axes has real numbers on one side.
        let (&last, others) = self.axes.split_last().expect("a transform has an axis");
        match (self.domains, others) {
            (Domains::FromReal, _) => {
                let bins = bytemuck::cast_slice_mut(out);
                fft::from_real(cpu, &call.dense::<T>(0)?, lanes(from, last), forward, bins);
                self.in_place::<T>(call, call.shape, others, bins)?;
            }
            (Domains::Complex, _) => {
                let signal = call.dense::<Complex<T>>(0)?;
                let bins = bytemuck::cast_slice_mut(out);
                fft::complex(cpu, &signal, lanes(from, last), forward, bins);
                self.in_place::<T>(call, from, others, bins)?;
            }
            (Domains::ToReal, []) => {
                fft::to_real(cpu, &call.dense(0)?, lanes(from, last), forward, out);
            }
            (Domains::ToReal, [first, rest @ ..]) => {
                let mut bins = call.spare(call.layout(0).count())?;
                fft::complex(
                    cpu,
                    &call.dense(0)?,
                    lanes(from, *first),
                    forward,
                    &mut bins,
                );
                self.in_place::<T>(call, from, rest, &mut bins)?;
                fft::to_real(cpu, &bins, lanes(from, last), forward, out);
            }
        }
        let signal_shape = match self.domains {
            Domains::ToReal => call.shape,
            Domains::Complex | Domains::FromReal => from,
        };
        let scale = fourier_scale(Args(&self.args), signal_shape);
        if scale != 1.0
            && let Some(scale) = T::from_f64(scale)
        {
            for value in out {
                *value = *value * scale;
            }
        }
        Ok(())
    }

    /// Transforms `bins`, which have `shape`, along each of `axes`.
    fn in_place<T: Real>(
        &self,
        call: &Call,
        shape: &[usize],
        axes: &[usize],
        bins: &mut [Complex<T>],
    ) -> Result<()> {
        for &axis in axes {
            let mut before = call.spare(bins.len())?;
            before.copy_from_slice(bins);
            fft::complex(call.cpu, &before, lanes(shape, axis), self.forward, bins);
        }
        Ok(())
    }
}

fn lanes(shape: &[usize], axis: usize) -> Lanes {
    Lanes {
        outer: shape[..axis].iter().product(),
        inner: shape[axis + 1..].iter().product(),
    }
}
