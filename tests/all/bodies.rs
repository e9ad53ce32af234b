//! `if`, `loop` and `scan`, and sequences. `tests/data/make_control.py` wrote the ONNX cases, with
//! what onnxruntime gave.

use std::path::PathBuf;

use eggshape::{ErrorKind, Graph, Loader, Optimizer, Target, Tensor};

use crate::support::{Scratch, data, eggshape, file_faults, folders};

fn model(case: &str) -> PathBuf {
    data("control").join(case).join("model.onnx")
}

fn load(case: &str) -> Graph {
    Graph::load(model(case)).unwrap()
}

fn optimized(graph: &Graph, target: Target) -> Graph {
    Optimizer::new().target(target).optimize(graph).unwrap().0
}

fn count(graph: &Graph, op: &str) -> usize {
    let counts = graph.op_counts();
    let found = counts.iter().find(|(name, _)| name == op);
    found.map_or(0, |found| found.1)
}

/// Saves `graph` under `name`, and checks that file against the data sets of `case`.
#[track_caller]
fn check_saved(case: &str, graph: &Graph, name: &str) {
    let scratch = Scratch::new();
    graph.save(scratch.path(name)).unwrap();
    let faults = file_faults(
        &data("control").join(case),
        &scratch.path(name),
        &Loader::new(),
    );
    assert!(faults.is_empty(), "{name}: {}\n{graph}", faults.join("\n"));
}

#[test]
fn every_case_runs_and_stays_right_in_every_form() {
    for folder in folders(&data("control")) {
        let case = folder.file_name().unwrap().to_str().unwrap();
        let faults = file_faults(&folder, &model(case), &Loader::new());
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        let graph = load(case);
        check_saved(case, &graph, "as-read.graph");
        check_saved(case, &graph, "as-read.onnx");
        check_saved(case, &optimized(&graph, Target::cpu()), "cpu.graph");
        for opset in [graph.opset(), 21] {
            let name = format!("opset-{opset}.onnx");
            check_saved(case, &optimized(&graph, Target::onnx(opset)), &name);
        }
    }
}

#[test]
fn types_flow_out_of_bodies() {
    // `?` stands for a size that depends on data.
    for (case, expected) in [
        ("if_shares_weights", "f32[N, 20]"),
        ("if_guards_a_constraint", "f32[?]"),
        ("loop_grows_a_cache", "f32[?, 4] f32[1, 4] f32[?, 4]"),
        ("loop_stops_on_data", "f32[?] f32[?, ?]"),
        ("loops_of_fixed_count", "f32[N, 2] f32[3, N, 2]"),
        ("scan_axes_and_directions", "f32[N] f32[N, 3] f32[3, N]"),
    ] {
        let graph = load(case);
        let show = |(_, ty): (_, Option<&eggshape::Type>)| {
            let ty = ty.unwrap();
            let sizes = ty.shape.iter().map(|size| match size.to_string() {
                size if size.starts_with('_') => "?".into(),
                size => size,
            });
            format!("{}[{}]", ty.dtype, sizes.collect::<Vec<_>>().join(", "))
        };
        let types: Vec<String> = graph.outputs().map(show).collect();
        assert_eq!(types.join(" "), expected, "{case}");
    }
}

#[test]
fn nothing_is_left_to_import_during_a_run() {
    for case in [
        "if_squeezes_or_not",
        "if_must_squeeze",
        "if_reads_outer_sizes",
        "loop_grows_a_cache",
        "scan_of_opset_8",
        "sequences_of_known_length",
    ] {
        let counts = optimized(&load(case), Target::cpu()).op_counts();
        let is_ours = counts.iter().all(|(op, _)| !op.contains('.'));
        assert!(is_ours, "{case}: {counts:?}");
    }
}

#[test]
fn an_if_goes_when_only_one_branch_can_be_followed() {
    let graph = load("if_must_squeeze");
    assert_eq!(count(&optimized(&graph, Target::onnx(18)), "if"), 0);
    let x = Tensor::new(&[1, 4, 2], vec![0f32; 8]).unwrap();
    let error = graph.compile().unwrap().run([("x", x)]).unwrap_err();
    assert!(error.to_string().contains("needs `T == 1`"), "{error}");

    // Where both can, a file does not get a second copy of what follows.
    let written = optimized(&load("if_squeezes_or_not"), Target::onnx(18));
    assert_eq!(count(&written, "onnx.Softmax"), 1);
}

#[test]
fn the_limits_of_a_target_reach_into_bodies() {
    let graph = load("if_shares_weights");
    assert_eq!(count(&graph, "onnx.Pow"), 1);
    let target = Target::onnx(18).without(["MatMul", "Gemm", "Einsum", "Mul"]);
    let error = Optimizer::new()
        .target(target)
        .optimize(&graph)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Target);
    let start = "in `then` of node `y` (if): no equivalent graph";
    assert!(error.to_string().starts_with(start), "{error}");

    let graph = load("if_squeezes_or_not");
    let result = optimized(&graph, Target::onnx(18).without(["Squeeze"]));
    assert_eq!(count(&result, "onnx.Squeeze"), 0);
    check_saved("if_squeezes_or_not", &result, "m.onnx");
}

#[test]
fn a_target_without_loops_gets_short_ones_unrolled() {
    let target = || Target::onnx(18).without(["Loop", "Scan"]);
    for case in ["loops_of_fixed_count", "scan_axes_and_directions"] {
        let result = optimized(&load(case), target());
        assert_eq!(count(&result, "loop") + count(&result, "scan"), 0);
        check_saved(case, &result, "m.onnx");
    }
    let optimizer = Optimizer::new().target(target());
    let error = optimizer.optimize(&load("loop_grows_a_cache")).unwrap_err();
    assert!(error.to_string().contains("(loop)"), "{error}");
}

#[test]
fn a_weight_that_two_bodies_read_is_written_once() {
    let scratch = Scratch::new();
    let graph = load("if_shares_weights");
    optimized(&graph, Target::onnx(18))
        .save(scratch.path("m.onnx"))
        .unwrap();
    let weight = 20 * 20 * 4;
    assert!(std::fs::metadata(scratch.path("m.onnx")).unwrap().len() < 2 * weight);
}

#[test]
fn reports_and_drawings_show_what_is_inside() {
    let graph = load("loop_grows_a_cache");
    let (result, report) = Optimizer::new().explain(true).optimize(&graph).unwrap();
    let explanation = report.explanation.unwrap();
    assert!(
        explanation.contains("in `body` of node `cache` (loop):"),
        "{explanation}"
    );
    let scratch = Scratch::new();
    result.save(scratch.path("m.dot")).unwrap();
    let drawing = std::fs::read_to_string(scratch.path("m.dot")).unwrap();
    assert!(
        drawing.contains("subgraph cluster_") && drawing.contains("concat"),
        "{drawing}"
    );
}

const SUMS: &str = "(graph 2) (input x f32 T 2)
    (call sums (scan (const f32 (list 2) (list 0 0)) x)
      (carried 1) (scanned 0 forward) (stacked 0 backward)
      (body (input total f32 2) (input row f32 2) (let next (add total row)) (output next next)))
    (let y (result sums 1))
    (output y)";

#[test]
fn the_text_form_has_bodies() {
    let graph = Graph::parse(SUMS).unwrap();
    assert_eq!(
        graph.outputs().next().unwrap().1.unwrap().to_string(),
        "f32[T, 2]"
    );
    let text = graph.to_string();
    assert_eq!(Graph::parse(&text).unwrap().to_string(), text);
    let x = || {
        [(
            "x",
            Tensor::new(&[2, 2], vec![1f32, 2.0, 3.0, 4.0]).unwrap(),
        )]
    };
    for outputs in [graph.evaluate(x()), graph.compile().unwrap().run(x())] {
        assert_eq!(
            outputs.unwrap()[0].to_vec::<f32>().unwrap(),
            [4.0, 6.0, 1.0, 2.0]
        );
    }
}

#[test]
fn a_malformed_body_is_refused_where_it_stands() {
    for (from, to, message) in [
        ("(graph 2)", "(graph 1)", "`scan` needs `(graph 2)`"),
        (
            "(carried 1)",
            "(carried 2)",
            "`scan` needs 3 operands, not 2",
        ),
        ("(scanned 0 forward)", "", "`scan` needs an operand to scan"),
        ("0 backward", "0 up", "expected `forward` or `backward`"),
        (
            "(output next next)",
            "(output next)",
            "a body has 2 inputs and 1 outputs, but needs 2 and 2",
        ),
        (
            "(output next next)",
            "",
            "a body ends with its one `(output ...)`",
        ),
        (
            "(add total row)",
            "(add total x)",
            "no tensor above is called `x`",
        ),
        ("sums 1", "sums 2", "the call has 2 outputs"),
    ] {
        let error = Graph::parse(&SUMS.replace(from, to)).unwrap_err();
        assert!(error.to_string().contains(message), "{from}: {error}");
    }
}

#[test]
fn inputs_may_give_one_name_two_sizes_where_the_ops_allow_it() {
    let graph = load("if_shares_weights");
    let model = graph.compile().unwrap();
    let inputs = |past: usize, cached: bool| {
        let ones = |rows: usize| Tensor::new(&[rows, 20], vec![1f32; rows * 20]).unwrap();
        let cached = Tensor::new(&[], vec![cached]).unwrap();
        [("x", ones(2)), ("past", ones(past)), ("cached", cached)]
    };
    let wanted = model.run(inputs(2, false)).unwrap().remove(0);
    for first_step in [
        model.run(inputs(0, false)),
        graph.evaluate(inputs(0, false)),
    ] {
        assert_eq!(first_step.unwrap()[0].difference(&wanted), Ok(None));
    }
    let error = model.run(inputs(3, true)).unwrap_err();
    assert!(error.to_string().contains("in `then`"), "{error}");
}

#[test]
fn shapes_and_profiles_show_what_is_inside() {
    let path = model("loop_stops_on_data");
    let listing = eggshape(&["shapes", path.to_str().unwrap()]).success();
    let place = "in `body` of node `total` (loop): in `else` of node `t2` (if):";
    assert!(
        listing.contains(place) && listing.contains("\nmore "),
        "{listing}"
    );

    let model = load("loop_grows_a_cache").compile().unwrap();
    let x = Tensor::new(&[1, 4], vec![1f32; 4]).unwrap();
    let inputs = [("x", x), ("n", Tensor::new(&[], vec![3i64]).unwrap())];
    let profile = model.profile(inputs).unwrap().to_string();
    assert_eq!(profile.matches("body: s2").count(), 1, "{profile}");
}

#[test]
fn a_seeded_draw_differs_from_trip_to_trip() {
    let text = "(graph 2) (input logits f32 1 100)
        (call draws (loop (const i64 (list) (list 8)) none logits) (stacked 0 forward)
          (body (input trip i64) (input going bool) (input logits f32 1 100)
            (let class (onnx.Multinomial logits (:seed 1.0)) (version 16) (instance 1) (type i32 1 1))
            (output going class)))
        (let y (result draws 0)) (output y)";
    let read = Graph::parse(text).unwrap().through_onnx().unwrap();
    let logits = Tensor::new(&[1, 100], vec![0f32; 100]).unwrap();
    let outputs = read.compile().unwrap().run([("logits", logits)]).unwrap();
    let classes = outputs[0].to_vec::<i32>().unwrap();
    assert!(
        classes.iter().any(|&class| class != classes[0]),
        "{classes:?}"
    );
}

#[test]
fn any_op_may_follow_an_unknown_one() {
    for (ty, next) in [
        ("f32 N 4", "(neg (neg r))"),
        ("none none", "(onnx.Relu r) (version 18)"),
    ] {
        let text = format!(
            "(graph 1) (input x f32 N 4) (let r (vendor.Op x) (type {ty})) (let y {next}) (output y)"
        );
        let result = optimized(&Graph::parse(&text).unwrap(), Target::cpu());
        assert_eq!((count(&result, "vendor.Op"), count(&result, "neg")), (1, 0));
    }
}

#[test]
fn a_form_under_a_graph_file_knows_the_outputs_of_its_call() {
    let text = "(graph 1) (input x f32 N 4)
        (call halves (onnx.Split x (:axis 1)) (version 13) (outputs 2))
        (let y (result halves 1)) (output y)";
    let graph = Graph::parse(text).unwrap();
    assert_eq!(
        graph.outputs().next().unwrap().1.unwrap().to_string(),
        "f32[N, 2]"
    );
}
