//! Products with weights of 2, 4 or 8 bits, which stay codes in memory.

use super::epilogue::{self, Epilogue};
use super::{Kernel, matmul};
use crate::error::Result;
use crate::kernel::MatrixMut;
use crate::kernel::gemm::{BlockMatrix, Blocks, Zeros, gemm_blocks, gemm_coarsely};
use crate::op::{NodeId, Value};
use crate::runtime::cost::{Cost, Extents};
use crate::runtime::planner::Planner;
use crate::runtime::site::Site;
use crate::runtime::step::Step;
use crate::tensor::DType;

/// The price of the arithmetic beside that of floats. It takes as long in fact, but no small saving
/// is worth expanding the weights to several times their memory.
const CODES_KEPT: f64 = 0.7;

pub fn kernels() -> Vec<Kernel> {
    vec![Kernel {
        op: "block-linear",
        accepts: |site| has_constant_blocks(site) && epilogue::accepts(site),
        cost: |call| cost(call) + epilogue::cost(call),
        build,
    }]
}

/// How many codes each element of a tensor of codes holds.
fn per_element(dtype: DType, bits: usize) -> usize {
    dtype.bits() / bits
}

fn has_constant_blocks(site: &Site) -> bool {
    let codes = site.operands[1];
    let bits = site.args.size(4);
    let are_constant = (1..4).all(|at| site.info(site.args.tensor(at)).foldable);
    let Some(shape) = codes.static_shape() else {
        return false;
    };
    let is_stored_so = match site.args.list(5).len() {
        0 => codes.dtype == DType::U8 || codes.dtype.bits() == bits,
        16 => codes.dtype == DType::U8 && bits == 4,
        _ => false,
    };
    let block = shape[2] * per_element(codes.dtype, bits);
    let depth = site.operands[0]
        .shape
        .last()
        .and_then(|depth| depth.as_size());
    are_constant
        && is_stored_so
        && matches!(bits, 2 | 4 | 8)
        && !shape.contains(&0)
        && block.is_multiple_of(Blocks::UNIT)
        && depth.is_some_and(|depth| depth.div_ceil(block) == shape[1])
}

fn cost(call: &Extents) -> Cost {
    let flops = 2.0 * call.result.count() * call.operands[0].width();
    Cost::product(flops, call.traffic()).times(CODES_KEPT)
}

fn build(planner: &mut Planner, id: NodeId) -> Result<Step> {
    let args = planner.args(id);
    let [inputs, codes, scales, zeros] = [0, 1, 2, 3].map(|at| planner.operand(id, at));
    let depth = planner
        .ty(inputs)
        .shape
        .last()
        .and_then(|depth| depth.as_size());
    let depth = depth.expect("the kernel has accepted the depth");
    let mut sources = [codes, scales, zeros].map(Value::from).to_vec();
    sources.extend([args.0[4].clone(), args.0[5].clone(), depth.into()]);
    let blocks = planner.packed(&sources[..], |planner| {
        let codes = planner.tensor_of(codes)?;
        let scales = planner.tensor_of(scales)?;
        let zeros = planner.tensor_of(zeros)?;
        let bits = args.size(4);
        let per_byte = per_element(codes.dtype(), bits);
        let levels: Vec<f32> = args
            .list(5)
            .iter()
            .filter_map(Value::as_float)
            .map(|level| level as f32)
            .collect();
        let each_zero = zeros.values();
        let matrix = BlockMatrix {
            shape: [depth, codes.shape()[0]],
            block: codes.shape()[2] * per_byte,
            codes: codes.bytes(),
            bits,
            per_byte,
            signed: matches!(codes.dtype(), DType::I8 | DType::I4 | DType::I2),
            scales: &scales.values(),
            zeros: match zeros.uniform() {
                Some(_) => Zeros::Same(each_zero[0]),
                None => Zeros::Each(&each_zero),
            },
            levels: levels.try_into().ok(),
        };
        let blocks = Blocks::pack(planner.cpu(), matrix);
        codes.release();
        scales.release();
        Ok(blocks)
    })?;
    let columns = planner.ty(codes).shape[0].as_size();
    let columns = columns.expect("a constant has a static shape");
    let is_coarse = args.flag(6) && !planner.exact;
    let gemm = if is_coarse {
        gemm_coarsely
    } else {
        gemm_blocks
    };
    let multiply: matmul::Multiply = Box::new(move |cpu, a, out, epilogue| {
        gemm(
            cpu,
            a,
            &blocks,
            MatrixMut::new(out, a.rows(), columns),
            epilogue,
        );
    });
    matmul::step(planner, id, "block-matmul", Some(multiply), Epilogue::plan)
}
