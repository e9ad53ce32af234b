//! Targets in rule files, and the lowerings that they share.

use eggshape::{
    Builder, DType, Error, ErrorKind, Graph, Loader, Optimizer, Report, Result, Rules, Target,
    Tensor,
};

use crate::manual::blocks;
use crate::support::Scratch;

const NPU: &str = include_str!("../../examples/npu.rules");

/// A graph whose last `let` is `y`.
fn parse(rules: &Rules, body: &str) -> Graph {
    let text = format!("(graph 1) {body} (output y)");
    Loader::new().rules(rules.clone()).parse(&text).unwrap()
}

/// A constant of `f32` numbers that all differ.
fn weights(shape: &[usize]) -> String {
    let values = (0..shape.iter().product()).map(|at: usize| format!("{:.3}", (at as f32).sin()));
    let values = Vec::from_iter(values).join(" ");
    let sizes = Vec::from_iter(shape.iter().map(usize::to_string)).join(" ");
    format!("(const f32 (list {sizes}) (list {values}))")
}

/// Optimizes for the last target in `text`. Unless the result approximates, it must equal the graph.
#[track_caller]
fn lower(text: &str, body: &str) -> Result<(Graph, Report)> {
    let rules = Rules::builtin().with_text("mine.rules", text)?;
    let name = rules.list().pop().unwrap().name;
    let graph = parse(&rules, body);
    let (result, report) = Optimizer::new()
        .target(rules.target(&name)?)
        .optimize(&graph)?;
    if report.approximations.is_empty() {
        assert_eq!(graph.compare(&result)?.difference, None, "{result}");
    }
    Ok((result, report))
}

#[track_caller]
fn refusal(text: &str, body: &str) -> Error {
    lower(text, body).unwrap_err()
}

fn count(graph: &Graph, op: &str) -> usize {
    graph.nodes().iter().filter(|node| node.op() == op).count()
}

#[test]
fn the_accelerator_gets_only_what_it_has() {
    let lstm = "(list (list \"Sigmoid\" 0 0 inf) (list \"Tanh\" 0 0 inf) (list \"Tanh\" 0 0 inf))";
    let resize = "(onnx.Resize x none (const f32 (list 4) (list 1 1 2 2))";
    let tokens = "(input x f32 2 3 4)";
    let image = "(input x f32 1 2 3 4)";
    for (body, needed) in [
        (format!("{tokens} (let y (add (matmul x {}) {}))", weights(&[4, 5]), weights(&[5])), "Conv"),
        (format!("{tokens} (let y (matmul {} x))", weights(&[5, 3])), "Conv"),
        (format!("{tokens} (let y (matmul x {}))", weights(&[2, 4, 5])), "Conv"),
        (format!("{tokens} (let y (layer-norm x {0} {0} 1e-5))", weights(&[4])), "GlobalAveragePool"),
        (format!("{tokens} (let y (mean x (list 1) false))"), "AveragePool"),
        (format!("{tokens} (let y (sum x (list 0 2)))"), "AveragePool"),
        (format!("{tokens} (let y (reduce-max x (list 1)))"), "MaxPool"),
        (format!("{tokens} (let y (softmax x 1))"), "Softmax"),
        (format!("{tokens} (let y (hard-swish x))"), "Clip"),
        (format!("{tokens} (let y (onnx.LeakyRelu x))"), "Relu"),
        (format!("{tokens} (let y (maximum (abs x) 0.5))"), "Clip"),
        (format!("{tokens} (let y (gather x (const i64 (list 2) (list 2 0)) 1))"), "Reshape"),
        (format!("{tokens} (let y (tile x (list 2 1 3)))"), "Mul"),
        (format!("{image} (let y {resize} (:mode \"linear\")))"), "Conv"),
        (format!("{image} (let y {resize}))"), "Conv"),
        (format!("{image} (let y {resize} (:mode \"cubic\")))"), "Conv"),
        (
            format!("{image} (let y (reshape (transpose (reshape x (list 2 3 2 1 2)) (list 4 2 0 3 1)) (list 4 6)))"),
            "Transpose",
        ),
        (
            "(input x f32 4 8) (let y (flatten (transpose (reshape x (list 2 2 2 2 2)) (list 4 2 0 3 1)) 0 3))".into(),
            "Transpose",
        ),
        (
            format!(
                "(input x f32 3 1 8) (input s f32 1 4) (let y (lstm-states x {} s {lstm} {} false))",
                weights(&[2, 8]),
                weights(&[6])
            ),
            "Sigmoid",
        ),
    ] {
        let (result, _) = lower(NPU, &body).unwrap_or_else(|error| panic!("{body}: {error}"));
        let written = result.through_onnx().unwrap();
        assert_eq!(written.opset(), 11);
        let mut has_needed = false;
        for node in written.nodes() {
            let shape = &node.ty().unwrap().shape;
            assert!(shape.len() <= 4, "{body}: {node:?}");
            if let Some(op) = node.op().strip_prefix("onnx.") {
                assert!(NPU.contains(node.op()) && !shape.is_empty(), "{body}: {node:?}");
                has_needed |= op.starts_with(needed);
            }
        }
        assert!(has_needed, "{body}: no {needed} in\n{written}");
    }
}

#[test]
fn an_approximation_runs_only_on_request_and_is_listed() {
    let body = "(input x f32 8) (let y (erf x))";
    let (_, report) = lower(NPU, body).unwrap();
    let [only] = &report.approximations[..] else {
        panic!("{report:?}")
    };
    assert_eq!(
        (&*only.rule, only.bound, only.uses),
        ("erf-by-tanh", 3e-4, 1)
    );
    // A sigmoid would be cheaper here, but the target has a `Tanh`, if a slow one.
    let gated = "(input x f32 8) (let y (mul (add (tanh x) 1) 0.5))";
    let (_, report) = lower(
        &NPU.replace("(uses", "(has onnx.Tanh (cost 50)) (uses")
            .replace(" onnx.Tanh)", ")"),
        gated,
    )
    .unwrap();
    assert_eq!(report.approximations, []);
    let error = refusal(&NPU.replace(" erf-by-tanh", ""), body);
    assert_eq!(error.left_over()[0].op, "erf");
}

#[test]
fn what_is_too_large_is_split_to_fit() {
    let target = r#"(target small
        (has add maximum slice concat pad reshape)
        (has (matmul ?a ?b) (when (<= (dim ?a -2) 4) (<= (dim ?a -1) 4) (<= (dim ?b -1) 4)))
        (has (as ?y (conv ?x ?w ?s ?p ?d ?g))
          (when (<= (dim ?x 1) 4) (<= (dim ?y 1) 4) (all ?size (spatial ?w) (<= ?size 3))))
        (has (max-pool ?x ?window ?s ?p ?d) (when (all ?size ?window (<= ?size 3))))
        (set "max-rows" 4) (set "max-columns" 4) (set "max-depth" 4) (set "max-channels" 4) (set "max-window" 3)
        (uses splits))"#;
    let conv = |groups| format!("(let y (conv x w (list 2) (list 1 2) (list 1) {groups}))");
    for (body, op, parts) in [
        (
            "(input a f32 6 9) (input b f32 9 5) (let y (matmul a b))".into(),
            "matmul",
            12,
        ),
        (
            format!("(input x f32 N 6 9) (input w f32 5 6 2) {}", conv(1)),
            "conv",
            4,
        ),
        (
            format!("(input x f32 N 6 9) (input w f32 6 1 2) {}", conv(6)),
            "conv",
            2,
        ),
        (
            format!("(input x f32 N 2 9) (input w f32 2 2 7) {}", conv(1)),
            "conv",
            3,
        ),
        (
            "(input x f32 N 2 9) (let y (max-pool x (list 5) (list 1) (list 2 2) (list 1)))".into(),
            "max-pool",
            2,
        ),
        (
            "(input x f32 N 2 20) (let y (max-pool x (list 20) (list 1) (list 0 0) (list 1)))"
                .into(),
            "max-pool",
            3,
        ),
    ] {
        let (result, _) = lower(target, &body).unwrap_or_else(|error| panic!("{body}: {error}"));
        assert_eq!(count(&result, op), parts, "{result}");
    }
}

#[test]
fn channels_go_last_once_for_several_layers() {
    let target = "(target nhwc (has channels-last-conv channels-last-pool relu transpose) (uses channels-last))";
    let conv = |x| format!("(conv {x} w (list 1 1) (list 1 1 1 1) (list 1 1) 1)");
    let body = format!(
        "(input x f32 N 2 4 4) (input w f32 2 2 3 3) (let h (relu {})) (let y {})",
        conv("x"),
        conv("(max-pool h (list 2 2) (list 2 2) (list 0 0 0 0) (list 1 1))")
    );
    let (result, _) = lower(target, &body).unwrap();
    assert_eq!(
        (
            count(&result, "channels-last-conv"),
            count(&result, "transpose")
        ),
        (2, 2),
        "{result}"
    );
}

#[test]
fn a_target_changes_what_it_starts_from() {
    let body = "(input x f32 N 4) (let y (softmax x 1))";
    for (clauses, kept) in [
        ("(from onnx)", true),
        ("(from onnx) (lacks onnx.Softmax)", false),
        (
            "(from onnx) (has onnx.Softmax (cost (* 100 ?usual)))",
            false,
        ),
        (
            "(from onnx) (has (onnx.Softmax ?x) (cost (/ (count ?x) 8)))",
            true,
        ),
        (
            "(from onnx) (has (onnx.Softmax ?x) (cost (count ?x)))",
            false,
        ),
        (
            "(from onnx) (has (onnx.Softmax ?x) (when (<= (dim ?x 0) 64)))",
            false,
        ),
        ("(from base)", false),
        ("(from base) (has onnx.Softmax)", true),
    ] {
        let text =
            format!("(target base (from onnx) (lacks onnx.Softmax)) (target mine {clauses})");
        let (result, _) = lower(&text, body).unwrap();
        assert_eq!(count(&result, "onnx.Softmax") == 1, kept, "{clauses}");
    }
}

#[test]
fn guards_see_a_call_as_the_file_will_have_it() {
    // From opset 13 on, the axes are an input.
    let body = "(input x f32 3) (let y (onnx.Unsqueeze x (const i64 (list 1) (list 0))))";
    let target = |axis| {
        format!(
            "(target old (writes onnx) (set \"opset\" 11) (has (onnx.Unsqueeze ?x (:axes (list {axis})))))"
        )
    };
    assert_eq!(
        count(&lower(&target(0), body).unwrap().0, "onnx.Unsqueeze"),
        1
    );
    assert_eq!(refusal(&target(1), body).kind(), ErrorKind::Target);
}

#[test]
fn each_node_that_is_left_over_has_its_limit() {
    for (body, line) in [
        (
            "(input x f32 4) (let y (sin x))",
            "`y` (sin): the target has no such op",
        ),
        (
            "(input x f32 N) (let y (onnx.Relu x))",
            "`y` (onnx.Relu): `(all ?size (shape ?x) (is-fixed ?size))` is false where ?x is f32[N]",
        ),
        (
            "(input x f32 1 1 2 2 2) (let y (onnx.Relu x))",
            "`y` (onnx.Relu): `(<= (rank ?x) 4)` is false where ?x is f32[1, 1, 2, 2, 2]",
        ),
        (
            "(input x f32 1 1 2 2 2) (let y (tanh x))",
            "`y` (tanh): the target has no such op; as `onnx.Tanh`, `(<= (rank ?x) 4)` is false",
        ),
        (
            "(input x f32 4) (let y (neg (neg x)))",
            "`y` (onnx.Identity): the target has no such op, which an output",
        ),
    ] {
        let error = refusal(NPU, body);
        assert!(error.to_string().contains(line), "{error}");
        assert_eq!(
            (error.kind(), error.node(), error.left_over().len()),
            (ErrorKind::Target, Some("y"), 1)
        );
    }
}

#[test]
fn a_faulty_target_is_refused_at_its_place() {
    for (clauses, message) in [
        (
            "(hsa add)",
            "1:14: target `mine`: expected a clause (from, writes, has, lacks, limit, cost, set, uses); did you mean `has`?",
        ),
        ("(has ad)", "unknown op `ad`; did you mean `add`?"),
        ("(has (add (mul ?a ?b) ?c))", "expected one op"),
        (
            "(has (add ?a ?b) (when (> ?usual 1)))",
            "`?usual` is never bound",
        ),
        ("(set opset 11)", "expected `(set \"name\" value)`"),
        (
            "(writes onnx) (has onnx.Cnov)",
            "ONNX has no op `Cnov`; did you mean `onnx.Conv`?",
        ),
        ("(writes tflite)", "the only format is `onnx`"),
        ("(from onxx)", "no target is called `onxx`"),
        ("(from mine)", "`mine` starts from itself"),
        (
            "(from cpu) (writes onnx)",
            "a target has one `from` or one `writes`",
        ),
        ("(uses lowering)", "did you mean `lowerings`?"),
        ("(from cpu) (set \"opset\" 11)", "has no opset"),
        ("(from onnx) (set \"opset\" 99)", "opset 99 is not one of"),
        (
            "(has exp (cost -1))",
            "the cost of `exp` is -1; a cost is 0 or more",
        ),
        ("(has exp (cost nan))", "the cost of `exp` is NaN"),
        (
            "(has (exp ?x) (cost (dim ?x 5)))",
            "mine.rules:1: target `mine`: the cost of `exp`: f32[4] has no axis 5",
        ),
    ] {
        let error = refusal(
            &format!("(target mine {clauses})"),
            "(input x f32 4) (let y (exp x))",
        );
        assert!(error.to_string().contains(message), "{clauses}: {error}");
    }
}

#[test]
fn the_command_chooses_a_target_by_its_file_or_its_name() {
    let scratch = Scratch::new();
    scratch.write(
        "m.graph",
        "(graph 1) (input x f32 4) (let y (erf x)) (output y)",
    );
    scratch.write(
        "npu.rules",
        format!("\u{feff}{}", NPU.replace('\n', "\r\n")),
    );
    scratch.write("two.rules", "(target a (has erf)) (target b (has erf))");
    scratch.write("none.rules", "");
    let run = |flags: &str| {
        scratch.eggshape(&Vec::from_iter(
            format!("optimize m.graph {flags}").split(' '),
        ))
    };
    for flags in [
        "o.onnx --target npu.rules",
        "o.onnx --rules npu.rules --target npu",
        "o.graph --rules npu.rules --target npu.rules --opset 13",
    ] {
        let summary = run(flags).success();
        assert!(
            summary.contains("approximation") && summary.contains("Tanh"),
            "{summary}"
        );
    }
    for (flags, message) in [
        ("o.onnx --target onnxruntim", "did you mean `onnxruntime`?"),
        ("o.onnx --target absent.rules", "absent.rules: "),
        ("o.onnx --target none.rules", "has no `(target ...)` form"),
        ("o.graph --target two.rules", "several targets (a, b)"),
        (
            "o.onnx --rules two.rules --target a",
            "`a` is not written as ONNX",
        ),
        ("o.onnx --target npu.rules --exact", "Left over"),
        ("o.onnx --target npu.rules --skip erf-by-tanh", "Left over"),
    ] {
        let error = run(flags).refusal();
        assert!(error.contains(message), "{flags}: {error}");
    }
}

#[test]
fn the_targets_of_the_manual_work() {
    let [first, rest @ ..] = &blocks(include_str!("../../docs/targets.md"), "lisp")[..] else {
        panic!("the page has no target")
    };
    let scratch = Scratch::new();
    scratch.write("block.graph", include_str!("../../examples/block.graph"));
    let command = [
        "optimize",
        "block.graph",
        "out.onnx",
        "--target",
        "mine.rules",
        "--dim",
        "batch=1,seq=16",
    ];
    scratch.write("mine.rules", first);
    assert!(scratch.eggshape(&command).success().contains("erf-by-tanh"));
    scratch.write("mine.rules", first.replace(" onnx.Sqrt", ""));
    assert!(scratch.eggshape(&command).refusal().contains("Left over"));

    let body = format!(
        "(input x f32 2 3) (let y (add (mul (matmul x {}) x) x))",
        weights(&[3, 3])
    );
    let (result, _) = lower(&rest.concat(), &body).unwrap();
    assert_eq!(
        (count(&result, "conv"), count(&result, "scaled-sum")),
        (1, 1),
        "{result}"
    );
}

#[test]
fn a_file_gets_a_few_more_nodes_for_far_less_arithmetic() {
    for (width, slices) in [(4, 1), (1024, 2)] {
        let body = format!(
            "(input x f32 B 128 {width}) (input z f32 B 128 {width}) (input w f32 {width} {width})
             (let y (onnx.Slice (onnx.Add (onnx.MatMul x w) z) (:starts (list 0)) (:ends (list 1)) (:axes (list 1))) (version 9))"
        );
        let graph = parse(&Rules::builtin(), &body);
        let (result, _) = Optimizer::new()
            .target(Target::onnx(17))
            .optimize(&graph)
            .unwrap();
        assert_eq!(count(&result, "onnx.Slice"), slices, "{result}");
    }
}

#[test]
fn onnxruntime_gets_its_faster_ops_and_not_the_patterns_that_slow_it() {
    let tokens = "(input x f32 B S 4) (input z f32 B S 4) (input g f32 4)";
    let heads = "(input q f32 B 2 S 4) (input mask f32 S)";
    let stft = format!(
        "(onnx.STFT x (const i64 (list) (list 2)) {})",
        weights(&[6])
    );
    for (body, present, absent) in [
        (
            format!("{tokens} (let y (layer-norm (add x z) g g 1e-5))"),
            "onnx.Sum",
            "onnx.Add",
        ),
        (
            format!("{tokens} (let y (gelu x))"),
            "com.microsoft.Gelu",
            "onnx.Erf",
        ),
        (
            format!("{heads} (let y (attention q q q 0 0.5 false))"),
            "com.microsoft.MultiHeadAttention",
            "onnx.Softmax",
        ),
        (
            format!("{heads} (let y (attention q q q mask 0.5 false))"),
            "onnx.Softmax",
            "com.microsoft.MultiHeadAttention",
        ),
        (
            format!("(input x f32 B 20 1) (let y {stft})"),
            "onnx.Conv",
            "onnx.STFT",
        ),
    ] {
        let (result, _) = lower("(target mine (from onnxruntime))", &body).unwrap();
        assert_eq!(
            (count(&result, present), count(&result, absent)),
            (1, 0),
            "{result}"
        );
    }
}

#[test]
fn a_preferred_opset_gives_way_to_one_that_is_asked_for() -> Result<()> {
    let graph = parse(&Rules::builtin(), "(input x f32 N) (let y (exp x))");
    let at = |graph: &Graph, target| -> Result<Graph> {
        Ok(Optimizer::new().target(target).optimize(graph)?.0)
    };
    let target = Rules::builtin().target("onnxruntime")?;
    let old = at(&graph, Target::onnx(11))?;
    assert_eq!(at(&old, target.clone())?.opset(), 17);
    assert_eq!(at(&old, target.clone().setting("opset", 13))?.opset(), 13);
    assert_eq!(at(&at(&graph, Target::onnx(21))?, target)?.opset(), 21);
    Ok(())
}

#[test]
fn a_loop_that_the_target_lacks_is_unrolled() -> Result<()> {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &[4.into()])?;
    let trips = builder.constant(Tensor::scalar(3i64))?;
    let results = builder.loop_while(Some(trips), None, &[x], 0, &[], |body, inputs| {
        Ok(vec![inputs[1], body.op("tanh", inputs[2])?])
    })?;
    builder.output("y", results[0])?;
    let graph = builder.finish()?;
    for (text, loops, tanhs) in [
        (NPU.into(), 0, 3),
        (NPU.replace("onnx.Sqrt", "onnx.Loop"), 1, 0),
    ] {
        let target = Rules::builtin()
            .with_text("npu.rules", &text)?
            .target("npu")?;
        let (result, _) = Optimizer::new().target(target).optimize(&graph)?;
        assert_eq!(
            (count(&result, "loop"), count(&result, "onnx.Tanh")),
            (loops, tanhs)
        );
        assert_eq!(graph.compare(&result)?.difference, None);
    }
    Ok(())
}
