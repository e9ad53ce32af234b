//! Asking for less: parts of outputs, fixed inputs, and graphs that start within a model.

use eggshape::{Graph, Loader, Optimizer, Tensor};

use crate::support::Scratch;

/// `y[i, j] = 10 i + j` for a `[3, 4]` input.
const GRID: &str = "(graph 1) (input x i64 N 4) (let y (neg (neg x))) (output y)";

fn grid() -> Tensor {
    let values = (0..12i64).map(|at| at / 4 * 10 + at % 4);
    Tensor::new(&[3, 4], values.collect()).unwrap()
}

fn interface(graph: &Graph) -> String {
    let inputs = graph.inputs().iter().map(|input| input.name());
    let tensors: Vec<_> = graph.tensors().collect();
    let mut lines = Vec::new();
    for name in inputs.chain(graph.outputs().map(|(name, _)| name)) {
        let (_, ty) = tensors.iter().find(|(own, _)| *own == name).unwrap();
        lines.push(format!("{name}: {}", ty.unwrap()));
    }
    lines.join("; ")
}

#[test]
fn parts_of_outputs_are_numpys() {
    let cases: [(&str, &[usize], &[i64]); 12] = [
        ("y[-1]", &[4], &[20, 21, 22, 23]),
        ("y[:,-1]", &[3], &[3, 13, 23]),
        ("y[ 1 , 2 , ]", &[], &[12]),
        ("y[-1:]", &[1, 4], &[20, 21, 22, 23]),
        ("y[..., 1]", &[3], &[1, 11, 21]),
        ("y[::2, 1:3]", &[2, 2], &[1, 2, 21, 22]),
        ("y[::-1, 0]", &[3], &[20, 10, 0]),
        ("y[0, 9:-9:-2]", &[2], &[3, 1]),
        ("y[-9::-1, 0]", &[0], &[]),
        ("y[5:, :]", &[0, 4], &[]),
        ("y[-9:9, 3]", &[3], &[3, 13, 23]),
        ("y[None, 0, ..., None, :1]", &[1, 1, 1], &[0]),
    ];
    for (text, shape, values) in cases {
        let graph = Loader::new().outputs([text]).parse(GRID).unwrap();
        let written = Loader::new().decode_onnx(graph.to_onnx().unwrap()).unwrap();
        for graph in [graph, written] {
            let model = graph.compile().unwrap();
            assert_eq!(model.output_names(), ["y"], "{text}");
            let part = &model.run([("x", grid())]).unwrap()[0];
            assert_eq!(part.shape(), shape, "{text}");
            assert_eq!(part.to_vec::<i64>().unwrap(), values, "{text}");
        }
    }
}

#[test]
fn a_part_whose_name_is_taken_is_named_by_its_text() {
    let graph = Loader::new().outputs(["y[0]", "y", "x[:, 0]"]).parse(GRID);
    assert_eq!(
        interface(&graph.unwrap()),
        "x: i64[N, 4]; y[0]: i64[4]; y: i64[N, 4]; x[:, 0]: i64[N]"
    );
}

#[test]
fn a_name_with_brackets_is_a_name() {
    let text = r#"(graph 1) (input x f32 2) (let "y[0]" (neg x)) (output "y[0]")"#;
    let cut = |output| interface(&Loader::new().outputs([output]).parse(text).unwrap());
    assert_eq!(cut("y[0]"), "x: f32[2]; y[0]: f32[2]");
    assert_eq!(cut("y[0][1]"), "x: f32[2]; y[0]: f32[]");
}

#[test]
fn bad_parts_are_refused() {
    for (text, message) in [
        ("y[0, 0, 0]", "it has 3 indices, but `y` has 2 axes"),
        ("y[:, 4]", "index 4 is out of range for axis 1"),
        ("y[::0]", "the step of `::0` is 0"),
        ("y[a]", "`a` is no index"),
        ("y[0,,1]", "`` is no index"),
        ("y[..., 0, ...]", "more than one `...`"),
        ("z[0]", "there is no tensor `z`"),
    ] {
        let error = Loader::new().outputs([text]).parse(GRID).unwrap_err();
        assert!(error.to_string().contains(message), "{text}: {error}");
    }
    let graph = Loader::new().outputs(["y[3]"]).parse(GRID).unwrap();
    let error = graph.compile().unwrap().run([("x", grid())]).unwrap_err();
    assert!(error.to_string().contains("the output `y[3]`"), "{error}");
}

#[test]
fn a_part_is_taken_before_the_last_product() {
    let text = "(graph 1) (input x f32 B S 64) (input w f32 64 512)
                (let y (tanh (matmul x w))) (output y)";
    let cost = |output| {
        let graph = Loader::new().outputs([output]).parse(text).unwrap();
        Optimizer::new().optimize(&graph).unwrap().1.cost_after
    };
    for part in ["y[:, -1]", "y[:, -1:]", "y[:, -8:]", "y[..., :16]"] {
        assert!(cost(part) < cost("y") / 4.0, "{part}");
    }
}

const BRANCHES: &str = "(graph 1) (input x f32 N) (input rate i64) (input gains f32 2)
    (let scaled (mul x (sum gains (list 0))))
    (let y (where (equal rate 16000) scaled (exp x))) (output y)";

#[test]
fn a_fixed_input_is_folded() {
    let loader = Loader::new()
        .value("rate", Tensor::scalar(16000f64))
        .value("gains", Tensor::scalar(3i64));
    let graph = loader.parse(BRANCHES).unwrap();
    assert_eq!(interface(&graph), "x: f32[N]; y: f32[N]");
    let (optimized, _) = Optimizer::new().optimize(&graph).unwrap();
    assert_eq!(optimized.op_counts(), [("mul".to_owned(), 1)]);
    let x = Tensor::new(&[1], vec![2f32]).unwrap();
    let y = &optimized.evaluate([("x", x)]).unwrap()[0];
    assert_eq!(y.to_vec::<f32>().unwrap(), [12.0]);
}

#[test]
fn the_command_takes_values_and_refuses_those_that_do_not_fit() {
    let scratch = Scratch::new();
    scratch.write("m.graph", BRANCHES);
    let gains = Tensor::new(&[2], vec![1f32, 2.0]).unwrap();
    gains.save(scratch.path("gains.npy")).unwrap();
    let shapes = |value| scratch.eggshape(&["shapes", "m.graph", "--value", value]);
    for value in [
        "rate=8000",
        "rate=True",
        "gains=0.1,2",
        "gains=[1, 2]",
        "gains=gains.npy",
    ] {
        shapes(value).success();
    }
    for (value, message) in [
        ("rate=0.5", "the value of `rate`: 0.5 is no `i64`"),
        ("gains=1e300", "is no `f32`"),
        ("gains=1,2,3", "it has the shape [3], but the input has [2]"),
        ("rat=1", "there is no input `rat`"),
    ] {
        let error = shapes(value).refusal();
        assert!(error.contains(message), "{value}: {error}");
    }
    assert_eq!(shapes("rate=fast").status, Some(2));
}

#[test]
fn a_graph_starts_at_the_tensors_that_are_named() {
    let text = "(graph 1) (input x f32 B T) (input bias f32 1) (input table f32 8)
        (let placed (add x (slice table 0 0 T 1)))
        (let twice (concat (list placed placed) 1))
        (let y (add (tanh twice) bias)) (output y)";
    let graph = Loader::new()
        .assume("B <= 3")
        .inputs(["twice"])
        .parse(text)
        .unwrap();
    assert_eq!(
        interface(&graph),
        "twice: f32[B, twice_1]; bias: f32[1]; y: f32[B, twice_1]"
    );
    // The bound on `T` went with the table.
    let checks: Vec<String> = graph.constraints().iter().map(|one| one.check()).collect();
    assert_eq!(checks, ["B <= 3"]);
    let twice = Tensor::new(&[1, 21], vec![0f32; 21]).unwrap();
    let bias = Tensor::new(&[1], vec![5f32]).unwrap();
    let y = &graph
        .compile()
        .unwrap()
        .run([("twice", twice), ("bias", bias)])
        .unwrap()[0];
    assert_eq!(y.to_vec::<f32>().unwrap(), [5.0; 21]);

    let fixed = Loader::new()
        .inputs(["twice"])
        .input_shape("twice", &[2.into(), 6.into()]);
    let written = Loader::new().decode_onnx(fixed.parse(text).unwrap().to_onnx().unwrap());
    assert_eq!(
        interface(&written.unwrap()),
        "twice: f32[2, 6]; bias: f32[1]; y: f32[2, 6]"
    );
}
