//! Ops without operands, and the stand-ins for tensors that come from outside.

use super::Sort::{self, Any, Array, Dim, Dims, Int, Text};
use super::{Eval, Infer, Kind, Primitive, Type};
use crate::error::{Result, bail, ensure};
use crate::tensor::{DType, Tensor, collect};

pub const INPUT: &str = "input";
pub const RESULT: &str = "result";
pub const CONSTANT: &str = "constant";
pub const SIZES: &str = "sizes";

pub static OPS: &[Primitive] = &[
    Primitive::new(
        INPUT,
        "An input of the graph. Its dtype and shape may be `none`.",
        &[("name", Text), ("dtype", Any), ("shape", Any)],
        declared,
        from_outside,
    )
    .only(Kind::Declared),
    Primitive::new(
        RESULT,
        "One result of a foreign op. Its dtype and shape may be `none`.",
        &[
            ("call", Sort::Tensor),
            ("index", Int),
            ("dtype", Any),
            ("shape", Any),
        ],
        declared,
        from_outside,
    )
    .only(Kind::Declared),
    Primitive::new(
        CONSTANT,
        "Fixed data.",
        &[("data", Array)],
        |call| Ok(Type::of(call.array(0))),
        |call| Ok(call.array(0).clone()),
    )
    .only(Kind::Source),
    Primitive {
        contents: |call, _| Some(call.dims(2)),
        ..Primitive::new(
            SIZES,
            "A tensor whose elements are the values of dims.",
            &[
                ("dtype", Sort::DType),
                ("shape", Sort::Ints),
                ("values", Dims),
            ],
            |call| {
                let ty = Type::new(call.dtype(0), call.shape(1)?);
                let count = call.list(2).len();
                ensure!(
                    ty.count() == count.into(),
                    Model,
                    "{ty} does not hold {count} values"
                );
                Ok(ty)
            },
            |call| call.result(&call.each(2, |values, at| i128::from(values.int(at)))),
        )
        .only(Kind::Source)
    },
    Primitive::new(
        "iota",
        "The `i64` vector `0, 1, ..., count - 1`.",
        &[("count", Dim)],
        |call| {
            let count = call.dim(0);
            call.require(count.at_least(0), || {
                format!("the count {count} is negative")
            })?;
            Ok(Type::new(DType::I64, vec![count.clone()]))
        },
        |call| Tensor::new(&call.shape, collect(call.count(), 0..call.int(0))?),
    )
    .only(Kind::Source),
];

fn declared(call: &mut Infer) -> Result<Type> {
    let at = call.args.0.len() - 2;
    let valid = Sort::DType.admits(&call.args.0[at]) && Dims.admits(&call.args.0[at + 1]);
    ensure!(valid, Model, "expected a dtype and a list of sizes");
    Ok(Type::new(call.dtype(at), call.shape(at + 1)?))
}

fn from_outside(call: &Eval) -> Result<Tensor> {
    bail!(
        Run,
        "`{}` has a value only within a run of its graph",
        call.op.name
    )
}
