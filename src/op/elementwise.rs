//! Ops that work element by element, with NumPy's broadcasting. Operands share one dtype.

use super::{Args, Complex, Context, Eval, Exactness, Infer, Kind, Primitive, Scalar, Sort, Type};
use crate::dim::{Dim, Facts, Relation};
use crate::error::{Result, ensure, error};
use crate::tensor::{DType, Domain, Tensor, Wide, allocate, broadcast_offsets, in_domain};

const NONE: Scalar = Scalar::NONE;

pub const ADD: Scalar = Scalar {
    integer: Some(|a, b| Some(a.wrapping_add(b))),
    real: Some(|a, b| a + b),
    complex: Some(|a, b| a + b),
    dim: |_, a, b| Some(a + b),
    ..NONE
};

pub const MUL: Scalar = Scalar {
    integer: Some(|a, b| Some(a.wrapping_mul(b))),
    real: Some(|a, b| a * b),
    complex: Some(|a, b| a * b),
    dim: |_, a, b| Some(a * b),
    ..NONE
};

pub const MAXIMUM: Scalar = Scalar {
    integer: Some(|a, b| Some(a.max(b))),
    real: Some(|a, b| if a.is_nan() || a > b { a } else { b }),
    boolean: true,
    dim: |_, a, b| Some(a.maximum(b)),
    ..NONE
};

pub const MINIMUM: Scalar = Scalar {
    integer: Some(|a, b| Some(a.min(b))),
    real: Some(|a, b| if a.is_nan() || a < b { a } else { b }),
    boolean: true,
    dim: |_, a, b| Some(a.minimum(b)),
    ..NONE
};

#[rustfmt::skip]
pub static OPS: &[Primitive] = &[
    commutative(binary("add", "`a + b`. Integers wrap.", ADD).exact()),
    binary("sub", "`a - b`.", Scalar {
        integer: Some(|a, b| Some(a - b)),
        real: Some(|a, b| a - b),
        complex: Some(|a, b| a - b),
        dim: |_, a, b| Some(a - b),
        ..NONE
    }).exact(),
    commutative(binary("mul", "`a * b`.", MUL).exact()),
    binary("div", "`a / b`. Integers truncate toward zero, and fail on a zero divisor.", Scalar {
        integer: Some(i128::checked_div),
        real: Some(|a, b| a / b),
        complex: Some(|a, b| if b.im == 0.0 { a / b.re } else { a / b }),
        dim: truncated_quotient,
        ..NONE
    }).exact(),
    binary("mod", "The remainder with the sign of `b`, as in Python.", Scalar {
        integer: Some(|a, b| Some((a.checked_rem(b)? + b) % b)),
        real: Some(|a, b| match a % b {
            0.0 => 0f64.copysign(b),
            rest if (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        }),
        dim: |_, a, b| if b.is(0) { None } else { Some(a.modulo(b)) },
        ..NONE
    }).jumps(),
    binary("rem", "The remainder with the sign of `a`, as in C.", Scalar {
        integer: Some(i128::checked_rem),
        real: Some(|a, b| a % b),
        dim: |facts, a, b| Some(a - truncated_quotient(facts, a, b)? * b),
        ..NONE
    }).jumps(),
    Primitive {
        exactness: power_exactness,
        ..binary("pow", "`a` to the power `b`.", Scalar {
            integer: Some(integer_power),
            // A square is rounded once, which `powf` does not promise.
            real: Some(|a, b| if b == 2.0 { a * a } else { a.powf(b) }),
            complex: Some(Complex::powc),
            ..NONE
        })
    },
    commutative(binary("maximum", "The larger operand, or NaN if either is.", MAXIMUM).exact()),
    commutative(binary("minimum", "The smaller operand, or NaN if either is.", MINIMUM).exact()),
    binary("atan2", "The angle of the point `(b, a)`.", real(f64::atan2)).jumps(),

    commutative(predicate(binary("equal", "`a == b`.", Scalar {
        integer: Some(|a, b| Some((a == b).into())),
        real: Some(|a, b| (a == b).into()),
        complex: Some(|a, b| f64::from(a == b).into()),
        boolean: true,
        dim: |facts, a, b| truth(facts, a.equals(b)),
    }).jumps())),
    predicate(binary("less", "`a < b`.", Scalar {
        integer: Some(|a, b| Some((a < b).into())),
        real: Some(|a, b| (a < b).into()),
        dim: |facts, a, b| truth(facts, b.at_most(a).negated()),
        ..NONE
    }).jumps()),
    predicate(binary("less-equal", "`a <= b`.", Scalar {
        integer: Some(|a, b| Some((a <= b).into())),
        real: Some(|a, b| (a <= b).into()),
        dim: |facts, a, b| truth(facts, a.at_most(b)),
        ..NONE
    }).jumps()),
    predicate(unary("is-nan", "Whether `x` is NaN.", real(|x, _| x.is_nan().into())).exact()),

    commutative(binary("bit-and", "Bitwise and; for `bool`, the logical one.", bits(|a, b| Some(a & b))).exact()),
    commutative(binary("bit-or", "Bitwise or; for `bool`, the logical one.", bits(|a, b| Some(a | b))).exact()),
    commutative(binary("bit-xor", "Bitwise exclusive or; for `bool`, the logical one.", bits(|a, b| Some(a ^ b))).exact()),
    binary("shift-left", "`a << b`. Shifting by less than 0 or past the width gives 0.", Scalar {
        integer: Some(|a, b| Some(if (0..64).contains(&b) { a << b } else { 0 })),
        ..NONE
    }).exact(),
    binary("shift-right", "`a >> b`. Shifting by less than 0 or past the width leaves the sign.", Scalar {
        integer: Some(|a, b| Some(a >> if (0..64).contains(&b) { b } else { 64 })),
        ..NONE
    }).exact(),

    unary("neg", "`-x`.", Scalar {
        integer: Some(|x, _| Some(-x)),
        real: Some(|x, _| -x),
        complex: Some(|x, _| -x),
        dim: |_, x, _| Some(-x),
        ..NONE
    }).exact(),
    to_real(unary("abs", "The magnitude, which is real.", Scalar {
        integer: Some(|x, _| Some(x.abs())),
        real: Some(|x, _| x.abs()),
        complex: Some(|x, _| x.norm().into()),
        dim: |_, x, _| Some(x.maximum(&-x)),
        ..NONE
    }).exact()),
    unary("sign", "-1, 0 or 1, or NaN for NaN.", Scalar {
        integer: Some(|x, _| Some(x.signum())),
        real: Some(|x, _| if x == 0.0 { 0.0 } else { x.signum() }),
        ..NONE
    }).jumps(),
    unary("floor", "Rounds down.", real(|x, _| x.floor())).jumps(),
    unary("ceil", "Rounds up.", real(|x, _| x.ceil())).jumps(),
    unary("round", "Rounds to the nearest integer, halves to the even one.", real(|x, _| x.round_ties_even())).jumps(),
    unary("sqrt", "The square root.", analytic(|x, _| x.sqrt(), |x, _| x.sqrt())).exact(),
    unary("exp", "`e` to the power `x`.", analytic(|x, _| x.exp(), |x, _| x.exp())),
    unary("log", "The natural logarithm.", analytic(|x, _| x.ln(), |x, _| x.ln())),
    unary("expm1", "`exp(x) - 1`, accurate near 0.", real(|x, _| x.exp_m1())),
    unary("log1p", "`log(1 + x)`, accurate near 0.", real(|x, _| x.ln_1p())),
    unary("erf", "The error function.", real(|x, _| libm::erf(x))),
    unary("sin", "The sine.", analytic(|x, _| x.sin(), |x, _| x.sin())),
    unary("cos", "The cosine.", analytic(|x, _| x.cos(), |x, _| x.cos())),
    unary("tan", "The tangent.", real(|x, _| x.tan())),
    unary("asin", "The inverse sine.", real(|x, _| x.asin())),
    unary("acos", "The inverse cosine.", real(|x, _| x.acos())),
    unary("atan", "The inverse tangent.", real(|x, _| x.atan())),
    unary("sinh", "The hyperbolic sine.", real(|x, _| x.sinh())),
    unary("cosh", "The hyperbolic cosine.", real(|x, _| x.cosh())),
    unary("tanh", "The hyperbolic tangent.", real(|x, _| x.tanh())),
    unary("asinh", "The inverse hyperbolic sine.", real(|x, _| libm::asinh(x))),
    unary("acosh", "The inverse hyperbolic cosine.", real(|x, _| libm::acosh(x))),
    unary("atanh", "The inverse hyperbolic tangent.", real(|x, _| libm::atanh(x))),

    to_real(unary("real", "The real part.", analytic(|x, _| x, |x, _| x.re.into())).exact()),
    to_real(unary("imag", "The imaginary part.", analytic(|_, _| 0.0, |x, _| x.im.into())).exact()),
    unary("conj", "The complex conjugate.", analytic(|x, _| x, |x, _| x.conj())).exact(),
    Primitive {
        infer: |call| {
            let ty = same_dtype(call)?;
            let dtype = ty.dtype.complex().ok_or_else(|| error!(Model, "no complex type has {} parts", ty.dtype))?;
            Ok(Type { dtype, ..ty })
        },
        eval: |call| combine(call, |a: Complex, b| Some(Complex::new(a.re, b.re))),
        ..binary("complex", "The complex number `a + b i`.", real(|a, _| a)).exact()
    },

    Primitive {
        kind: Kind::Elementwise,
        exactness: |_, args| if args.dtype(1).range().is_some() { Exactness::Jumps } else { Exactness::Exact },
        contents: |call, _| {
            let convert = |dim: &Dim| match call.dtype(1) {
                DType::Bool => truth(call.facts(), dim.equals(&0.into()).negated()),
                _ => Some(dim.clone()),
            };
            call.contents(0)?.1.iter().map(convert).collect()
        },
        ..Primitive::new(
            "cast",
            "Converts: floats truncate toward zero to integers, integers wrap, and all but 0 is true.",
            &[("x", Sort::Tensor), ("dtype", Sort::DType)],
            |call| Ok(Type { dtype: call.dtype(1), ..call.ty(0)? }),
            |call| call.array(0).cast(call.dtype),
        )
    },
    Primitive {
        kind: Kind::Elementwise,
        contents: |call, shape| {
            let [condition, a, b] = [0, 1, 2].map(|at| spread(call, at, shape));
            let options = a?.into_iter().zip(b?);
            let choose = |(truth, (a, b)): (Dim, _)| Some(if truth.as_int()? != 0 { a } else { b });
            condition?.into_iter().zip(options).map(choose).collect()
        },
        ..Primitive::new(
            "where",
            "`a` where the condition is true, and `b` elsewhere.",
            &[("condition", Sort::Tensor), ("a", Sort::Tensor), ("b", Sort::Tensor)],
            |call| {
                let condition = call.ty(0)?;
                let a = call.ty(1)?;
                let b = call.ty(2)?;
                ensure!(condition.dtype == DType::Bool, Model, "the condition is {condition}, not bool");
                let shape = call.broadcast(&a.shape, &b.shape)?;
                Ok(Type::new(call.common_dtype([&a, &b])?, call.broadcast(&shape, &condition.shape)?))
            },
            choose,
        ).exact()
    },
];

const fn unary(name: &'static str, doc: &'static str, scalar: Scalar) -> Primitive {
    Primitive {
        params: &[("x", Sort::Tensor)],
        ..binary(name, doc, scalar)
    }
}

const fn binary(name: &'static str, doc: &'static str, scalar: Scalar) -> Primitive {
    let params = &[("a", Sort::Tensor), ("b", Sort::Tensor)];
    Primitive {
        kind: Kind::Elementwise,
        scalar,
        contents,
        ..Primitive::new(name, doc, params, same_dtype, eval)
    }
}

const fn commutative(op: Primitive) -> Primitive {
    Primitive {
        commutes: true,
        ..op
    }
}

const fn predicate(op: Primitive) -> Primitive {
    Primitive {
        infer: |call| {
            Ok(Type {
                dtype: DType::Bool,
                ..same_dtype(call)?
            })
        },
        ..op
    }
}

const fn to_real(op: Primitive) -> Primitive {
    Primitive {
        infer: |call| {
            same_dtype(call).map(|ty| Type {
                dtype: ty.dtype.real(),
                ..ty
            })
        },
        ..op
    }
}

const fn real(function: fn(f64, f64) -> f64) -> Scalar {
    Scalar {
        real: Some(function),
        ..NONE
    }
}

const fn analytic(
    function: fn(f64, f64) -> f64,
    complex: fn(Complex, Complex) -> Complex,
) -> Scalar {
    Scalar {
        complex: Some(complex),
        ..real(function)
    }
}

const fn bits(function: fn(i128, i128) -> Option<i128>) -> Scalar {
    Scalar {
        integer: Some(function),
        boolean: true,
        ..NONE
    }
}

fn truth(facts: &Facts, relation: Relation) -> Option<Dim> {
    facts
        .verdict(relation)
        .known()
        .map(|holds| i64::from(holds).into())
}

fn truncated_quotient(facts: &Facts, a: &Dim, b: &Dim) -> Option<Dim> {
    let positive_part = |dim: &Dim| facts.simplify(&dim.maximum(&0.into()));
    if b.is(0) || !facts.proves(b.at_least(0)) {
        return None;
    }
    // One of the two parts is 0, and rounding the other down rounds toward zero.
    Some(positive_part(a).floor_div(b) - positive_part(&-a).floor_div(b))
}

/// A square is a product. Other powers are approximated.
fn power_exactness(context: &dyn Context, args: Args) -> Exactness {
    let exponent = context.info(args.tensor(1)).fill.as_ref();
    match exponent
        .and_then(|fill| fill.widen::<f64>().ok())
        .as_deref()
    {
        Some([2.0]) => Exactness::Exact,
        _ => Exactness::Inexact,
    }
}

fn integer_power(base: i128, exponent: i128) -> Option<i128> {
    // Squares and multiplies, from the exponent's highest bit down.
    let mut power = 1i128;
    for bit in (0..64).rev() {
        power = power.wrapping_mul(power);
        if exponent.abs() >> bit & 1 == 1 {
            power = power.wrapping_mul(base);
        }
    }
    match base {
        0 if exponent < 0 => None,
        ..=-2 | 2.. if exponent < 0 => Some(0),
        _ => Some(power),
    }
}

fn same_dtype(call: &mut Infer) -> Result<Type> {
    let mut ty = call.ty(0)?;
    ensure!(
        call.op.scalar.takes(ty.dtype),
        Model,
        "`{}` does not take {}",
        call.op.name,
        ty.dtype
    );
    if call.args.0.len() == 2 {
        let other = call.ty(1)?;
        call.common_dtype([&ty, &other])?;
        ty.shape = call.broadcast(&ty.shape, &other.shape)?;
    }
    Ok(ty)
}

/// The contents of an operand, broadcast to `shape`.
fn spread(call: &Infer, at: usize, shape: &[usize]) -> Option<Vec<Dim>> {
    let (own, contents) = call.contents(at)?;
    Some(
        broadcast_offsets(&own, shape)
            .map(|offset| contents[offset].clone())
            .collect(),
    )
}

fn contents(call: &Infer, shape: &[usize]) -> Option<Vec<Dim>> {
    let a = spread(call, 0, shape)?;
    let b = spread(call, call.args.0.len() - 1, shape)?;
    a.iter()
        .zip(&b)
        .map(|(a, b)| (call.op.scalar.dim)(call.facts(), a, b))
        .collect()
}

fn eval(call: &Eval) -> Result<Tensor> {
    let Scalar {
        integer,
        real,
        complex,
        ..
    } = call.op.scalar;
    match call.array(0).dtype().domain() {
        Domain::Integer => combine(call, |a, b| integer?(a, b)),
        Domain::Real => combine(call, |a, b| Some(real?(a, b))),
        Domain::Complex => combine(call, |a, b| Some(complex?(a, b))),
    }
}

fn combine<W: Wide>(call: &Eval, function: impl Fn(W, W) -> Option<W>) -> Result<Tensor> {
    let a = call.array(0);
    let b = call.array(call.args.0.len() - 1);
    let left = a.widen::<W>()?;
    let right = b.widen::<W>()?;
    let mut values = allocate(call.count())?;
    for (i, j) in
        broadcast_offsets(a.shape(), &call.shape).zip(broadcast_offsets(b.shape(), &call.shape))
    {
        values.push(
            function(left[i], right[j]).ok_or_else(|| error!(Run, "integer division by zero"))?,
        );
    }
    call.result(&values)
}

fn choose(call: &Eval) -> Result<Tensor> {
    let [condition, a, b] =
        [0, 1, 2].map(|at| broadcast_offsets(call.array(at).shape(), &call.shape));
    let truths = call.array(0).bytes();
    in_domain!(call.dtype, W => {
        let yes = call.array(1).widen::<W>()?;
        let no = call.array(2).widen::<W>()?;
        let chosen = condition.zip(a.zip(b)).map(|(c, (i, j))| if truths[c] != 0 { yes[i] } else { no[j] });
        call.result(&crate::tensor::collect(call.count(), chosen)?)
    })
}
