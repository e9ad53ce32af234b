//! Functions on lists: shapes, axes and orders of axes.

use super::einsum::subscripts;
use super::numbers::{decided, equal};
use super::{Function, function};
use crate::dim::{Dim, Verdict};
use crate::error::{Result, ensure, error};
use crate::lang::eval::MAX_ITEMS;
use crate::op::Sort::{self, Any, Axes, Axis, Bool, Dims, Int, Ints, List};
use crate::op::{Args, Value};

#[rustfmt::skip]
pub static FUNCTIONS: &[Function] = &[
    function("length", "list", &[List], Int, "The number of items.", |_, args| Ok(args.list(0).len().into())),
    function("at", "list index", &[List, Int], Any, "An item. A negative index counts from the end.",
        |_, args| Ok(args.list(0)[position(args.list(0).len(), args.int(1))?].clone())),
    function("pick", "list indices", &[List, Ints], List, "The items at these indices.", |_, args| {
        let items = args.ints(1).into_iter().map(|index| Ok(&args.list(0)[position(args.list(0).len(), index)?]));
        Ok(items.collect::<Result<Vec<_>>>()?.into())
    }),
    function("set", "list index item", &[List, Int, Any], List, "The list with one item replaced.", |_, args| {
        let mut items = args.list(0).to_vec();
        items[position(args.list(0).len(), args.int(1))?] = args.0[2].clone();
        Ok(items.into())
    }),
    function("remove", "list indices", &[List, Ints], List, "The list without the items at these indices.", |_, args| {
        let gone = args.ints(1).into_iter().map(|index| position(args.list(0).len(), index));
        let gone = gone.collect::<Result<Vec<_>>>()?;
        let kept = args.list(0).iter().enumerate().filter(|(index, _)| !gone.contains(index));
        Ok(Value::list(kept.map(|(_, item)| item)))
    }),
    function("take", "count list", &[Int, List], List, "The first items; for a negative count, all but the last.",
        |_, args| Ok(split(args)?.0.into())),
    function("drop", "count list", &[Int, List], List, "What `take` leaves.", |_, args| Ok(split(args)?.1.into())),
    function("append", "a b...", &[List, List], List, "The lists, joined.",
        |_, args| Ok(Value::list((0..args.0.len()).flat_map(|at| args.list(at))))),
    function("reverse", "list", &[List], List, "Last to first.", |_, args| Ok(Value::list(args.list(0).iter().rev()))),
    function("sort", "integers", &[Ints], Ints, "In ascending order.", |_, args| {
        let mut integers = args.ints(0);
        integers.sort_unstable();
        Ok(integers.into())
    }),
    function("range", "start end", &[Int, Int], Ints, "The integers from `start` up to `end`, which is left out.",
        |_, args| Ok(Value::list((0..count(args.int(1).saturating_sub(args.int(0)))?).map(|i| args.int(0) + i as i64)))),
    function("repeat", "count item", &[Int, Any], List, "That many copies.",
        |_, args| Ok(vec![args.0[1].clone(); count(args.int(0))?].into())),
    function("contains", "list item", &[List, Any], Bool, "Whether some item equals this one.", |host, args| {
        let verdicts: Vec<_> = args.list(0).iter().map(|item| equal(host.facts(), item, &args.0[1])).collect();
        let best = [Verdict::Proved, Verdict::Unknown].into_iter().find(|verdict| verdicts.contains(verdict));
        decided(best.unwrap_or(Verdict::Refuted))
    }),
    function("index-of", "list item", &[List, Any], Int, "The index of the first item that is proved equal to this one.",
        |host, args| {
            let index = args.list(0).iter().position(|item| equal(host.facts(), item, &args.0[1]) == Verdict::Proved);
            Ok(index.ok_or_else(|| error!(Model, "{} is not in {}", args.0[1], args.0[0]))?.into())
        }),
    function("lower-case", "text", &[Sort::Text], Sort::Text, "The text with small letters for capitals.",
        |_, args| Ok(args.text(0).to_lowercase().as_str().into())),
    function("inverse", "order", &[Axes], Axes, "The order of axes that undoes this one.", |_, args| {
        let order = args.sizes(0);
        let inverse = (0..order.len()).map(|axis| order.iter().position(|&other| other == axis));
        Ok(inverse.collect::<Option<Vec<_>>>().ok_or_else(|| error!(Model, "{} is no order of axes", args.0[0]))?.into())
    }),
    function("subscripts", "equation ranks", &[Sort::Text, Axes], List,
        "For each operand of an einsum, and then for its result, a list of integers that label the axes.",
        |_, args| Ok(subscripts(args.text(0), &args.sizes(1))?.into())),
    function("product", "sizes", &[Dims], Sort::Dim, "The product; 1 if there are none.",
        |host, args| Ok(host.facts().simplify(&args.dims(0).iter().product::<Dim>()).into())),
    function("total", "sizes", &[Dims], Sort::Dim, "The sum.",
        |host, args| Ok(host.facts().simplify(&args.dims(0).iter().sum::<Dim>()).into())),
    function("wrap", "index count", &[Int, Int], Axis, "An index below `count`, where a negative one counts from the end.",
        |_, args| Ok(position(count(args.int(1))?, args.int(0))?.into())),
];

fn position(length: usize, index: i64) -> Result<usize> {
    let position = if index < 0 {
        index + length as i64
    } else {
        index
    };
    ensure!(
        (0..length as i64).contains(&position),
        Model,
        "index {index} is out of range for {length} items"
    );
    Ok(position as usize)
}

fn count(count: i64) -> Result<usize> {
    ensure!(
        count <= MAX_ITEMS as i64,
        Limit,
        "a list has over {MAX_ITEMS} items"
    );
    Ok(count.max(0) as usize)
}

fn split(args: Args<'_>) -> Result<(&[Value], &[Value])> {
    let count = args.int(0);
    let items = args.list(1);
    let middle = usize::try_from(if count < 0 {
        count + items.len() as i64
    } else {
        count
    })
    .ok();
    let halves = middle.and_then(|middle| items.split_at_checked(middle));
    halves.ok_or_else(|| error!(Model, "cannot split {} at {count}", args.0[1]))
}
