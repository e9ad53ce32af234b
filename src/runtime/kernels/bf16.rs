//! Products and convolutions on the CPU's `bf16` instructions, for a caller who asks for that.
//!
//! Both operands are rounded, and the sums are `f32`. Only constant weights are worth it.

use std::sync::Arc;

use super::conv::{Channels, Windows, check_padding};
use super::epilogue::Epilogue;
use super::integer_conv::{pixels, window};
use super::matmul::Multiply;
use super::{floats, packing};
use crate::error::Result;
use crate::kernel::Layout;
use crate::kernel::conv::Slide;
use crate::kernel::narrow_conv::{NarrowFilters, Pixels, Window, convolve_bf16};
use crate::op::{NodeId, Value};
use crate::runtime::call::Call;
use crate::runtime::planner::Planner;
use crate::runtime::step::{Routine, Step};

/// With fewer weights, little time goes into the product, and it may well be a transform of
/// coordinates or colours, which needs its digits.
const MIN_WEIGHTS: usize = 256;

fn is_wanted(planner: &Planner, weights: NodeId) -> bool {
    let count = planner.ty(weights).count().as_size();
    planner.machine.bf16 && planner.is_constant(weights) && count >= Some(MIN_WEIGHTS)
}

/// The product with the right operand of the node `id`, if that is to be in `bf16`.
pub fn product(planner: &mut Planner, id: NodeId) -> Result<Option<Multiply>> {
    let weights = planner.operand(id, 1);
    if planner.is_constant(id) || !is_wanted(planner, weights) {
        return Ok(None);
    }
    let [depth, columns] = packing::shape(planner, weights);
    let filters = planner.packed(weights, |planner| {
        let mut matrix = planner.value_of(weights)?;
        let rank = matrix.layout.rank();
        matrix.layout.shape.swap(rank - 2, rank - 1);
        matrix.layout.strides.swap(rank - 2, rank - 1);
        let rows = matrix.to_tensor(planner.cpu())?;
        let filters = NarrowFilters::of_bf16(
            planner.cpu(),
            rows.bytes(),
            Window::pointwise(columns, depth),
        );
        matrix.data.release();
        Ok(filters)
    })?;
    Ok(Some(Box::new(move |cpu, a, out, epilogue| {
        let pixels = Pixels {
            values: a.values(),
            shape: [1, 1, a.rows(), depth],
            strides: [0, 0, a.row_stride(), a.column_stride()],
        };
        let across = Slide {
            outputs: a.rows(),
            ..Slide::FLAT
        };
        convolve_bf16(cpu, pixels, &filters, [Slide::FLAT, across], *epilogue, out);
    })))
}

/// The step of a convolution, if that is to be in `bf16`. Winograd's algorithm saves more in `f32`, and
/// a grouped convolution has too little arithmetic to gain.
pub fn convolution(planner: &mut Planner, id: NodeId, channels: Channels) -> Result<Option<Step>> {
    let args = planner.args(id);
    let weights = planner.operand(id, 1);
    let shape = planner.ty(weights).static_shape();
    let shape = shape.expect("the kernel has accepted the weights");
    let window = window(&shape, args);
    if planner.is_constant(id)
        || !is_wanted(planner, weights)
        || window.groups > 1
        || window.suits_winograd()
    {
        return Ok(None);
    }
    let sources = [Value::from(weights), args.0[2].clone(), args.0[4].clone()];
    let filters = planner.packed(sources, |planner| {
        let values = planner.tensor_of(weights)?;
        let filters = NarrowFilters::of_bf16(planner.cpu(), values.bytes(), window);
        values.release();
        Ok(filters)
    })?;
    let mut operands = vec![planner.operand(id, 0)];
    let epilogue = match channels {
        Channels::First => Epilogue::default(),
        Channels::Last => Epilogue::plan(planner, id, &mut operands)?,
    };
    let name = epilogue.name("bf16 conv");
    let convolution = Convolution {
        windows: Windows::new(shape[2..].to_vec(), args, channels),
        filters,
        epilogue,
    };
    Ok(Some(Step::running(name, operands, convolution)))
}

/// The operands are the images, and the epilogue's.
struct Convolution {
    windows: Windows,
    filters: Arc<NarrowFilters>,
    epilogue: Epilogue,
}

impl Routine for Convolution {
    fn run(&self, call: &Call, out: &mut [u8]) -> Result<Layout> {
        let slides = self.windows.slides(call)?;
        let pixels = pixels(call, self.windows.channels);
        check_padding(pixels.shape, slides)?;
        self.epilogue.with(call, |epilogue| {
            convolve_bf16(
                call.cpu,
                pixels,
                &self.filters,
                slides,
                epilogue,
                floats(out),
            );
        })?;
        Ok(self.windows.layout(call))
    }
}
