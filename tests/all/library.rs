//! What a compiler needs of the library: building and walking graphs, its own targets and kernels, and data.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use eggshape::{
    Arguments, Builder, Compiler, DType, Dim, ErrorKind, Graph, Kernel, Loader, NodeId, Operator,
    Optimizer, Outcome, Result, Rules, Target, Tensor, Type,
};

#[path = "../../examples/embed.rs"]
mod example;

fn parse(rules: &str, body: &str) -> Result<Graph> {
    let rules = Rules::builtin().with_text("mine.rules", rules)?;
    Loader::new()
        .rules(rules)
        .parse(&format!("(graph 1) {body} (output y)"))
}

fn ops(graph: &Graph) -> Vec<&str> {
    let ops = graph.nodes().into_iter().map(|node| node.op());
    ops.filter(|op| !["input", "constant"].contains(op))
        .collect()
}

fn floats(values: &[f32]) -> Tensor {
    Tensor::new(&[values.len()], values.to_vec()).unwrap()
}

#[test]
fn the_example_compiles_its_program() {
    example::main().unwrap();
}

#[test]
fn a_built_graph_walks_back_as_it_was_built() -> Result<()> {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &["N".into(), 4.into()])?;
    let high = builder.constant(Tensor::scalar(6f32))?;
    builder.set_name(high, "six")?;
    let clipped = builder.op("onnx.Clip", (x, None::<NodeId>, high))?;
    let k = Tensor::new(&[1], vec![2i64])?;
    let arguments = Arguments::from((clipped, k))
        .attribute("largest", 0)
        .version(11);
    let top = builder.foreign_op("onnx.TopK", arguments, &[None, None])?;
    let count = builder.fresh_size();
    let kept = Type::new(DType::I64, vec![count.clone()]);
    let kept = builder.foreign_op("vendor.Keep", top[1], &[Some(kept)])?[0];
    let y = builder.op("slice", (kept, 0, 0, &count, 1))?;
    builder.output("y", y)?;
    let graph = builder.finish()?;

    let nodes = graph.nodes();
    let [_, six, clip, _, top_k, keep, slice] = &nodes[..] else {
        panic!("{nodes:?}")
    };
    assert_eq!(
        (six.name(), six.constant()),
        (Some("six"), Some(&Tensor::scalar(6f32)))
    );
    assert_eq!(
        [0, 1, 2].map(|at| clip.operand(at)),
        [Some(x), None, Some(high)]
    );
    assert_eq!(
        (top_k.op(), top_k.version(), top_k.results()),
        ("onnx.TopK", Some(11), &[None, Some(top[1])][..])
    );
    assert_eq!(top_k.parameter("largest").unwrap().as_int(), Some(0));
    assert_eq!(top_k.ty().unwrap().to_string(), "i64[N, 2]");
    assert_eq!(keep.operands(), [top[1]]);
    let names = Vec::from_iter(slice.parameters().into_iter().map(|(name, _)| name));
    assert_eq!(names, ["axis", "start", "count", "step"]);
    assert_eq!(slice.parameter("count").unwrap().as_dim(), Some(&count));
    assert_eq!(graph.output_ids(), [y]);
    assert_eq!(ops(&Graph::parse(&graph.to_string())?), ops(&graph));
    Ok(())
}

#[test]
fn bodies_are_built_and_walked() -> Result<()> {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &["N".into()])?;
    let trips = builder.input("trips", DType::I64, &[])?;
    let results = builder.loop_while(Some(trips), None, &[x], 1, &[x], |body, inputs| {
        let &[trip, going, sum, x] = inputs else {
            panic!("{inputs:?}")
        };
        let is_first = body.op("equal", (trip, 0))?;
        let next = body.if_else(is_first, &[sum, x], |branch, side, captured| {
            Ok(vec![branch.op(
                if side { "mul" } else { "add" },
                (captured[0], captured[1]),
            )?])
        })?;
        Ok(vec![going, next[0], trip])
    })?;
    // A body cannot read a tensor that it has not captured, and must give what its op needs.
    let going = builder.op("less", (trips, 2))?;
    assert!(builder.if_else(going, &[], |_, _, _| Ok(vec![x])).is_err());
    assert!(
        builder
            .if_else(going, &[x], |_, side, own| Ok(
                own[..usize::from(side)].to_vec()
            ))
            .is_err()
    );
    assert!(
        builder
            .loop_while(Some(trips), None, &[x], 0, &[], |_, _| Ok(Vec::new()))
            .is_err()
    );
    builder.output("y", results[0])?;
    builder.output("trips-run", results[1])?;
    let graph = builder.finish()?;

    let outputs = graph
        .compile()?
        .run([("x", floats(&[3.0])), ("trips", Tensor::scalar(3i64))])?;
    assert_eq!(outputs[0].to_vec::<f32>()?, [15.0]);
    assert_eq!(outputs[1].to_vec::<i64>()?, [0, 1, 2]);
    let body = &graph.nodes().pop().unwrap().bodies()[0];
    let branches = body.nodes().pop().unwrap().bodies();
    assert_eq!([ops(&branches[0]), ops(&branches[1])], [["mul"], ["add"]]);
    Ok(())
}

#[test]
fn a_builder_refuses_what_is_not_its_own() -> Result<()> {
    let mut other = Builder::new();
    let stranger = other.input("x", DType::F32, &[])?;
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &["N".into()])?;
    let y = builder.op("neg", x)?;
    let unbound = builder.fresh_size();
    assert_eq!(builder.type_of(stranger), None);
    for (error, message) in [
        (builder.op("neg", stranger).err(), "another builder"),
        (builder.op("onnx.Neg", stranger).err(), "another builder"),
        (builder.output("y", stranger).err(), "another builder"),
        (builder.set_name(stranger, "z").err(), "another builder"),
        (builder.set_name(y, "x").err(), "two tensors are called `x`"),
        (builder.op("iota", (unbound,)).err(), "no input has a size"),
        (
            builder
                .op("neg", Arguments::from(x).attribute("axis", 0))
                .err(),
            "only a foreign op",
        ),
        (builder.op("onnx.Add", (x, 1)).err(), "an input is a tensor"),
        (builder.op("onnx.", x).err(), "`domain.Name`"),
        (
            builder
                .op("onnx.Softmax", Arguments::from(x).attribute("axis", 3))
                .err(),
            "onnx.Softmax",
        ),
    ] {
        let error = error.expect(message).to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}

#[test]
fn a_size_comes_apart() -> Result<()> {
    let size: Dim = "(h + 1) // 2".parse()?;
    let (operator, operands) = size.parts().unwrap();
    assert_eq!((operator, operands[1].as_int()), (Operator::Div, Some(2)));
    let (operator, terms) = operands[0].parts().unwrap();
    assert_eq!(
        (operator, terms[0].as_name(), terms[1].as_int()),
        (Operator::Add, Some("h"), Some(1))
    );
    assert_eq!(size.evaluate(&|_| Some(7)), Some(4));
    Ok(())
}

#[test]
fn an_optimized_node_knows_where_it_came_from() -> Result<()> {
    let graph = parse(
        "",
        "(input x f32 N) (let e (exp x)) (let gate (sigmoid e)) (let y (mul e gate))",
    )?;
    let (result, report) = Optimizer::new().explain(true).optimize(&graph)?;
    let [_, exp, silu] = &result.nodes()[..] else {
        panic!("{result}")
    };
    assert_eq!((exp.source_names(), exp.rules()), (vec!["e"], vec![]));
    assert_eq!(
        (silu.source_names(), silu.rules()),
        (vec!["y", "gate"], vec!["find-silu"])
    );
    assert_eq!(silu.sources()[0], graph.output_ids()[0]);
    assert!(
        graph.type_of(silu.sources()[0]).is_some() && result.type_of(silu.sources()[0]).is_none()
    );
    assert_eq!(report.rewrites[0].sources, ["y", "gate"]);
    Ok(())
}

#[test]
fn an_explanation_names_the_gain_and_shows_a_repeated_layer_once() -> Result<()> {
    let layer = |from, to| {
        format!("(let {to} (mul (mul {from} 0.5) (add (erf (mul {from} 0.70710678)) 1)))")
    };
    let graph = parse(
        "",
        &format!(
            "(input x f32 N) {} {} {}",
            layer("x", "a"),
            layer("a", "b"),
            layer("b", "y")
        ),
    )?;
    let (_, report) = Optimizer::new()
        .target(Target::onnx(20))
        .explain(true)
        .optimize(&graph)?;
    let text = report.explanation.unwrap();
    let wanted = "`a` = onnx.Gelu f32[N], and 2 more like it\n    made by `find-gelu`, `write-gelu` from `a`";
    assert!(
        text.starts_with(wanted) && text.lines().count() == 3,
        "{text}"
    );
    assert_eq!(report.rewrites.len(), 3);
    Ok(())
}

#[test]
fn a_rule_that_never_matched_has_a_nearest_miss() -> Result<()> {
    let body =
        "(input x f32 N) (input z f32 N) (let a (exp (sin z))) (let t (tanh x)) (let s (mul t 3))
        (let b (exp (sub s z))) (let y (onnx.Elu (add a b) (:alpha 0.5)))";
    for (pattern, node, wanted, found) in [
        (
            "(exp (sub (mul (sin ?x) 3) ?z))",
            "b",
            "`(sin ?x)`",
            "`t`, f32[N], which comes from `tanh`",
        ),
        (
            "(exp (sub (mul (tanh ?x) 2) ?z))",
            "b",
            "`2`",
            "the constant f32[] {3.0}",
        ),
        (
            "(exp (sub (mul (tanh ?x) 3) ?x))",
            "b",
            "`?x` again, which is f32[N]",
            "`z`, f32[N], which comes from `input`",
        ),
        ("(onnx.Elu ?x)", "y", "no attribute `alpha`", "0.5"),
    ] {
        let graph = parse(&format!("(rule mine {pattern} => ?x)"), body)?;
        let (_, report) = Optimizer::new().why_not("mine").optimize(&graph)?;
        let [attempt] = &report.attempts[..] else {
            panic!("{pattern}: {report:?}")
        };
        let missed = Outcome::Missed {
            wanted: wanted.into(),
            found: found.into(),
        };
        assert_eq!(
            (attempt.node.as_deref(), &attempt.outcome),
            (Some(node), &missed)
        );
        assert!(
            report
                .why_not
                .unwrap()
                .ends_with(&format!("at `{node}`, {missed}"))
        );
    }
    let graph = parse("(rule mine (cos (cos ?x)) => ?x)", body)?;
    let answer = Optimizer::new().why_not("mine").optimize(&graph)?.1.why_not;
    assert_eq!(
        answer.unwrap(),
        "`mine` never matched: the graph computes no `cos`"
    );
    Ok(())
}

#[test]
fn a_cost_function_sees_parameters_constants_and_results() -> Result<()> {
    let body = "(input x f32 N 1 6) (let y (conv x (const f32 (list 1 1 2) (list 3 4)) (list 2) (list 0 0) (list 1) 1))";
    for (target, name) in [(Target::cpu(), "conv"), (Target::onnx(17), "onnx.Conv")] {
        let seen = Arc::new(Mutex::new(None));
        let log = seen.clone();
        let target = target.cost(move |op, usual| {
            if op.name() == name {
                let strides = op.parameter("strides")?.as_ints()?;
                let weights = op.constant(1)?.to_vec::<f32>().ok()?;
                let facts = (
                    strides,
                    op.is_constant(0),
                    weights,
                    op.result()?.to_string(),
                    op.flops(),
                );
                *log.lock().unwrap() = Some(facts);
            }
            Some(usual)
        });
        Optimizer::new()
            .target(target)
            .optimize(&parse("", body)?)?;
        let wanted = (vec![2], false, vec![3.0, 4.0], "f32[N, 1, 3]".into(), 24.0);
        assert_eq!(*seen.lock().unwrap(), Some(wanted), "{name}");
    }
    Ok(())
}

#[test]
fn what_a_cost_function_refuses_is_lowered() -> Result<()> {
    let graph = parse(
        "",
        "(input x f32 N) (input z f32 N) (let y (sub (relu x) z))",
    )?;
    let refuses = |op: &eggshape::Candidate| op.name().to_lowercase().ends_with("sub");
    for target in [
        Target::cpu().cost(move |op, usual| if refuses(op) { None } else { Some(usual) }),
        Target::onnx(17).cost(move |op, usual| if refuses(op) { None } else { Some(usual) }),
        Target::new("mine", move |op| if refuses(op) { None } else { Some(1.0) }),
    ] {
        let (result, _) = Optimizer::new().target(target).optimize(&graph)?;
        let ops = ops(&result).join(" ").to_lowercase().replace("onnx.", "");
        assert!(ops.ends_with("neg add"), "{ops}");
    }
    for cost in [f64::NAN, -1.0] {
        for target in [
            Target::new("mine", move |_| Some(cost)),
            Target::cpu().cost(move |_, _| Some(cost)),
        ] {
            let error = Optimizer::new()
                .target(target)
                .optimize(&graph)
                .unwrap_err();
            assert!(
                error.to_string().ends_with("a cost is 0 or more"),
                "{error}"
            );
        }
    }
    Ok(())
}

const SHIFT: &str = "(op (shift ?x (?by dim)) => (add ?x ?by)) (rule find-shift (add (exp ?x) 2) => (shift (exp ?x) 2))";

/// A kernel for `shift` that is off by `error`, and counts its runs.
fn shift(error: f32, runs: &Arc<AtomicUsize>) -> Kernel {
    let runs = runs.clone();
    Kernel::new("shift", move |call| {
        runs.fetch_add(1, Ordering::Relaxed);
        let by = call
            .parameter("by")
            .and_then(|by| by.as_float())
            .ok_or("no amount")? as f32;
        let x = call.operands()[0].as_slice::<f32>()?;
        Ok(Tensor::new(
            call.shape(),
            x.iter().map(|x| x + by + error).collect(),
        )?)
    })
}

#[test]
fn a_kernel_runs_where_it_is_chosen_and_is_tested_against_its_body() -> Result<()> {
    let runs = Arc::new(AtomicUsize::new(0));
    let graph = parse(SHIFT, "(input x f32 N) (let y (add (exp x) 2))")?;
    for (cost, uses) in [(Some(0.0), 1), (Some(1e9), 0), (None, 0)] {
        let compiler = Compiler::new().kernel(shift(0.0, &runs).cost(move |_| cost));
        let (model, report) = compiler.compile_with_report(&graph)?;
        assert_eq!(model.run([("x", floats(&[0.0]))])?, [floats(&[3.0])]);
        assert_eq!(runs.swap(0, Ordering::Relaxed), uses, "{cost:?}");
        assert_eq!(
            report.rules.iter().any(|(rule, _)| rule == "find-shift"),
            uses == 1
        );
    }

    let graph = parse(SHIFT, "(input x f32 N) (let y (shift x N))")?;
    shift(0.0, &runs).check(&graph)?;
    let error = shift(0.5, &runs).check(&graph).unwrap_err();
    assert!(
        error.node() == Some("y") && error.to_string().contains("differs from its body"),
        "{error}"
    );
    assert!(
        shift(0.0, &runs)
            .check(&parse(SHIFT, "(input x f32 N) (let y (exp x))")?)
            .is_err()
    );

    for (kernel, message) in [
        (
            Kernel::new("shift", |_| Err("no device".into())),
            "node `y` (shift): its kernel failed: no device",
        ),
        (
            Kernel::new("shift", |_| Ok(Tensor::scalar(1i32))),
            "its kernel gave i32[] in place of f32[1]",
        ),
        (
            Kernel::new("shfit", |_| Err("unused".into())),
            "did you mean `shift`?",
        ),
    ] {
        let model = Compiler::new().kernel(kernel).plan(&graph);
        let error = model
            .and_then(|model| model.run([("x", floats(&[0.0]))]))
            .unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    Ok(())
}

#[test]
fn a_kernel_for_a_built_in_op_is_not_fused_away() -> Result<()> {
    let graph = parse("", "(input x f32 N) (let y (neg (exp (neg x))))")?;
    let kernel = Kernel::new("exp", |call| Ok(call.operands()[0].clone()));
    let model = Compiler::new().kernel(kernel).plan(&graph)?;
    assert_eq!(model.run([("x", floats(&[5.0]))])?, [floats(&[5.0])]);
    Ok(())
}

#[test]
fn an_op_may_have_a_shape_rule_and_no_body() -> Result<()> {
    let rules = "(op (first (?x tensor)) => (opaque (dtype ?x) (list 1))) (op (last (?x tensor)) => (opaque (dtype ?x) (list 1)))
        (op (vendor.Last ?x) => (last ?x))";
    let graph = parse(
        rules,
        "(input x f32 N) (let y (sub (vendor.Last x) (first (neg (neg x)))))",
    )?;
    assert_eq!(
        graph.outputs().next().unwrap().1.unwrap().to_string(),
        "f32[1]"
    );
    let inputs = || [("x", floats(&[1.0, 2.0, 4.0]))];
    assert_eq!(
        graph.evaluate(inputs()).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(
        Compiler::new().plan(&graph).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    assert_eq!(graph.compile().unwrap_err().kind(), ErrorKind::Target);

    let end = |name, pick: fn(&[f32]) -> Option<&f32>| {
        Kernel::new(name, move |call| {
            Ok(floats(&[
                *pick(&call.operands()[0].as_slice()?).ok_or("empty")?
            ]))
        })
    };
    let compiler = Compiler::new()
        .kernel(end("first", <[f32]>::first))
        .kernel(end("last", <[f32]>::last));
    assert_eq!(compiler.compile(&graph)?.run(inputs())?, [floats(&[3.0])]);
    Ok(())
}

#[test]
fn a_compiler_takes_an_optimizer() -> Result<()> {
    let graph = parse("", "(input x f32 N 3) (let y (softmax x 1))")?;
    let steps = |compiler: Compiler| -> Result<Vec<String>> {
        let profile = compiler
            .compile(&graph)?
            .profile(graph.sample_inputs(&[], 0)?)?;
        Ok(profile.steps().into_iter().map(|step| step.name).collect())
    };
    assert_eq!(steps(Compiler::new())?, ["softmax"]);
    let optimizer = Optimizer::new().target(Target::cpu().without(["softmax"]));
    assert!(steps(Compiler::new().optimizer(optimizer))?.contains(&"reduce-max".into()));
    Ok(())
}

#[test]
fn an_error_has_its_node_its_file_and_its_spans() -> Result<()> {
    let error = Rules::builtin().with_text(
        "mine.rules",
        "(rule a (neg ?x) => ?y)\r\n(rule é (sine ?x) => (exp\n 1 2))",
    );
    let error = error.unwrap_err();
    let spans = Vec::from_iter(
        error
            .diagnostics()
            .iter()
            .map(|found| (found.start, found.end)),
    );
    assert_eq!(
        spans,
        [((1, 21), (1, 23)), ((2, 10), (2, 14)), ((2, 22), (3, 6))]
    );
    assert_eq!(error.file(), Some("mine.rules".as_ref()));
    assert_eq!(
        Graph::load("absent.onnx").unwrap_err().file(),
        Some("absent.onnx".as_ref())
    );

    let error = parse("", "\n(let y (sine 1))").unwrap_err();
    assert_eq!(error.diagnostics()[0].start.0, 2);

    let graph = parse("", "(input x f32 2) (input i i64) (let y (gather x i 0))")?;
    let inputs = || [("x", floats(&[1.0, 2.0])), ("i", Tensor::scalar(9i64))];
    assert_eq!(graph.evaluate(inputs()).unwrap_err().node(), Some("y"));
    assert_eq!(
        graph.compile()?.run(inputs()).unwrap_err().node(),
        Some("y")
    );

    let misfit = Loader::new().input_shape("x", &[3.into()]);
    let file = parse(
        "",
        "(input x f32 N) (let y (add x (const f32 (list 2) (list 1 2))))",
    )?
    .to_onnx()?;
    assert_eq!(misfit.decode_onnx(file).unwrap_err().node(), Some("y"));
    Ok(())
}
