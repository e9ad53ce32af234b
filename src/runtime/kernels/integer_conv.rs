//! Convolutions of bytes over one or two spatial axes, with the scaling that follows them.

use std::sync::Arc;

use super::Kernel;
use super::conv::{Channels, Windows, as_planes, check_padding, relayout_cost};
use super::integer::{Scaling, matrix, per_column, product_cost};
use super::quantize::{has_planes_of_bytes, is_byte};
use crate::error::Result;
use crate::kernel::narrow_conv::{
    ByteImages, Finish, NarrowFilters, Pixels, Window, convolve_bytes,
};
use crate::kernel::{Cpu, Layout};
use crate::op::{Args, NodeId, Value};
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};
use crate::tensor::DType;

/// Which arguments the integer bias and the scales are.
const BIAS: usize = 8;
const SCALES: usize = 9;

pub fn kernels() -> Vec<Kernel> {
    let channels_first = |op| Kernel {
        op,
        accepts: convolves_bytes,
        cost: |call| cost(call) + relayout_cost(call),
        build: |planner, id| build(planner, id, Channels::First),
    };
    vec![
        channels_first("integer-conv"),
        channels_first("scaled-integer-conv"),
        Kernel {
            op: "channels-last-integer-conv",
            accepts: |site| convolves_bytes(site) && Scaling::accepts(site),
            cost: |call| cost(call) + Scaling::cost(call),
            build: |planner, id| build(planner, id, Channels::Last),
        },
    ]
}

fn convolves_bytes(site: &Site) -> bool {
    let [images, weights, zero, weight_zeros, ..] = site.operands[..] else {
        return false;
    };
    let (Some(shape), Some(zeros)) = (weights.static_shape(), weight_zeros.static_shape()) else {
        return false;
    };
    let is_per_channel = zeros.len() == shape.len() && zeros[1..].iter().all(|&size| size == 1);
    let fits_zeros = zeros.is_empty() || (is_per_channel && zeros[0] <= shape[0]);
    let fits_images = has_planes_of_bytes(site) && zero.dtype == images.dtype && zero.rank() == 0;
    let fits_weights =
        is_byte(weights) && weight_zeros.dtype == weights.dtype && !shape.contains(&0);
    fits_images && fits_weights && fits_zeros
}

fn cost(call: &Extents) -> Cost {
    product_cost(call, call.operands[1].shape[1..].iter().product())
}

/// What is fixed of a convolution whose weights have `shape`, and whose `args` are as those of `conv`.
pub fn window(shape: &[usize], args: Args) -> Window {
    let planar = |numbers: Vec<usize>| match numbers[..] {
        [down, across] => [down, across],
        _ => [1, numbers[0]],
    };
    Window {
        shape: as_planes(shape, 1),
        groups: args.size(5),
        strides: planar(args.sizes(2)),
        dilations: planar(args.sizes(4)),
    }
}

fn build(planner: &mut Planner, id: NodeId, channels: Channels) -> Result<Step> {
    let [images, weights, zero, weight_zeros] = [0, 1, 2, 3].map(|at| planner.operand(id, at));
    // The zero points aside, the arguments are those of `conv`.
    let args = Args(&planner.args(id).0[2..]);
    let shape = planner.ty(weights).static_shape();
    let shape = shape.expect("the kernel has accepted the weights");
    let window = window(&shape, args);
    let mut operands = vec![images, zero];
    let mut filters = None;
    if planner.is_constant(weights) && planner.is_constant(weight_zeros) {
        let mut sources = vec![Value::from(weights), weight_zeros.into()];
        sources.extend([2, 4, 5].map(|at| args.0[at].clone()));
        filters = Some(planner.packed(&sources[..], |planner| {
            let values = planner.tensor_of(weights)?;
            let zeros = planner.tensor_of(weight_zeros)?;
            let filters = pack(
                planner.cpu(),
                values.bytes(),
                values.dtype(),
                zeros.bytes(),
                window,
            );
            values.release();
            Ok(filters)
        })?);
    } else {
        operands.extend([weights, weight_zeros]);
    }
    let mut name = "integer-conv".to_owned();
    let mut finish = None;
    if !planner.node(id).op.is("integer-conv") {
        let bias = operands.len();
        operands.push(planner.operand(id, BIAS));
        let mut scaling = Scaling::new(planner.operand(id, SCALES), &mut operands);
        if let Channels::Last = channels {
            scaling.plan_epilogue(planner, id, &mut operands)?;
        }
        name = scaling.name(&name);
        finish = Some((bias, scaling));
    }
    let convolution = Convolution {
        windows: Windows::new(shape[2..].to_vec(), args, channels),
        window,
        filters,
        finish,
    };
    Ok(Step::running(name, operands, convolution))
}

fn pack(cpu: &Cpu, weights: &[u8], dtype: DType, zeros: &[u8], window: Window) -> NarrowFilters {
    let shape = [window.shape[0], weights.len() / window.shape[0]];
    NarrowFilters::of_bytes(cpu, matrix(weights, &shape, dtype, zeros), window)
}

/// The first operand, where it lies.
pub fn pixels<'a, T: bytemuck::Pod>(call: &Call<'a>, channels: Channels) -> Pixels<'a, T> {
    let layout = call.layout(0);
    Pixels {
        values: call.operands[0]
            .elements()
            .get(layout.offset..)
            .unwrap_or_default(),
        shape: channels.arrange(&layout.shape, 1),
        strides: channels.arrange(&layout.strides, 0),
    }
}

/// The operands are the images and their zero point, the weights and theirs unless they are packed,
/// and then the bias and those of the scaling.
struct Convolution {
    windows: Windows,
    window: Window,
    filters: Option<Arc<NarrowFilters>>,
    /// Which operand the bias is, and the scaling. Without them, the result is the integer sums.
    finish: Option<(usize, Scaling)>,
}

impl Routine for Convolution {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let channels = self.windows.channels;
        let slides = self.windows.slides(call)?;
        let mut pixels = pixels(call, channels);
        check_padding(pixels.shape, slides)?;
        let copied;
        if self.window.is_depthwise() && pixels.strides[3] != 1 {
            let order = channels.storage_order(call.shape.len());
            copied = call.dense_in(0, order)?;
            pixels.values = &copied;
            pixels.strides = channels.arrange(&stored_as(&call.layout(0).shape, order).strides, 0);
        }
        let images = ByteImages {
            pixels,
            signed: call.operands[0].value.dtype == DType::I8,
            zero_point: call.dense(1)?[0],
        };
        let packed;
        let filters = match &self.filters {
            Some(filters) => filters,
            None => {
                let dtype = call.operands[2].value.dtype;
                packed = pack(
                    call.cpu,
                    &call.dense(2)?,
                    dtype,
                    &call.dense(3)?,
                    self.window,
                );
                &packed
            }
        };
        let Some((bias, scaling)) = &self.finish else {
            convolve_bytes(call.cpu, images, filters, slides, Finish::default(), out);
            return Ok(self.windows.layout(call));
        };
        let outputs = self.window.shape[0];
        let bias = per_column(call, *bias, outputs)?;
        let scales = scaling.scales(call, outputs)?;
        let quantization = scaling.quantization(call)?;
        scaling.epilogue.with(call, |epilogue| {
            let finish = Finish {
                bias: Some(&bias),
                scales: Some(&scales),
                epilogue,
                quantization,
            };
            convolve_bytes(call.cpu, images, filters, slides, finish, out);
        })?;
        Ok(self.windows.layout(call))
    }
}
