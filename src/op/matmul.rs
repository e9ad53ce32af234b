//! The matrix product.

use super::{Eval, Infer, Primitive, Sort, Type};
use crate::dim::show_shape;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Tensor, Wide, broadcast_offsets, collect, in_domain};

pub static OPS: &[Primitive] = &[Primitive {
    flops: |operands, result| {
        2.0 * result.iter().product::<f64>() * operands[0].last().unwrap_or(&1.0)
    },
    ..Primitive::new(
        "matmul",
        "The product of `[..., m, k]` and `[..., k, n]`, with the leading axes broadcast. Integers wrap.",
        &[("a", Sort::Tensor), ("b", Sort::Tensor)],
        infer,
        |call| in_domain!(call.dtype, W => eval::<W>(call)),
    )
}];

fn infer(call: &mut Infer) -> Result<Type> {
    let a = call.ty(0)?;
    let b = call.ty(1)?;
    let dtype = call.common_dtype([&a, &b])?;
    let (Some((a_batch, [rows, inner])), Some((b_batch, [depth, columns]))) =
        (a.shape.split_last_chunk(), b.shape.split_last_chunk())
    else {
        crate::error::bail!(Model, "{a} and {b} are not both matrices or stacks of them");
    };
    ensure!(dtype != DType::Bool, Model, "`matmul` does not take bool");
    call.require_equal(inner, depth, || {
        let a = show_shape(&a.shape);
        let b = show_shape(&b.shape);
        format!("inner dimensions differ: {inner} in {a}, {depth} in {b}")
    })?;
    let mut shape = call.broadcast(a_batch, b_batch)?;
    shape.extend([rows.clone(), columns.clone()]);
    Ok(Type::new(dtype, shape))
}

fn eval<W: Wide>(call: &Eval) -> Result<Tensor> {
    let a = call.array(0);
    let b = call.array(1);
    let (batch, &[rows, columns]) = call
        .shape
        .split_last_chunk()
        .expect("the result is a matrix");
    let depth = a.shape()[a.shape().len() - 1];
    let [from_a, from_b] =
        [a, b].map(|x| broadcast_offsets(&x.shape()[..x.shape().len() - 2], batch));
    let a = a.widen::<W>()?;
    let b = b.widen::<W>()?;
    let mut result = collect(
        call.count(),
        std::iter::repeat_n(W::default(), call.count()),
    )?;
    for (matrix, (from_a, from_b)) in result
        .chunks_mut((rows * columns).max(1))
        .zip(from_a.zip(from_b))
    {
        for (row, sums) in matrix.chunks_mut(columns).enumerate() {
            for k in 0..depth {
                let factor = a[(from_a * rows + row) * depth + k];
                for (sum, &other) in sums.iter_mut().zip(&b[(from_b * depth + k) * columns..]) {
                    *sum = sum.plus_product(factor, other);
                }
            }
        }
    }
    call.result(&result)
}
