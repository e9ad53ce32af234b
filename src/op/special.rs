//! Ops with no relatives: determinants, the bits of numbers, and random draws.

use std::hash::{BuildHasher, RandomState};

use super::Sort::{self, Any, Dims, Tensor as Operand, Text};
use super::{Eval, Primitive, Type};
use crate::error::{Result, ensure};
use crate::random::Random;
use crate::tensor::{DType, Tensor, collect};

pub static OPS: &[Primitive] = &[
    Primitive {
        flops: |operands, _| operands[0].iter().chain(operands[0].last()).product(),
        ..Primitive::new(
            "determinant",
            "The determinant of each matrix in `[..., n, n]`.",
            &[("x", Operand)],
            |call| {
                let x = call.ty(0)?;
                let problem = || format!("{x} does not hold square matrices of floats");
                ensure!(x.rank() >= 2 && x.dtype.is_float(), Model, "{}", problem());
                let (batch, sides) = x.shape.split_at(x.rank() - 2);
                call.require_equal(&sides[0], &sides[1], problem)?;
                Ok(Type::new(x.dtype, batch.to_vec()))
            },
            determinants,
        )
    },
    Primitive::new(
        "bit-cast",
        "The same bits, read as another dtype of the same width.",
        &[("x", Operand), ("dtype", Sort::DType)],
        |call| {
            let x = call.ty(0)?;
            let dtype = call.dtype(1);
            ensure!(
                x.dtype.bits() == dtype.bits(),
                Model,
                "{} and {dtype} differ in width",
                x.dtype
            );
            Ok(Type { dtype, ..x })
        },
        |call| Tensor::from_shared(call.dtype, &call.shape, call.array(0).shared_bytes()),
    )
    .jumps(),
    Primitive {
        draws: true,
        ..Primitive::new(
            "noise",
            "`f64` numbers drawn evenly from 0 up to 1: the same in each run for a `seed`, new ones for `none`. \
             `name` tells one draw from another.",
            &[("shape", Dims), ("seed", Any), ("name", Text)],
            |call| Ok(Type::new(DType::F64, call.shape(0)?)),
            |call| {
                let seed = call.args.0[1].as_float().map(f64::to_bits);
                let mut random =
                    Random::new(seed.unwrap_or_else(|| RandomState::new().hash_one(())));
                Tensor::new(
                    &call.shape,
                    collect(call.count(), (0..call.count()).map(|_| random.unit()))?,
                )
            },
        )
    },
];

fn determinants(call: &Eval) -> Result<Tensor> {
    let mut x = call.array(0).widen::<f64>()?;
    let n = call.array(0).shape()[call.shape.len()];
    let each = (0..call.count()).map(|at| eliminate(&mut x[at * n * n..][..n * n], n));
    call.result(&collect(call.count(), each)?)
}

/// Gaussian elimination with row pivoting; the determinant is the product of the pivots.
fn eliminate(matrix: &mut [f64], n: usize) -> f64 {
    let mut determinant = 1.0;
    for step in 0..n {
        let magnitude = |row: &usize| matrix[row * n + step].abs().to_bits();
        let best = (step..n).max_by_key(magnitude).unwrap_or(step);
        if best != step {
            for column in 0..n {
                matrix.swap(step * n + column, best * n + column);
            }
            determinant = -determinant;
        }
        let pivot = matrix[step * n + step];
        determinant *= pivot;
        if pivot == 0.0 {
            continue;
        }
        for row in step + 1..n {
            let factor = matrix[row * n + step] / pivot;
            for column in step..n {
                matrix[row * n + column] -= factor * matrix[step * n + column];
            }
        }
    }
    determinant
}
