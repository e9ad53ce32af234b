//! Writing ONNX: other opsets, names, sizes, side files and vendors' ops.

use std::path::Path;

use eggshape::{ErrorKind, Graph, Loader, Optimizer, Rules, Saver, Target};

use crate::support::{Scratch, data, file_faults, folders};

fn count(graph: &Graph, op: &str) -> usize {
    graph
        .op_counts()
        .iter()
        .find(|(name, _)| name == op)
        .map_or(0, |found| found.1)
}

/// The graph that comes back from a file for `opset`. It must give what `graph` gives.
#[track_caller]
fn written(graph: &Graph, opset: i64) -> Graph {
    let (scratch, optimizer) = (Scratch::new(), Optimizer::new().target(Target::onnx(opset)));
    optimizer
        .optimize(graph)
        .unwrap()
        .0
        .save(scratch.path("m.onnx"))
        .unwrap();
    let read = Graph::load(scratch.path("m.onnx")).unwrap();
    assert_eq!(
        (graph.compare(&read).unwrap().difference, read.opset()),
        (None, opset),
        "{read}"
    );
    read
}

/// Optimizes the model of a case into a file, and lists how that file fails the case.
fn faults(case: &Path, model: &Path, opset: Option<i64>) -> eggshape::Result<Vec<String>> {
    let loader = Loader::new().rules(Rules::builtin().with_files(["examples/expand_dims.rules"])?);
    let (graph, scratch) = (loader.load(model)?, Scratch::new());
    let target = Target::onnx(opset.unwrap_or(graph.opset()));
    Optimizer::new()
        .target(target)
        .optimize(&graph)?
        .0
        .save(scratch.path("m.onnx"))?;
    Ok(file_faults(case, &scratch.path("m.onnx"), &loader))
}

#[test]
fn edge_cases_stay_right_at_their_own_opset_and_at_23() {
    for case in folders(&data("edge")) {
        for opset in [None, Some(23)] {
            assert_eq!(
                faults(&case, &case.join("model.onnx"), opset),
                Ok(Vec::new()),
                "{case:?} at {opset:?}"
            );
        }
    }
}

#[test]
fn paddle_models_go_out_as_onnx_or_are_refused_by_name() {
    let mut passed = 0;
    for case in folders(&data("paddle/cases")) {
        match faults(&case, &case, None) {
            Ok(faults) => assert_eq!((faults, passed += 1).0, Vec::<String>::new(), "{case:?}"),
            Err(error) => assert!(
                error.kind() == ErrorKind::Target && error.to_string().contains("Left over"),
                "{error}"
            ),
        }
    }
    assert!(passed >= 56, "{passed}");
}

const LAYER: &str = "(graph 1) (input x f32 B S 4) (input g f32 4) (input mask f32 B 1 1 S)
    (let normal (layer-norm x g g 1e-5))
    (let heads (transpose (reshape normal (list B S 2 2)) (list 0 2 1 3)))
    (let mixed (attention heads heads heads mask 0.7 false))
    (let y (rms-norm (gelu (reshape (transpose mixed (list 0 2 1 3)) (list B S 4))) g 1e-5))
    (output y)";

#[test]
fn an_opset_gets_the_fused_ops_that_it_has_and_loses_them_again() {
    let fused = [
        "onnx.LayerNormalization",
        "onnx.Gelu",
        "onnx.RMSNormalization",
        "onnx.Attention",
    ];
    let mut graph = Graph::parse(LAYER).unwrap();
    for (opset, expected) in [
        (11, [0; 4]),
        (17, [1, 0, 0, 0]),
        (20, [1, 1, 0, 0]),
        (23, [1; 4]),
        (13, [0; 4]),
    ] {
        graph = written(&graph, opset);
        assert_eq!(fused.map(|op| count(&graph, op)), expected, "opset {opset}");
    }
    let error = Optimizer::new()
        .target(Target::onnx(6))
        .optimize(&graph)
        .unwrap_err();
    assert!(
        error.to_string().starts_with("opset 6 is not one of 7 to"),
        "{error}"
    );
}

#[test]
fn sizes_are_computed_by_nodes_at_every_opset() {
    let graph = Graph::parse(
        "(graph 1) (input x f32 A B) (input z f32 C B)
         (let s (sizes i64 (list 5) (list (// (- A 3) 2) (% A 3) (min A B) (max (* A B) 4) (broadcast A C))))
         (let y (reshape (add x z) (list B (broadcast A C))))
         (output s y)",
    );
    [11, 13, 15]
        .into_iter()
        .for_each(|opset| drop(written(graph.as_ref().unwrap(), opset)));
}

#[test]
fn an_average_before_a_convolution_saturates() {
    let text = "(graph 1) (input x f32 N 2 6) (let w (reshape (cast (iota 400) f32) (list 200 2 1)))
        (let pooled (onnx.AveragePool x (:kernel_shape (list 3)) (:strides (list 3)) (:pads (list 0 0))))
        (let y (onnx.Conv pooled w)) (output y)";
    let optimizer = Optimizer::new().target(Target::onnx(18));
    let (_, report) = optimizer.optimize(&Graph::parse(text).unwrap()).unwrap();
    assert_eq!(report.stop, eggshape::Stop::Saturated);
}

#[test]
fn names_and_symbolic_shapes_are_kept() {
    let text = "(graph 1) (input x f32 N 3) (let hidden (tanh (neg (neg x)))) (let y (flatten hidden 0 1)) (output y x)";
    let read = written(&Graph::parse(text).unwrap(), 18);
    let tensors: Vec<_> = read
        .tensors()
        .map(|(name, ty)| format!("{name} {}", ty.unwrap()))
        .collect();
    assert!(
        ["x f32[N, 3]", "hidden f32[N, 3]", "y f32[3*N]"]
            .iter()
            .all(|one| tensors.contains(&one.to_string())),
        "{tensors:?}"
    );
}

#[test]
fn weights_can_go_to_a_side_file_that_replaces_the_last_one() {
    let scratch = Scratch::new();
    for step in [1.0, 2.0] {
        let mut builder = eggshape::Builder::new();
        let x = builder
            .input("x", eggshape::DType::F32, &[4096.into()])
            .unwrap();
        let weights =
            eggshape::Tensor::new(&[4096], (0..4096).map(|at| step * at as f32).collect()).unwrap();
        let y = builder.op("mul", (x, weights)).unwrap();
        builder.output("y", y).unwrap();
        let graph = builder.finish().unwrap();
        Saver::new()
            .external_data(true)
            .save(&graph, scratch.path("m.onnx"))
            .unwrap();
        assert_eq!(
            graph
                .compare(&Graph::load(scratch.path("m.onnx")).unwrap())
                .unwrap()
                .difference,
            None
        );
    }
    assert!(scratch.path("m.onnx").metadata().unwrap().len() < 1024);
    assert_eq!(scratch.path("").read_dir().unwrap().count(), 2);
}

#[test]
fn a_users_rule_fuses_into_a_vendors_op() {
    let rules = Rules::builtin()
        .with_files(["examples/bias_gelu.rules"])
        .unwrap();
    let text = "(graph 1) (input x f32 N 4) (input b f32 4) (let y (gelu (add x b))) (output y)";
    let graph = Loader::new().rules(rules).parse(text).unwrap();
    assert_eq!(
        written(&graph, 17).op_counts(),
        [("com.microsoft.BiasGelu".into(), 1)]
    );
    assert_eq!(
        count(&Optimizer::new().optimize(&graph).unwrap().0, "gelu"),
        1
    );
}
