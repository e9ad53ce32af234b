//! Arithmetic and comparisons, on sizes and on floats.

use super::{Function, function};
use crate::dim::{Dim, Facts, Operator, Relation, Verdict};
use crate::error::{ensure, error};
use crate::lang::apply::Host;
use crate::lang::eval::{Outcome, Stuck};
use crate::op::Sort::{self, Any, Bool, Float};
use crate::op::{Args, Value};

#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    function("+", "a b...", &[Any, Any], Any, "The sum of sizes, or of floats.",
        |host, args| arithmetic(host, args, Operator::Add, |a, b| a + b)),
    function("-", "a b", &[Any, Any], Any, "The difference.", |_, args| match args.0 {
        [Value::Dim(a), Value::Dim(b)] => Ok((a - b).into()),
        _ => floats(args, |a, b| a - b),
    }),
    function("*", "a b...", &[Any, Any], Any, "The product.",
        |host, args| arithmetic(host, args, Operator::Mul, |a, b| a * b)),
    function("/", "a b", &[Float, Float], Float, "The quotient, as a float.", |_, args| floats(args, |a, b| a / b)),
    function("//", "a b", &[Sort::Dim, Sort::Dim], Sort::Dim, "The quotient of sizes, rounded down.",
        |host, args| divide(host, args, Operator::Div)),
    function("%", "a b", &[Sort::Dim, Sort::Dim], Sort::Dim, "The remainder, with the sign of `b`.",
        |host, args| divide(host, args, Operator::Mod)),
    function("min", "a b...", &[Any, Any], Any, "The smallest.",
        |host, args| arithmetic(host, args, Operator::Min, f64::min)),
    function("max", "a b...", &[Any, Any], Any, "The largest.",
        |host, args| arithmetic(host, args, Operator::Max, f64::max)),
    function("broadcast", "a b...", &[Sort::Dim, Sort::Dim], Sort::Dim, "The size that sizes broadcast to.",
        |host, args| arithmetic(host, args, Operator::Broadcast, f64::max)),
    function("unwrapped", "size", &[Sort::Dim], Sort::Dim, "A size that was computed in `i32`, as if that had not wrapped.",
        |_, args| Ok(args.dim(0).unwrapped().into())),
    function("int", "number", &[Float], Sort::Int, "The number, truncated toward zero.",
        |_, args| Ok((args.float(0) as i64).into())),

    function("=", "a b", &[Any, Any], Bool, "Whether two values are equal; lists, item by item.",
        |host, args| decided(equal(host.facts(), &args.0[0], &args.0[1]))),
    function("!=", "a b", &[Any, Any], Bool, "Whether they differ.",
        |host, args| decided(!equal(host.facts(), &args.0[0], &args.0[1]))),
    function("<", "a b", &[Any, Any], Bool, "Less than.", |host, args| compare(host, args, "<", f64::lt)),
    function("<=", "a b", &[Any, Any], Bool, "At most.", |host, args| compare(host, args, "<=", f64::le)),
    function(">", "a b", &[Any, Any], Bool, "Greater than.", |host, args| compare(host, args, ">", f64::gt)),
    function(">=", "a b", &[Any, Any], Bool, "At least.", |host, args| compare(host, args, ">=", f64::ge)),
    function("not", "guard", &[Bool], Bool, "The opposite; unknown stays unknown.", |_, args| Ok((!args.flag(0)).into())),
    function("setting", "name", &[Sort::Text], Any, "A setting of the target, such as `\"opset\"`, or `none`.",
        |host, args| Ok(host.setting(args.text(0)).unwrap_or_default())),
];

pub fn decided(verdict: Verdict) -> Outcome {
    verdict
        .known()
        .map(Value::from)
        .ok_or(Stuck::Unknown("the sizes prove neither answer"))
}

pub fn equal(facts: &Facts, a: &Value, b: &Value) -> Verdict {
    match (a, b) {
        (Value::Dim(a), Value::Dim(b)) if a != b || a.overflowed() => facts.verdict(a.equals(b)),
        (Value::List(a), Value::List(b)) if a.len() == b.len() => {
            let verdicts = a.iter().zip(b.iter()).map(|(a, b)| equal(facts, a, b));
            verdicts.fold(Verdict::Proved, |all, one| match all {
                Verdict::Proved => one,
                _ if one == Verdict::Refuted => one,
                _ => all,
            })
        }
        // Two tensors may hold the same data without being known to.
        (Value::Tensor(a), Value::Tensor(b)) if a != b => Verdict::Unknown,
        (Value::Float(_), Value::Float(_) | Value::Dim(_)) | (Value::Dim(_), Value::Float(_)) => a
            .as_float()
            .zip(b.as_float())
            .map_or(Verdict::Unknown, |(a, b)| (a == b).into()),
        _ => (a == b).into(),
    }
}

fn float(value: &Value) -> Outcome<f64> {
    value.as_float().ok_or_else(|| match value {
        Value::Dim(_) => Stuck::Unknown("a size is not a constant"),
        other => error!(Rules, "expected a number, not {other}").into(),
    })
}

fn floats(args: Args, combine: fn(f64, f64) -> f64) -> Outcome {
    let first = float(&args.0[0])?;
    args.0[1..]
        .iter()
        .try_fold(first, |total, arg| Ok(combine(total, float(arg)?)))
        .map(Value::from)
}

fn arithmetic(
    host: &dyn Host,
    args: Args,
    operator: Operator,
    combine: fn(f64, f64) -> f64,
) -> Outcome {
    match args
        .0
        .iter()
        .map(|arg| arg.as_dim().cloned())
        .collect::<Option<Vec<Dim>>>()
    {
        Some(dims) => Ok(host.facts().simplify(&operator.apply(&dims)).into()),
        None => floats(args, combine),
    }
}

fn divide(host: &dyn Host, args: Args, operator: Operator) -> Outcome {
    ensure!(!args.dim(1).is(0), Model, "a size is divided by zero");
    arithmetic(host, args, operator, f64::max)
}

fn compare(host: &dyn Host, args: Args, sign: &str, holds: fn(&f64, &f64) -> bool) -> Outcome {
    match args.0[0]
        .as_dim()
        .zip(args.0[1].as_dim())
        .and_then(|(a, b)| Relation::written(a, sign, b))
    {
        Some(relation) => decided(host.facts().verdict(relation)),
        None => Ok(holds(&float(&args.0[0])?, &float(&args.0[1])?).into()),
    }
}
