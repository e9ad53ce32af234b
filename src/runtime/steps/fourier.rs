//! Fourier transforms in both precisions, one axis at a time, and the making of complex numbers.

use num_complex::Complex;

use super::{Call, Kernel, Kind, Planner, Step};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::fft::{self, Lanes, Real};
use crate::op::{Args, NodeId, Value, fourier_scale};
use crate::tensor::DType;

pub const KIND: Kind = Kind {
    keeps: |_, node| node.op.is("as-complex"),
    ..Kind::new(plan)
};

#[derive(Clone, Copy)]
enum Domains {
    Complex,
    FromReal,
    ToReal,
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let (name, node) = (planner.op(id), planner.node(id));
    let domains = match name {
        "as-complex" => return Ok(Some(Step::kernel(name, planner.operands(id), Pairs))),
        "fft-c2c" => Domains::Complex,
        "fft-r2c" => Domains::FromReal,
        "fft-c2r" => Domains::ToReal,
        _ => return Ok(None),
    };
    let transform = Transform {
        domains,
        axes: node.args().sizes(1),
        args: node.args.clone(),
    };
    Ok(Some(Step::kernel(name, planner.operands(id), transform)))
}

/// Pairs of floats lie as complex numbers do, but need not be aligned as those, so they are copied.
struct Pairs;

impl Kernel for Pairs {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        call.operands[0].copy_to(call.cpu, out, &Layout::dense(&call.layout(0).shape));
        Ok(Layout::dense(call.shape))
    }
}

struct Transform {
    domains: Domains,
    axes: Vec<usize>,
    args: Vec<Value>,
}

impl Kernel for Transform {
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
        let (cpu, forward, from) = (
            call.cpu,
            Args(&self.args).flag(3),
            &call.layout(0).shape[..],
        );
        let (&last, others) = self.axes.split_last().expect("a transform has an axis");
        let signal = match self.domains {
            Domains::FromReal => {
                let bins = bytemuck::cast_slice_mut(out);
                fft::from_real(cpu, &call.dense::<T>(0)?, lanes(from, last), forward, bins);
                self.in_place::<T>(call, call.shape, others, bins)?;
                from
            }
            Domains::Complex => {
                let bins = bytemuck::cast_slice_mut(out);
                fft::complex(
                    cpu,
                    &call.dense::<Complex<T>>(0)?,
                    lanes(from, last),
                    forward,
                    bins,
                );
                self.in_place::<T>(call, from, others, bins)?;
                from
            }
            Domains::ToReal if others.is_empty() => {
                fft::to_real(cpu, &call.dense(0)?, lanes(from, last), forward, out);
                call.shape
            }
            Domains::ToReal => {
                let mut bins = call.spare(call.layout(0).count())?;
                fft::complex(
                    cpu,
                    &call.dense(0)?,
                    lanes(from, others[0]),
                    forward,
                    &mut bins,
                );
                self.in_place::<T>(call, from, &others[1..], &mut bins)?;
                fft::to_real(cpu, &bins, lanes(from, last), forward, out);
                call.shape
            }
        };
        let scale = fourier_scale(Args(&self.args), signal);
        if let Some(scale) = T::from_f64(scale).filter(|_| scale != 1.0) {
            out.iter_mut().for_each(|value| *value = *value * scale);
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
            fft::complex(
                call.cpu,
                &before,
                lanes(shape, axis),
                Args(&self.args).flag(3),
                bins,
            );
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
