//! ONNX files against what onnxruntime gave. The scripts in `tests/data` wrote the cases.

use eggshape::{ErrorKind, Graph, Loader, Optimizer, Rules, Stop, Target, Tensor};

use crate::support::{check_generated, data, defined_ops, file_faults, folders};

fn check_cases(folder: &str, count: usize, loader: &Loader) {
    let cases = folders(&data(folder));
    let faults: Vec<_> = cases
        .iter()
        .flat_map(|case| file_faults(case, &case.join("model.onnx"), loader))
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert_eq!(cases.len(), count);
}

#[test]
fn no_rewrite_changes_an_edge_case() {
    let rules = Rules::builtin()
        .with_files(["examples/expand_dims.rules"])
        .unwrap();
    check_cases("edge", 39, &Loader::new().rules(rules));
}

#[test]
fn the_ops_of_onnxruntime_mean_what_its_kernels_do() {
    check_cases("microsoft", 14, &Loader::new());
}

#[test]
fn an_unknown_op_loads_and_is_refused_by_name() {
    let error = Graph::load(data("edge/custom_domain_op/model.onnx"))
        .unwrap()
        .compile()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(
        error
            .to_string()
            .starts_with("not supported: `com.microsoft.ExpandDims` (2 times)"),
        "{error}"
    );
}

#[test]
fn a_result_whose_shape_depends_on_data_survives_a_rewrite_into_itself() {
    let text = "(graph 1) (input shape i64 2)
        (call filled (onnx.ConstantOfShape shape) (version 18))
        (let zeros (result filled 0) (type f32 _0 _1))
        (let y (exp (transpose (transpose zeros (list 1 0)) (list 1 0))))
        (output y)";
    let model = Graph::parse(text).unwrap().compile().unwrap();
    let outputs = model
        .run([("shape", Tensor::new(&[2], vec![1i64, 2]).unwrap())])
        .unwrap();
    assert_eq!(outputs[0].to_string(), "f32[1, 2] {1.0, 1.0}");
}

#[test]
fn the_manual_lists_every_op() {
    let in_rust = [
        "Bernoulli",
        "ConcatFromSequence",
        "Constant",
        "If",
        "Loop",
        "Multinomial",
        "Optional",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
        "Scan",
        "SequenceAt",
        "SequenceConstruct",
        "SequenceEmpty",
        "SequenceErase",
        "SequenceInsert",
        "SequenceLength",
        "SplitToSequence",
    ];
    check_generated("onnx.md", "standard", &defined_ops("onnx.", &in_rust));
    check_generated("onnx.md", "microsoft", &defined_ops("com.microsoft.", &[]));
}

#[test]
fn a_neutral_operand_between_reshapes_is_not_unrolled() {
    let text = "(graph 1) (input x f32 3) (let y (dynamic-zero x)) (output y)";
    let (_, report) = Optimizer::new()
        .optimize(&Graph::parse(text).unwrap())
        .unwrap();
    assert!(
        report.stop == Stop::Saturated && report.enodes < 600,
        "{report:?}"
    );
}

#[test]
fn a_log_softmax_of_halves_keeps_a_small_loss() {
    let text = "(graph 1) (let x (const f16 (list 2) (list 10 0)))
        (let y (cast (onnx.LogSoftmax (reshape x (list 1 2))) f32)) (output y)";
    let outputs = Graph::parse(text)
        .unwrap()
        .compile()
        .unwrap()
        .run::<&str>([])
        .unwrap();
    // It is -ln(1 + e^-10). Halves of that size are 6e-8 apart, and so are the `f32` sums near 1.
    assert!(
        (outputs[0].to_vec::<f32>().unwrap()[0] + 4.54e-5).abs() < 2e-7,
        "{}",
        outputs[0]
    );
}

#[test]
fn a_pool_that_drops_its_last_window_moves_below_opset_22_with_pads() {
    let keeps_ceil_mode = |op: &str, stride: i64, dilation: i64| {
        let text = format!(
            "(graph 1) (input x f32 1 1 7)
             (let y (onnx.{op} x (:kernel_shape (list 2)) (:pads (list 1 0)) (:strides (list {stride}))
                                 (:dilations (list {dilation})) (:ceil_mode 1))
               (version 22))
             (output y)"
        );
        let optimizer = Optimizer::new().target(Target::onnx(19)).lower_only(true);
        let (moved, _) = optimizer.optimize(&Graph::parse(&text).unwrap()).ok()?;
        Some(moved.to_string().contains("ceil_mode"))
    };
    for op in ["MaxPool", "AveragePool", "LpPool"] {
        assert_eq!(keeps_ceil_mode(op, 2, 1), Some(true), "{op}");
        assert_eq!(keeps_ceil_mode(op, 3, 1), Some(false), "{op}");
        assert_eq!(keeps_ceil_mode(op, 3, 2), Some(true), "{op}");
    }
    assert_eq!(keeps_ceil_mode("AveragePool", 4, 2), Some(false));
    assert_eq!(keeps_ceil_mode("LpPool", 4, 2), Some(false));
    // It would need a pad as long as its window, which onnxruntime refuses.
    assert_eq!(keeps_ceil_mode("MaxPool", 4, 2), None);
}
