//! What ops and rules compute at their edges. `tests/data/make_semantics.py` wrote the cases.

use eggshape::{Graph, Loader, Optimizer, Rules, Stop, Target, Tensor};

use crate::support::{Scratch, data, file_faults, folders};

fn parsed(body: &str) -> Graph {
    Graph::parse(&format!("(graph 1) {body} (output y)")).unwrap()
}

/// The names of the ops of a graph once it is optimized.
fn optimized_ops(body: &str) -> Vec<String> {
    let (graph, report) = Optimizer::new().optimize(&parsed(body)).unwrap();
    assert_eq!(report.stop, Stop::Saturated, "{body}");
    graph.op_counts().into_iter().map(|(op, _)| op).collect()
}

fn run(graph: &Graph, x: Tensor) -> String {
    graph.compile().unwrap().run([("x", x)]).unwrap()[0].to_string()
}

#[test]
fn the_edges_of_ops_are_those_of_onnxruntime() {
    let cases = folders(&data("semantics"));
    let mut faults = Vec::new();
    for case in &cases {
        faults.extend(file_faults(case, &case.join("model.onnx"), &Loader::new()));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(cases.len(), 19);
}

#[test]
fn a_users_rule_does_not_round_what_feeds_a_jump() {
    let text = "(rule sevenths (div ?x 7) => (mul ?x (/ 1 7)) (rounds))";
    let rules = Rules::builtin().with_text("mine.rules", text).unwrap();
    let graph = parsed("(input x f32 N) (let y (ceil (div x 7)))");
    let optimizer = Optimizer::new().rules(rules).why_not("sevenths");
    let (optimized, report) = optimizer.optimize(&graph).unwrap();
    let x = Tensor::new(&[1], vec![21f32]).unwrap();
    assert_eq!(run(&optimized, x), "f32[1] {3.0}");
    assert!(report.why_not.unwrap().contains("feeds a jump"));
}

#[test]
fn rounding_goes_on_where_no_jump_reads_the_bits() {
    let scaled = "(input x f32 N 3) (let w (const f32 (list 3 1) (list 1 2 3))) (let p (div (matmul x w) 7))";
    for (rest, divides) in [
        ("(let y (floor p))", true),
        ("(let y (where (less p 0) 5 p))", true),
        ("(let y (floor (exp p)))", false),
        ("(let y (is-nan p))", false),
        ("(let y (where (less p 0) (mul p p) p))", false),
    ] {
        let ops = optimized_ops(&format!("{scaled} {rest}"));
        assert_eq!(ops.contains(&"div".into()), divides, "{rest}: {ops:?}");
    }
    let gelu = "(mul (mul x 0.5) (add (erf (div x 1.4142135)) 1))";
    let ops = optimized_ops(&format!("(input x f32 N) (let y (floor {gelu}))"));
    assert!(ops.contains(&"gelu".into()), "{ops:?}");
}

#[test]
fn causal_attention_builds_no_mask() {
    for length in ["S", "2000"] {
        let call = "(let y (onnx.Attention q q q (:is_causal 1)))";
        let ops = optimized_ops(&format!("(input q f32 1 2 {length} 8) {call}"));
        assert!(ops.contains(&"causal-attention".into()), "{ops:?}");
        assert!(!ops.contains(&"where".into()), "{ops:?}");
    }
}

#[test]
fn masked_scores_still_become_attention() {
    let inputs = "(input q f32 B 2 S 8) (input k f32 B 2 8 T) (input v f32 B 2 T 8)
        (input keep bool S T) (input also bool T) (input bias f32 B 1 1 T) (let p (matmul q k))";
    for scores in [
        "(where keep (div p 8) -inf)",
        "(where keep -inf (add (mul p 4) bias))",
        "(add (where keep p -3e38) bias)",
        "(where also (where keep p -3e38) -inf)",
    ] {
        let ops = optimized_ops(&format!("{inputs} (let y (matmul (softmax {scores} 3) v))"));
        assert!(ops.contains(&"attention".into()), "{scores}: {ops:?}");
    }
}

#[test]
fn an_empty_bin_has_a_phase_and_another_empty_quotient_has_none() {
    for (pairs, wanted) in [
        ("(onnx.DFT x)", "f32[1, 2] {0.0, 0.0}"),
        ("(concat (list x x) 2)", "f32[1, 2] {NaN, NaN}"),
    ] {
        let graph = parsed(&format!(
            "(input x f32 1 2 1) (let z {pairs})
             (let re (reshape (slice z 2 0 1 1) (list 1 2)))
             (let im (reshape (slice z 2 1 1 1) (list 1 2)))
             (let y (onnx.Atan (onnx.Div im re)))"
        ));
        let x = Tensor::new(&[1, 2, 1], vec![0f32; 2]).unwrap();
        assert_eq!(run(&graph, x), wanted);
    }
}

#[test]
fn a_resize_by_an_inexact_scale_keeps_its_rank_and_what_follows_its_meaning() {
    let graph = parsed(
        r#"(input x f32 1 N 1)
           (let thinned (onnx.Resize x none (const f32 (list 3) (list 1 0.34 1))) (version 18))
           (let signal (onnx.Reshape thinned (const i64 (list 3) (list 1 -1 1))) (version 18))
           (let z (onnx.DFT signal) (version 18))
           (let re (onnx.Gather z (const i64 (list) (list 0)) (:axis 2)) (version 18))
           (let im (onnx.Gather z (const i64 (list) (list 1)) (:axis 2)) (version 18))
           (let slope (onnx.Div im re) (version 18))
           (let y (onnx.Atan slope) (version 18))"#,
    );
    let x = Tensor::new(&[1, 6, 1], vec![0f32; 6]).unwrap();
    assert_eq!(
        run(&graph.through_onnx().unwrap(), x),
        "f32[1, 2] {0.0, 0.0}"
    );
}

#[test]
fn nothing_rounds_in_a_file_whose_sizes_depend_on_quantized_data() {
    let rounds = |last: &str| {
        let graph = parsed(&format!(
            "(input x f32 N 4)
             (let scaled (exp (mul (mul x 3) 0.7)))
             (let q (onnx.QuantizeLinear scaled (const f32 (list) (list 0.1))))
             (let y ({last} q))"
        ));
        let optimizer = Optimizer::new().target(Target::onnx(18));
        let (lean, _) = optimizer.optimize(&graph).unwrap();
        lean.op_counts().contains(&("onnx.Mul".into(), 1))
    };
    assert!(rounds("onnx.Transpose"));
    assert!(!rounds("onnx.NonZero"));
}

#[test]
fn a_resize_of_the_widest_integers_stays_in_range() {
    let graph = parsed(
        r#"(input x u64 2) (let y (onnx.Resize x none (const f32 (list 1) (list 2)) (:mode "linear")))"#,
    );
    let small = Tensor::new(&[2], vec![1u64, 5]).unwrap();
    assert_eq!(run(&graph, small), "u64[4] {1, 2, 4, 5}");
    let large = Tensor::new(&[2], vec![u64::MAX; 2]).unwrap();
    assert_eq!(run(&graph, large).matches(&u64::MAX.to_string()).count(), 4);
}

#[test]
fn narrow_weights_are_written_back_as_they_were() {
    let case = data("semantics/narrow_dtypes");
    let graph = Graph::load(case.join("model.onnx")).unwrap();
    let optimizer = Optimizer::new().target(Target::onnx(21));
    let scratch = Scratch::new();
    let path = scratch.path("written.onnx");
    optimizer.optimize(&graph).unwrap().0.save(&path).unwrap();
    let faults = file_faults(&case, &path, &Loader::new());
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let text = Graph::load(&path).unwrap().to_string();
    assert!(
        text.contains("int4") && text.contains("float8e4m3fn"),
        "{text}"
    );
}

#[test]
fn a_complex_product_of_one_factor_keeps_its_nan() {
    let graph = parsed(
        "(input x f32 1) (let y (is-nan (real (reduce-prod (complex x (div x 0)) (list 0)))))",
    );
    let x = Tensor::new(&[1], vec![1f32]).unwrap();
    assert_eq!(run(&graph, x), "bool[1] {1}");
}

#[test]
fn a_product_of_sizes_in_i32_gives_a_plain_shape() {
    let graph = parsed(
        "(input x f32 B S 8)
         (let rows (reduce-prod (slice (cast (shape-of x) i32) 0 0 2 1) (list 0)))
         (let y (onnx.Reshape x (cast (concat (list rows (const i32 (list 1) (list 8))) 0) i64)))",
    );
    let checks: Vec<_> = graph.constraints().iter().map(|c| c.check()).collect();
    assert_eq!(checks[0], "B*S <= 2147483647", "{checks:?}");
    let (optimized, _) = Optimizer::new().optimize(&graph).unwrap();
    assert_eq!(optimized.op_counts(), [("reshape".to_owned(), 1)]);
}

#[test]
fn the_constraints_of_a_long_sum_grow_with_its_length() {
    let mut body = "(input t0 f32 N0)".to_owned();
    for at in 1..40 {
        body += &format!(" (input x{at} f32 N{at})");
    }
    for at in 1..40 {
        body += &format!(" (let t{at} (add t{} x{at}))", at - 1);
    }
    let graph = parsed(&format!("{body} (let y (neg t39))"));
    assert!(graph.constraints().len() < 60);
    let model = graph.compile().unwrap();
    let run_with = |last: usize| {
        let lengths = (0..40).map(|at| [1, 3, 1, last][at / 13]);
        let arrays = lengths.map(|length| Tensor::new(&[length], vec![1f32; length]).unwrap());
        let names = model.inputs().iter().map(|input| input.name());
        model.run(names.zip(arrays))
    };
    assert_eq!(
        run_with(3).unwrap()[0].to_string(),
        "f32[3] {-40.0, -40.0, -40.0}"
    );
    assert!(run_with(2).is_err());
}
