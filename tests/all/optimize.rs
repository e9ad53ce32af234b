//! The optimizer as a whole: what rules make of graphs, what targets allow, and what the report says.

use eggshape::{ErrorKind, Graph, Optimizer, Report, Rules, Stop, Target};

use crate::support::{Scratch, eggshape};

/// A graph of `x` that also has two vectors of constants, with `y` as its output.
fn graph(body: &str) -> Graph {
    let vector = |name, values| format!("(let {name} (const f32 (list 4) (list {values})))");
    let (g, b) = (
        vector("g", "1.5 0.5 1.25 2"),
        vector("b", "0.1 0.2 -0.3 0.4"),
    );
    let (inputs, ops) = body.split_at(body.find("(let").unwrap());
    Graph::parse(&format!(
        "(graph 1) (input x f32 B S 4) {inputs} {g} {b} {ops} (output y)"
    ))
    .unwrap()
}

fn ops(graph: &Graph) -> String {
    let mut names: Vec<_> = graph
        .op_counts()
        .into_iter()
        .flat_map(|(op, count)| vec![op; count])
        .collect();
    names.sort();
    names.join(" ")
}

/// The optimized graph, which must give what `graph` gives.
#[track_caller]
fn optimized(graph: &Graph, optimizer: Optimizer) -> (Graph, Report) {
    let (result, report) = optimizer.optimize(graph).unwrap();
    assert_eq!(
        graph.compare(&result).unwrap().difference,
        None,
        "{graph}\n{result}"
    );
    assert!(report.cost_after <= report.cost_before);
    (result, report)
}

fn with_rules(text: &str) -> Optimizer {
    Optimizer::new().rules(Rules::builtin().with_text("mine.rules", text).unwrap())
}

const CENTERED: &str = "(let m (mean x (list 2) true)) (let c (sub x m))";
const VARIANCE: &str = "(let v (mean (mul c c) (list 2) true))";
const POWERS: &str = "(let e (exp (sub x (reduce-max x (list 2)))))";
const HEADS: &str = "(input k f32 B 2 T 2) (input v f32 B 2 T 2) (input mask f32 B 1 1 T)
    (let q (transpose (reshape x (list B S 2 2)) (list 0 2 1 3))) (let kt (transpose k (list 0 1 3 2)))";

#[test]
fn without_its_rule_a_rewrite_does_not_happen() {
    let norm = format!("{CENTERED} {VARIANCE} (let y (add (mul (div c (sqrt (add v 1e-5))) g) b))");
    let softmax = format!("{POWERS} (let y (div e (sum e (list 2))))");
    for (rule, body, expected) in [
        ("flatten", "(let y (flatten x 1 2))", "reshape"),
        ("mean", "(let y (mean x (list 2) true))", "mul sum"),
        (
            "lift-unary",
            "(input t f32) (let y (exp t))",
            "exp reshape reshape",
        ),
        (
            "lift-scalars",
            "(input t f32) (let y (add t t))",
            "add reshape reshape",
        ),
        (
            "fold-reshapes",
            "(let y (reshape (reshape x (list (* B S) 4)) (list B S 2 2)))",
            "reshape",
        ),
        (
            "fold-transposes",
            "(let y (transpose (transpose x (list 1 0 2)) (list 0 2 1)))",
            "transpose",
        ),
        ("drop-slice", "(let y (neg (slice x 1 0 S 1)))", "neg"),
        (
            "find-gelu",
            "(let y (mul (mul x 0.5) (add (erf (div x 1.4142135)) 1)))",
            "gelu",
        ),
        ("find-softmax", &softmax, "softmax"),
        ("find-layer-norm", &norm, "layer-norm"),
    ] {
        let graph = graph(body);
        assert_eq!(
            ops(&optimized(&graph, Optimizer::new()).0),
            expected,
            "{rule}"
        );
        match Optimizer::new()
            .rules(Rules::builtin().skip(rule).unwrap())
            .optimize(&graph)
        {
            Ok((result, _)) => assert_ne!(ops(&result), expected, "{rule}"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Target, "{rule}"),
        }
    }
}

#[test]
fn a_rule_on_dims_unlocks_a_rewrite() {
    let body = "(let y (neg (slice x 1 0 (- (+ (* (min B S) (max B S)) S) (* B S)) 1)))";
    let load = |rules| {
        let text = format!("(graph 1) (input x f32 B S) {body} (output y)");
        Optimizer::new()
            .optimize(&eggshape::Loader::new().rules(rules).parse(&text).unwrap())
            .unwrap()
            .0
    };
    assert_eq!(ops(&load(Rules::builtin())), "neg");
    assert_eq!(
        ops(&load(Rules::builtin().skip("product-of-extremes").unwrap())),
        "neg slice"
    );
}

#[test]
fn layers_are_found_however_they_are_spelled() {
    let norm = |rest: &str| format!("{CENTERED} {rest}");
    let squares = "(let p (add (mean (pow x 2) (list 2) true) 1e-6))";
    let cubic = "(let t (tanh (mul 0.7978846 (add x (mul 0.044715 (pow x 3))))))";
    let attend = |scores: &str| format!("{HEADS} (let y (matmul (softmax {scores} 3) v))");
    let attention = "attention reshape transpose";
    for (expected, body) in [
        ("layer-norm", norm(&format!("{VARIANCE} (let y (add b (mul g (div c (sqrt (add 1e-5 v))))))"))),
        ("layer-norm", norm(&format!("{VARIANCE} (let y (add (mul c (mul g (rsqrt (add v 1e-5)))) b))"))),
        ("layer-norm", norm(&format!("{VARIANCE} (let y (div c (sqrt (add v 1e-5))))"))),
        ("layer-norm", norm("(let v (mean (pow c 2) (list 2) true)) (let y (mul (mul c (pow (add v 1e-5) -0.5)) g))")),
        ("layer-norm", norm("(let v (div (sum (square c) (list 2)) 4)) (let y (div (mul c g) (sqrt (add v 1e-5))))")),
        ("layer-norm", norm("(let v (sub (mean (mul x x) (list 2) true) (mul m m))) (let y (div c (sqrt (add v 0.1))))")),
        ("layer-norm", norm(&format!("{VARIANCE} (let f (mul (rsqrt (add v 0.1)) g)) (let y (add (mul x f) (sub b (mul m f))))"))),
        ("rms-norm", format!("{squares} (let y (mul g (mul x (reciprocal (sqrt p)))))")),
        ("rms-norm", format!("{squares} (let y (div (mul x g) (sqrt p)))")),
        ("rms-norm", format!("{squares} (let y (mul x (rsqrt p)))")),
        ("softmax", format!("{POWERS} (let y (mul (reciprocal (sum e (list 2))) e))")),
        ("gelu", "(let y (mul x (mul 0.5 (add 1 (erf (mul 0.70710678 x))))))".into()),
        ("gelu", "(let y (div (mul (add (erf (div x 1.4142135)) 1) x) 2))".into()),
        ("gelu", "(let y (mul x (add 0.5 (mul 0.5 (erf (div x 1.4142135))))))".into()),
        ("gelu-tanh", format!("{cubic} (let y (mul (mul 0.5 x) (add t 1)))")),
        ("gelu-tanh", "(let u (add x (mul (mul x 0.044715) (mul x x)))) (let y (mul 0.5 (mul x (add 1 (tanh (mul u 0.7978846))))))".into()),
        ("gelu-tanh", "(let u (mul (mul x 0.7978846) (add 1 (mul (mul 0.044715 x) x)))) (let y (mul (mul 0.5 x) (add 1 (tanh u))))".into()),
        ("hard-swish", "(let y (div (mul x (clip (add 3 x) 0 6)) 6))".into()),
        ("silu", "(let y (mul (sigmoid x) x))".into()),
        ("silu", "(let y (div x (add 1 (exp (mul x -1)))))".into()),
        ("silu", "(let y (mul x (reciprocal (add (exp (neg x)) 1))))".into()),
        (attention, attend("(add (div (matmul q kt) 1.4142135) mask)")),
        (attention, attend("(add mask (matmul (mul q 0.7) kt))")),
        (attention, attend("(matmul (mul q 0.84) (mul 0.84 kt))")),
        (attention, attend("(matmul q kt)")),
    ] {
        assert_eq!(ops(&optimized(&graph(&body), Optimizer::new()).0), expected, "{body}");
    }
}

#[test]
fn look_alikes_are_left_alone() {
    for (absent, body) in [
        (
            "gelu",
            "(let y (mul (mul x 0.5) (add (erf (div x 1.5)) 1)))".into(),
        ),
        (
            "gelu",
            "(let y (mul (mul (neg x) 0.5) (add (erf (div x 1.4142135)) 1)))".into(),
        ),
        ("silu", "(let y (mul x (sigmoid (mul x 1.702))))".into()),
        (
            "softmax",
            "(let y (div (exp x) (sum (exp x) (list 2))))".into(),
        ),
        (
            "softmax",
            format!("{POWERS} (let y (div e (sum e (list 1))))"),
        ),
        (
            "layer-norm",
            format!("{CENTERED} {VARIANCE} (let y (div c (add (sqrt v) 1e-5)))"),
        ),
        (
            "rms-norm",
            "(let y (div x (sqrt (add (mean (mul x x) (list 1) true) 1e-5))))".into(),
        ),
        (
            "attention",
            format!("{HEADS} (let y (matmul (softmax (matmul q kt) 2) v))"),
        ),
    ] {
        let found = ops(&optimized(&graph(&body), Optimizer::new()).0);
        assert!(!found.contains(absent), "{body}: {found}");
    }
}

/// A square matrix that differs from every other `seed`'s.
fn matrix(seed: usize) -> String {
    let values: Vec<_> = (0..16)
        .map(|at| format!("{:.4}", ((seed * 16 + at) as f64).sin() / 2.0))
        .collect();
    format!("(const f32 (list 4 4) (list {}))", values.join(" "))
}

#[test]
fn residual_blocks_extract_with_no_op_doubled() {
    let block = |at: usize| {
        format!(
            "(let h{} (add h{at} (relu (add (matmul h{at} {}) b))))",
            at + 1,
            matrix(at)
        )
    };
    let graph = graph(&format!(
        "(let h0 x) {} (let y h100)",
        String::from_iter((0..100).map(block))
    ));
    let (result, report) = Optimizer::new().optimize(&graph).unwrap();
    assert_eq!(
        (result.op_counts(), report.stop),
        (vec![("linear".into(), 100)], Stop::Saturated)
    );
}

fn transformer(layers: usize) -> Graph {
    let layer = |at: usize| {
        let linear =
            |x: &str, seed: usize| format!("(add (matmul {x} {}) b)", matrix(6 * at + seed));
        let heads = |seed, order| {
            format!(
                "(transpose (reshape {} (list B S 2 2)) (list {order}))",
                linear(&format!("h{at}"), seed)
            )
        };
        let scores = format!(
            "(div (matmul {} {}) 1.41)",
            heads(0, "0 2 1 3"),
            heads(1, "0 2 3 1")
        );
        let mixed = format!(
            "(transpose (matmul (softmax {scores} 3) {}) (list 0 2 1 3))",
            heads(2, "0 2 1 3")
        );
        format!(
            "(let a{at} (layer-norm (add h{at} {}) g b 1e-5)) (let wide{at} {}) (let h{} (layer-norm (add a{at} {}) g b 1e-5))",
            linear(&format!("(reshape {mixed} (list B S 4))"), 3),
            linear(&format!("a{at}"), 4),
            at + 1,
            linear(
                &format!("(mul (mul wide{at} 0.5) (add (erf (div wide{at} 1.4142135)) 1))"),
                5
            ),
        )
    };
    graph(&format!(
        "(let h0 x) {} (let y h{layers})",
        String::from_iter((0..layers).map(layer))
    ))
}

#[test]
fn the_egraph_grows_linearly_with_the_layers() {
    let size = |layers| {
        let (result, report) = Optimizer::new().optimize(&transformer(layers)).unwrap();
        assert_eq!(report.stop, Stop::Saturated);
        assert!(result.op_counts().contains(&("attention".into(), layers)));
        report.enodes
    };
    let (two, four, many) = (size(2), size(4), size(24));
    assert_eq!(many - two, 11 * (four - two));
}

#[test]
fn a_slice_moves_up_so_that_one_row_is_computed() {
    let graph = graph(&format!(
        "(let y (gather (gelu (add (matmul x {}) b)) (const i64 (list) (list 0)) 1))",
        matrix(0)
    ));
    let text = optimized(&graph, Optimizer::new()).0.to_string();
    assert!(text.contains("(slice x 1 0 1 1)"), "{text}");
}

#[test]
fn a_batch_norm_folds_into_its_convolution() {
    let weights = format!("(reshape {} (list 4 4 1))", matrix(0));
    let conv =
        format!("(conv (transpose x (list 0 2 1)) {weights} (list 1) (list 0 0) (list 1) 1)");
    let graph = graph(&format!("(let y (batch-norm {conv} g b b g 1e-5))"));
    assert_eq!(
        ops(&optimized(&graph, Optimizer::new()).0),
        "linear transpose"
    );
    let exact = optimized(&graph, Optimizer::new().exact(true))
        .0
        .to_string();
    assert!(exact.contains("mul"), "{exact}");
}

#[test]
fn a_rule_that_grows_without_end_is_named() {
    let graph = graph("(let y (mean (tanh x) (list 2) true))");
    for rule in [
        "(tanh ?x) => (maximum (tanh (add ?x 0)) (tanh (mul ?x 1)))",
        "(tanh ?x) => (tanh (slice (pad ?x 0 (list 0 0 0) (list 0 0 1)) 2 0 4 1))",
    ] {
        let rules = Rules::builtin()
            .with_text("mine.rules", &format!("(rule runaway {rule})"))
            .unwrap();
        let rules = rules.skip("algebra").unwrap().skip("motion").unwrap();
        let (result, report) = optimized(&graph, Optimizer::new().rules(rules));
        assert_eq!(ops(&result), "div sum tanh");
        assert!(
            report
                .stop
                .to_string()
                .ends_with("the rule `runaway` keeps growing"),
            "{}",
            report.stop
        );
    }
}

#[test]
fn targets_limit_the_ops() {
    let graph = graph("(input t f32) (let y (sub (softmax (tanh x) 2) (exp t)))");
    let cheap_exp = Target::cpu().cost(|op, usual| {
        Some(if op.name() == "softmax" {
            1e3 * usual
        } else {
            usual
        })
    });
    for (target, present, absent) in [
        (Target::cpu().without(["Softmax"]), "reduce-max", "softmax"),
        (Target::cpu().without(["tanh", "Sub"]), "sigmoid", "sub"),
        (
            Target::onnx(17).without(["softmax"]),
            "onnx.ReduceMax",
            "Softmax",
        ),
        (
            Target::onnx(17).only(["Tanh", "Softmax", "Exp", "Neg", "Add"]),
            "onnx.Neg",
            "Sub",
        ),
        (cheap_exp, "reduce-max", "softmax"),
    ] {
        let found = ops(&optimized(&graph, Optimizer::new().target(target.clone())).0);
        assert!(
            found.contains(present) && !found.contains(absent),
            "{target}: {found}"
        );
    }
    for target in [Target::cpu(), Target::onnx(17)] {
        let text = optimized(&graph, Optimizer::new().target(target.no_scalars()))
            .0
            .to_string();
        assert!(
            !text.lines().any(|line| line.ends_with("; f32[]")),
            "{text}"
        );
    }
    let refusal = |target: Target| {
        Optimizer::new()
            .target(target)
            .optimize(&graph)
            .unwrap_err()
            .to_string()
    };
    assert!(
        refusal(Target::cpu().without(["Exp"])).contains("Left over:\n    a tensor f32[] (exp)")
    );
    assert_eq!(
        refusal(Target::cpu().without(["Sofmax"])),
        "no op is called `Sofmax`; did you mean `Softmax`?"
    );
}

#[test]
fn the_report_explains_what_happened_and_what_did_not() {
    let graph = graph("(let gate (sigmoid x)) (let y (mul x gate))");
    let explanation = Optimizer::new()
        .explain(true)
        .optimize(&graph)
        .unwrap()
        .1
        .explanation
        .unwrap();
    assert!(
        explanation
            .starts_with("`y` = silu f32[B, S, 4]\n    made by `find-silu` from `y`, `gate`"),
        "{explanation}"
    );
    for (rule, expected) in [
        ("(tanh (tanh ?x)) => ?x", "`mine` never matched"),
        (
            "(sigmoid ?x) => ?x (when (= (rank ?x) 2))",
            "at `gate`, it was refused: `(= (rank ?x) 2)` is false where ?x is f32[B, S, 4]",
        ),
        (
            "(silu ?x) => (div ?x (exp (softplus (neg ?x))))",
            "at `y`, it fired, but its result cost more",
        ),
    ] {
        let optimizer = with_rules(&format!("(rule mine {rule})")).why_not("mine");
        let answer = optimizer.optimize(&graph).unwrap().1.why_not.unwrap();
        assert!(answer.contains(expected), "{answer}");
    }
}

#[test]
fn the_example_shows_the_three_decompositions() {
    let scratch = Scratch::new();
    let [text, drawing] =
        ["out.graph", "out.dot"].map(|name| scratch.path(name).display().to_string());
    let summary = eggshape(&["optimize", "examples/pooling.graph", &text, "--check"]).success();
    for rule in ["flatten", "mean", "lift-unary"] {
        assert!(
            summary
                .split("\nrule")
                .nth(1)
                .unwrap()
                .contains(&format!("\n{rule} ")),
            "{summary}"
        );
    }
    assert!(
        eggshape(&["run", &text, "--dim", "N=2"])
            .success()
            .contains("f32[2, 3]")
    );
    eggshape(&["optimize", "examples/pooling.graph", &drawing]).success();
    assert!(
        std::fs::read_to_string(drawing)
            .unwrap()
            .contains("f32[N, 3, H*W]")
    );
}

#[test]
fn a_check_names_the_first_tensor_that_differs_and_writes_nothing() {
    let scratch = Scratch::new();
    scratch.write(
        "m.graph",
        "(graph 1) (input x f32 N) (let a (tanh x)) (let y (add a x)) (output y)",
    );
    scratch.write("wrong.rules", "(rule wrong (tanh ?x) => (sin ?x))");
    for output in ["out.graph", "out.onnx"] {
        let arguments = [
            "optimize",
            "m.graph",
            output,
            "--rules",
            "wrong.rules",
            "--without",
            "Tanh,Sigmoid",
            "--check",
        ];
        let message = scratch.eggshape(&arguments).refusal();
        assert!(
            message.contains("nothing was written: tensor `a`"),
            "{message}"
        );
        assert!(!scratch.path(output).exists());
    }
}
