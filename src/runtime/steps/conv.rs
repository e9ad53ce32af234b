//! Convolutions and pools of floats over one or two spatial axes. They read any layout and write
//! channels last, so that no layer after the first transposes anything.

use super::tail::{Finish, Tail};
use super::{Call, Kernel, Kind, Planner, Step, floats};
use crate::dim::Dim;
use crate::error::{Result, ensure};
use crate::kernel::conv::{Filters, Images, Pooling, Slide, convolve, pool};
use crate::kernel::{Cpu, Layout};
use crate::op::{Args, NodeId};
use crate::runtime::call::stored_as;

pub const KIND: Kind = Kind {
    features,
    ..Kind::new(plan)
};

/// The most floats that padding may add to the input of a convolution: 4 GiB of them.
const MAX_PADDING: f64 = (1 << 30) as f64;

fn is_planar(planner: &Planner, id: NodeId) -> bool {
    planner.is_f32(id) && matches!(planner.ty(id).rank(), 3 | 4)
}

/// The shape of the weights as that of a 2-D convolution's, if the kernel takes the node.
fn filter_shape(planner: &Planner, id: NodeId) -> Option<[usize; 4]> {
    let weights =
        (planner.op(id) == "conv" && is_planar(planner, id)).then(|| planner.operand(id, 1))?;
    let shape = planner
        .ty(weights)
        .static_shape()
        .filter(|shape| !shape.contains(&0))?;
    Some(as_planes(&shape, 1))
}

fn features(planner: &Planner, id: NodeId) -> Option<usize> {
    filter_shape(planner, id).map(|_| 1)
}

fn plan(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let pooling = match planner.op(id) {
        "max-pool" => Pooling::Max,
        "sum-pool" => Pooling::Sum,
        _ => return plan_convolution(planner, id),
    };
    let args = planner.node(id).args();
    let pool = || Pool {
        pooling,
        windows: Windows::new(args.sizes(1), args),
    };
    Ok(is_planar(planner, id).then(|| Step::kernel(planner.op(id), planner.operands(id), pool())))
}

fn plan_convolution(planner: &mut Planner, id: NodeId) -> Result<Option<Step>> {
    let found =
        Tail::of(planner, id).and_then(|tail| Some((tail, filter_shape(planner, tail.head)?)));
    let Some((tail, shape)) = found else {
        return Ok(None);
    };
    let (args, weights) = (
        planner.node(tail.head).args(),
        planner.operand(tail.head, 1),
    );
    let mut convolution = Convolution {
        windows: Windows::new(shape[6 - planner.ty(weights).rank()..].to_vec(), args),
        shape,
        groups: args.size(5),
        exact: planner.exact,
        filters: None,
        finish: tail.finish(planner)?,
        has_residual: tail.residual.is_some(),
    };
    if let Some(constant) = planner.constant(weights)? {
        let values = constant.to_tensor(planner.cpu())?;
        convolution.filters = Some(convolution.pack(planner.cpu(), values.bytes()));
        constant.data.release();
    }
    let unpacked = convolution.filters.is_none().then_some(weights);
    let operands = [Some(planner.operand(tail.head, 0)), unpacked, tail.residual];
    Ok(Some(Step::kernel(
        tail.name("conv"),
        operands.into_iter().flatten().collect(),
        convolution,
    )))
}

/// A number for each axis of an image. A signal is an image one pixel high, with `height` there.
fn as_planes(numbers: &[usize], height: usize) -> [usize; 4] {
    let height = if numbers.len() == 4 {
        numbers[2]
    } else {
        height
    };
    [numbers[0], numbers[1], height, numbers[numbers.len() - 1]]
}

fn channels_last(rank: usize) -> &'static [usize] {
    if rank == 4 { &[0, 2, 3, 1] } else { &[0, 2, 1] }
}

/// The first operand.
fn images<'a>(call: &Call<'a>) -> Images<'a> {
    let view = call.view::<f32>(0);
    let reorder = |[batch, channels, height, width]: [usize; 4]| [batch, height, width, channels];
    let (shape, strides) = (
        as_planes(&view.layout.shape, 1),
        as_planes(&view.layout.strides, 0),
    );
    Images::strided(
        view.values.get(view.layout.offset..).unwrap_or_default(),
        reorder(shape),
        reorder(strides),
    )
}

/// How a window slides along each spatial axis.
struct Windows {
    taps: Vec<usize>,
    strides: Vec<usize>,
    pads: Vec<Dim>,
    dilations: Vec<usize>,
}

impl Windows {
    fn new(taps: Vec<usize>, args: Args) -> Self {
        Self {
            taps,
            strides: args.sizes(2),
            pads: args.dims(3),
            dilations: args.sizes(4),
        }
    }

    fn slides(&self, call: &Call) -> Result<[Slide; 2]> {
        let mut slides = [Slide::FLAT; 2];
        for (axis, slide) in slides[2 - self.taps.len()..].iter_mut().enumerate() {
            *slide = Slide {
                taps: self.taps[axis],
                stride: self.strides[axis],
                dilation: self.dilations[axis],
                before: call.size(&self.pads[axis])?,
                outputs: call.shape[axis + 2],
            };
        }
        Ok(slides)
    }
}

/// The operands are the images, the weights unless they are packed, and the residual.
struct Convolution {
    windows: Windows,
    /// That of the weights.
    shape: [usize; 4],
    groups: usize,
    exact: bool,
    filters: Option<Filters>,
    finish: Finish,
    has_residual: bool,
}

impl Convolution {
    fn pack(&self, cpu: &Cpu, weights: &[u8]) -> Filters {
        Filters::pack_bytes(cpu, weights, self.shape, self.groups, self.exact)
    }
}

impl Kernel for Convolution {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let (order, slides) = (channels_last(call.shape.len()), self.windows.slides(call)?);
        let [batch, channels, height, width] =
            as_planes(&call.layout(0).shape, 1).map(|size| size as f64);
        let [rows, columns] = slides.map(|slide| slide.extent().max(slide.before) as f64);
        let padding = batch * channels * (rows.max(height) * columns.max(width) - height * width);
        ensure!(
            padding <= MAX_PADDING,
            Limit,
            "the padding adds over {MAX_PADDING} elements"
        );

        let packed;
        let filters = match &self.filters {
            Some(filters) => filters,
            None => {
                packed = self.pack(call.cpu, bytemuck::cast_slice(&call.dense::<f32>(1)?));
                &packed
            }
        };
        let residual = self
            .has_residual
            .then(|| call.dense_in(call.operands.len() - 1, order))
            .transpose()?;
        let epilogue = self.finish.epilogue(residual.as_deref(), call.shape[1]);
        convolve(
            call.cpu,
            images(call),
            filters,
            slides,
            epilogue,
            floats(out),
        );
        Ok(stored_as(call.shape, order))
    }

    fn flops(&self, call: &Call) -> f64 {
        2.0 * call
            .shape
            .iter()
            .chain(&self.shape[1..])
            .map(|&size| size as f64)
            .product::<f64>()
    }
}

struct Pool {
    pooling: Pooling,
    windows: Windows,
}

impl Kernel for Pool {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        pool(
            call.cpu,
            self.pooling,
            images(call),
            self.windows.slides(call)?,
            floats(out),
        );
        Ok(stored_as(call.shape, channels_last(call.shape.len())))
    }
}
