//! Convolutions and pools of floats over one or two spatial axes.
//!
//! The loops work with channels last. An op that has them first runs on the same loops, and is
//! priced with the changes of layout that this may cause; `rules/layout.rules` makes those explicit.

use std::sync::Arc;

use super::epilogue::{self, Epilogue};
use super::{Kernel, floats, view};
use crate::dim::Dim;
use crate::error::{Result, ensure};
use crate::kernel::Layout;
use crate::kernel::conv::{Filters, Images, Pooling, Slide, convolve, pool};
use crate::op::{Args, NodeId, Value};
use crate::runtime::call::{Call, stored_as};
use crate::runtime::cost::{Cost, Extent, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::{Routine, Step};

/// The most floats that padding may add to the input of a convolution: 4 GiB of them.
const MAX_PADDING: f64 = (1 << 30) as f64;

/// What finding the windows adds to the time of a matrix product with as much arithmetic.
const WINDOW_WALK: f64 = 0.2;

/// What a pool does for each element of its operand, in the arithmetic of a product.
const POOL_FLOPS: f64 = 4.0;

pub fn kernels() -> Vec<Kernel> {
    let channels_first_pool = |op, build| Kernel {
        op,
        accepts: is_planar,
        cost: |call| pool_cost(call) + relayout_cost(call),
        build,
    };
    vec![
        Kernel {
            op: "channels-last-conv",
            accepts: |site| has_filters(site) && epilogue::accepts(site),
            cost: |call| convolution_cost(call) + epilogue::cost(call),
            build: |planner, id| build_convolution(planner, id, Channels::Last),
        },
        Kernel {
            op: "conv",
            accepts: has_filters,
            cost: |call| convolution_cost(call) + relayout_cost(call),
            build: |planner, id| build_convolution(planner, id, Channels::First),
        },
        Kernel {
            op: "channels-last-pool",
            accepts: |site| is_planar(site) && pooling(site.args.text(5)).is_some(),
            cost: pool_cost,
            build: |planner, id| {
                let op = planner.args(id).text(5);
                build_pool(planner, id, op, Channels::Last)
            },
        },
        channels_first_pool("max-pool", |planner, id| {
            build_pool(planner, id, "max-pool", Channels::First)
        }),
        channels_first_pool("sum-pool", |planner, id| {
            build_pool(planner, id, "sum-pool", Channels::First)
        }),
    ]
}

fn is_planar(site: &Site) -> bool {
    site.is_f32() && matches!(site.result.rank(), 3 | 4)
}

fn has_filters(site: &Site) -> bool {
    let shape = site.operands[1].static_shape();
    is_planar(site) && shape.is_some_and(|shape| !shape.contains(&0))
}

fn pooling(op: &str) -> Option<Pooling> {
    match op {
        "max-pool" => Some(Pooling::Max),
        "sum-pool" => Some(Pooling::Sum),
        _ => None,
    }
}

fn convolution_cost(call: &Extents) -> Cost {
    let depth: f64 = call.operands[1].shape[1..].iter().product();
    let flops = 2.0 * call.result.count() * depth;
    Cost::product(flops, call.traffic()) + Cost::arithmetic(WINDOW_WALK * flops)
}

fn pool_cost(call: &Extents) -> Cost {
    Cost::step(POOL_FLOPS * call.operands[0].count(), call.traffic())
}

/// Moving the channels of the images last, and those of the result back.
pub fn relayout_cost(call: &Extents) -> Cost {
    let relayout = |images: &Extent| {
        let order = Channels::First.storage_order(images.shape.len());
        view::transpose_cost(images, order)
    };
    relayout(&call.operands[0]) + relayout(&call.result)
}

fn build_convolution(planner: &mut Planner, id: NodeId, channels: Channels) -> Result<Step> {
    if let Some(step) = super::bf16::convolution(planner, id, channels)? {
        return Ok(step);
    }
    let args = planner.args(id);
    let weights = planner.operand(id, 1);
    let shape = planner.ty(weights).static_shape();
    let shape = shape.expect("the kernel has accepted the weights");
    let packing = Packing {
        shape: as_planes(&shape, 1),
        groups: args.size(5),
        exact: planner.exact,
    };
    let mut operands = vec![planner.operand(id, 0)];
    let mut filters = None;
    if planner.is_constant(weights) {
        let sources = [Value::from(weights), packing.groups.into()];
        filters = Some(planner.packed(sources, |planner| {
            let values = planner.tensor_of(weights)?;
            let filters = packing.pack(planner.cpu(), values.bytes());
            values.release();
            Ok(filters)
        })?);
    } else {
        operands.push(weights);
    }
    let epilogue = match channels {
        Channels::First => Epilogue::default(),
        Channels::Last => Epilogue::plan(planner, id, &mut operands)?,
    };
    let name = epilogue.name("conv");
    let convolution = Convolution {
        windows: Windows::new(shape[2..].to_vec(), args, channels),
        packing,
        filters,
        epilogue,
    };
    Ok(Step::running(name, operands, convolution))
}

fn build_pool(planner: &Planner, id: NodeId, op: &str, channels: Channels) -> Result<Step> {
    let args = planner.args(id);
    let pool = Pool {
        pooling: pooling(op).expect("the kernel has accepted the op"),
        windows: Windows::new(args.sizes(1), args, channels),
    };
    Ok(Step::running(op, planner.operands(id), pool))
}

/// A number for each axis of `[batch, channels, height, width]`. A signal is an image one pixel
/// high, with `height` there.
pub fn as_planes(numbers: &[usize], height: usize) -> [usize; 4] {
    match *numbers {
        [batch, channels, width] => [batch, channels, height, width],
        [batch, channels, height, width] => [batch, channels, height, width],
        _ => unreachable!("kernels take one or two spatial axes"),
    }
}

/// Where an op has the axis of channels, in its images and in its result.
#[derive(Clone, Copy)]
pub enum Channels {
    First,
    Last,
}

impl Channels {
    /// The axes in the order in which the loops take them: the batch, the spatial ones, the channels.
    pub fn storage_order(self, rank: usize) -> &'static [usize] {
        match self {
            Self::First if rank == 3 => &[0, 2, 1],
            Self::First => &[0, 2, 3, 1],
            Self::Last => &[0, 1, 2, 3][..rank],
        }
    }

    /// A number for each axis of `[batch, height, width, channels]`, with `height` for a signal.
    pub fn arrange(self, numbers: &[usize], height: usize) -> [usize; 4] {
        match *self.storage_order(numbers.len()) {
            [batch, x, channels] => [numbers[batch], height, numbers[x], numbers[channels]],
            [batch, y, x, channels] => [batch, y, x, channels].map(|axis| numbers[axis]),
            _ => unreachable!("kernels take one or two spatial axes"),
        }
    }
}

/// How a window slides along each spatial axis.
pub struct Windows {
    taps: Vec<usize>,
    strides: Vec<usize>,
    pads: Vec<Dim>,
    dilations: Vec<usize>,
    pub channels: Channels,
}

impl Windows {
    /// Convolutions and pools have their strides, pads and dilations in the same places.
    pub fn new(taps: Vec<usize>, args: Args, channels: Channels) -> Self {
        Self {
            taps,
            strides: args.sizes(2),
            pads: args.dims(3),
            dilations: args.sizes(4),
            channels,
        }
    }

    /// The first operand.
    fn images<'a>(&self, call: &Call<'a>) -> Images<'a> {
        let layout = call.layout(0);
        let values = call.operands[0].elements().get(layout.offset..);
        Images::strided(
            values.unwrap_or_default(),
            self.channels.arrange(&layout.shape, 1),
            self.channels.arrange(&layout.strides, 0),
        )
    }

    pub fn slides(&self, call: &Call) -> Result<[Slide; 2]> {
        let order = self.channels.storage_order(call.shape.len());
        let mut slides = [Slide::FLAT; 2];
        for (axis, slide) in slides[2 - self.taps.len()..].iter_mut().enumerate() {
            *slide = Slide {
                taps: self.taps[axis],
                stride: self.strides[axis],
                dilation: self.dilations[axis],
                before: call.size(&self.pads[axis])?,
                outputs: call.shape[order[axis + 1]],
            };
        }
        Ok(slides)
    }

    /// How the result lies.
    pub fn layout(&self, call: &Call) -> Layout {
        stored_as(call.shape, self.channels.storage_order(call.shape.len()))
    }
}

/// How weights become filters.
struct Packing {
    /// That of the weights.
    shape: [usize; 4],
    groups: usize,
    exact: bool,
}

impl Packing {
    fn pack(&self, cpu: &crate::kernel::Cpu, weights: &[u8]) -> Filters {
        Filters::pack_bytes(cpu, weights, self.shape, self.groups, self.exact)
    }
}

/// The operands are the images, the weights unless they are packed, and the epilogue's.
struct Convolution {
    windows: Windows,
    packing: Packing,
    filters: Option<Arc<Filters>>,
    epilogue: Epilogue,
}

impl Routine for Convolution {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let slides = self.windows.slides(call)?;
        let shape = self.windows.channels.arrange(&call.layout(0).shape, 1);
        check_padding(shape, slides)?;
        let packed;
        let filters = match &self.filters {
            Some(filters) => filters,
            None => {
                let weights = call.dense::<f32>(1)?;
                packed = self.packing.pack(call.cpu, bytemuck::cast_slice(&weights));
                &packed
            }
        };
        let images = self.windows.images(call);
        self.epilogue.with(call, |epilogue| {
            convolve(call.cpu, images, filters, slides, epilogue, floats(out));
        })?;
        Ok(self.windows.layout(call))
    }
}

/// The loops build the padded images, whose size a file could otherwise make anything.
pub fn check_padding(shape: [usize; 4], slides: [Slide; 2]) -> Result<()> {
    let [batch, height, width, channels] = shape.map(|size| size as f64);
    let [rows, columns] = slides.map(|slide| slide.extent().max(slide.before) as f64);
    let pixels = rows.max(height) * columns.max(width) - height * width;
    ensure!(
        batch * pixels * channels <= MAX_PADDING,
        Limit,
        "the padding adds over {MAX_PADDING} elements"
    );
    Ok(())
}

struct Pool {
    pooling: Pooling,
    windows: Windows,
}

impl Routine for Pool {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let images = self.windows.images(call);
        let slides = self.windows.slides(call)?;
        pool(call.cpu, self.pooling, images, slides, floats(out));
        Ok(self.windows.layout(call))
    }
}
