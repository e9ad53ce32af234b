//! Functions that read the types and the constants of tensors, and that make constants.

use super::{Function, function};
use crate::error::{ensure, error};
use crate::lang::apply::{Host, apply, array, constant, scalar};
use crate::lang::eval::{Outcome, Stuck};
use crate::lang::ops::Op;
use crate::lang::rules::Rules;
use crate::op::Sort::{self, Any, Axes, Bool, Dims, Float, Int, List, Tensor};
use crate::op::{Args, Info, Kind, SIZES, Type, Value};
use crate::tensor::DType;

/// `values` lists no more elements than this.
const MAX_LISTED: usize = 4096;

#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    function("shape", "x", &[Tensor], Dims, "The sizes of a tensor.", |host, args| Ok(ty(host, args)?.shape.clone().into())),
    function("rank", "x", &[Tensor], Int, "The number of its axes.", |host, args| Ok(ty(host, args)?.rank().into())),
    function("axes", "x", &[Tensor], Axes, "Its axes, in order.", |host, args| Ok(Value::list(0..ty(host, args)?.rank()))),
    function("dim", "x axis", &[Tensor, Int], Sort::Dim, "The size of an axis. A negative one counts from the end.", |host, args| {
        let ty = ty(host, args)?;
        let axis = args.int(1);
        let size = ty.shape.get((if axis < 0 { axis + ty.rank() as i64 } else { axis }) as usize);
        Ok(size.ok_or_else(|| error!(Model, "{ty} has no axis {axis}"))?.into())
    }),
    function("count", "x", &[Tensor], Sort::Dim, "The number of its elements.", |host, args| Ok(ty(host, args)?.count().into())),
    function("dtype", "x", &[Any], Sort::DType, "The dtype of a tensor or of an array.", |host, args| Ok(dtype(host, args)?.into())),
    function("is-float", "x", &[Any], Bool, "Whether a tensor or a dtype is a float of any width.",
        |host, args| Ok(dtype(host, args)?.is_float().into())),
    function("is-integer", "x", &[Any], Bool, "Whether it is an integer type; `bool` is not.",
        |host, args| Ok(dtype(host, args)?.is_integer().into())),
    function("is-complex", "x", &[Any], Bool, "Whether it is `c64` or `c128`.", |host, args| Ok(dtype(host, args)?.is_complex().into())),
    function("holds", "wide narrow", &[Sort::DType, Sort::DType], Bool, "Whether `wide` has every value of `narrow`.",
        |_, args| Ok(args.dtype(0).holds(args.dtype(1)).into())),
    function("lowest", "dtype", &[Sort::DType], Any, "The least finite value of a dtype.", |_, args| Ok(extreme(args.dtype(0), -1.0))),
    function("highest", "dtype", &[Sort::DType], Any, "The greatest finite value.", |_, args| Ok(extreme(args.dtype(0), 1.0))),

    function("is-constant", "x", &[Tensor], Bool, "Whether it is computed from constants alone, ahead of the runs.",
        |host, args| Ok(host.info(args.tensor(0)).foldable.into())),
    function("feeds", "x op position", &[Tensor, Sort::Text, Sort::Axis], Bool,
        "Whether the model computes from it that argument, counted from 0, of some op of that name.",
        |host, args| Ok(host.feeds(args.tensor(0), args.text(1), args.size(2)).into())),
    function("feeds-keys", "x", &[Tensor], Bool, "The same for the right operand of a product, such as attention's keys.",
        |host, args| Ok(host.feeds(args.tensor(0), "matmul", 1).into())),
    function("is-spectrum", "x", &[Tensor], Bool, "Whether its elements are results of Fourier transforms, or their parts.",
        |host, args| Ok(host.info(args.tensor(0)).is_spectrum.into())),
    function("values", "x", &[Any], List, "The elements of a small constant, or the sizes that a shape tensor holds.",
        |host, args| Ok(values(host, &args.0[0])?.into())),
    function("value", "x", &[Any], Any, "The one value that all its elements have.", |host, args| value(host, &args.0[0])),
    function("largest", "x", &[Tensor], Float, "The greatest magnitude among the elements of a constant; NaN counts as infinite.",
        |host, args| {
            if let Some(largest) = host.info(args.tensor(0)).recipe.as_ref().and_then(|recipe| recipe.largest()) {
                return Ok(largest.into());
            }
            let items = value(host, &args.0[0]).map(|one| vec![one]).or_else(|_| values(host, &args.0[0]))?;
            let magnitude = |item: &Value| item.as_float().filter(|x| !x.is_nan()).map_or(f64::INFINITY, f64::abs);
            Ok(items.iter().map(magnitude).fold(0.0, f64::max).into())
        }),
    function("near", "x number", &[Any, Float], Bool, "Whether that value is the number, give or take its dtype's rounding.",
        |host, args| {
            let tolerance = match dtype(host, args) {
                Ok(DType::F16) => 1e-3,
                Ok(DType::Bf16) => 4e-3,
                Ok(DType::F64) => 1e-12,
                _ => 1e-6,
            };
            let found = value(host, &args.0[0])?.as_float().ok_or(Stuck::Unknown("the value is not a constant"))?;
            Ok((found == args.float(1) || (found / args.float(1) - 1.0).abs() <= tolerance).into())
        }),
    function("const", "dtype shape values", &[Sort::DType, Dims, List], Tensor, "A tensor with these elements, which may be sizes.",
        |host, args| {
            let symbolic = args.list(2).iter().any(|item| item.as_dim().is_some() && item.as_int().is_none());
            if symbolic {
                return Ok(apply(host, &Op::primitive(SIZES), args.0.to_vec())?.into());
            }
            let shape = Type::new(args.dtype(0), args.dims(1)).static_shape();
            let shape = shape.ok_or(Stuck::Unknown("the shape of a constant has a symbol"))?;
            Ok(constant(host, array(args.dtype(0), &shape, args.list(2))?)?.into())
        }),
    function("fresh-name", "", &[], Sort::Text, "A new name, for a size that depends on data or for a random draw.",
        |host, _| host.fresh_name().ok_or(Stuck::Unknown("only the ops of a model take new names"))),
    function("apply", "op arguments", &[Sort::Text, List], Tensor, "The built-in op of that name, applied to the arguments.",
        |host, args| {
            let op = Rules::builtin().op(args.text(0))?;
            ensure!(op.kind() != Some(Kind::Declared), Rules, "`{}` cannot be applied", op.name());
            Ok(apply(host, &op, args.list(1).to_vec())?.into())
        }),
    function("scalar", "dtype number", &[Sort::DType, Any], Tensor, "A 0-D tensor.",
        |host, args| Ok(scalar(host, args.dtype(0), &args.0[1])?.into())),
];

fn ty<'h>(host: &'h dyn Host, args: Args) -> Outcome<&'h Type> {
    host.info(args.tensor(0))
        .ty
        .as_ref()
        .ok_or(Stuck::Unknown("the type of a tensor is not known"))
}

fn dtype(host: &dyn Host, args: Args) -> Outcome<DType> {
    match &args.0[0] {
        Value::DType(dtype) => Ok(*dtype),
        Value::Array(array) => Ok(array.dtype()),
        Value::Tensor(_) => Ok(ty(host, args)?.dtype),
        other => Err(error!(Model, "{other} has no dtype").into()),
    }
}

fn extreme(dtype: DType, sign: f64) -> Value {
    match dtype.range() {
        Some((least, _)) if sign < 0.0 => (least as i64).into(),
        // No number here holds the greatest `u64`, but -1 wraps to it.
        Some((_, most)) => (most as i64).into(),
        None => dtype
            .precision()
            .map(|(_, greatest)| sign * greatest)
            .into(),
    }
}

fn elements(array: &crate::Tensor) -> Outcome<Vec<Value>> {
    match array.dtype() {
        dtype if dtype.is_complex() || array.len() > MAX_LISTED => {
            Err(Stuck::Unknown("a constant is complex, or large"))
        }
        dtype if dtype.is_float() => {
            Ok(array.widen::<f64>()?.into_iter().map(Value::from).collect())
        }
        _ => {
            let integers = array
                .widen::<i128>()?
                .into_iter()
                .map(|value| i64::try_from(value).ok().map(Value::from));
            integers
                .collect::<Option<_>>()
                .ok_or(Stuck::Unknown("an integer is past 2^63"))
        }
    }
}

fn values(host: &dyn Host, x: &Value) -> Outcome<Vec<Value>> {
    let unknown = Stuck::Unknown("the elements of a tensor are not known");
    match x {
        Value::Array(array) => elements(array),
        Value::Tensor(id) => match (&host.info(*id).contents, &host.info(*id).constant) {
            (Some(contents), _) => Ok(contents
                .iter()
                .map(|dim| host.facts().simplify(dim).into())
                .collect()),
            (_, Some(array)) => elements(array),
            _ => Err(unknown),
        },
        Value::List(items) => Ok(items.to_vec()),
        Value::None => Err(unknown),
        number => Ok(vec![number.clone()]),
    }
}

fn value(host: &dyn Host, x: &Value) -> Outcome {
    let differ = Stuck::Unknown("the elements of a tensor are not all the same");
    match x.as_tensor().map(|id| host.info(id)) {
        Some(Info {
            fill: Some(fill), ..
        }) => return Ok(elements(fill)?.remove(0)),
        Some(Info {
            constant: Some(_), ..
        }) => return Err(differ),
        _ => {}
    }
    let values = values(host, x)?;
    values
        .first()
        .filter(|first| values.iter().all(|other| other == *first))
        .cloned()
        .ok_or(differ)
}
