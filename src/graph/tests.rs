use super::*;
use crate::error::error;
use crate::{DType, Dim, Tensor};

fn shape(text: &str) -> Vec<Dim> {
    text.split_whitespace()
        .map(|size| size.parse().unwrap())
        .collect()
}

fn evaluate(graph: &Graph, inputs: &[Tensor]) -> crate::Result<Vec<Tensor>> {
    graph.evaluate_plainly(inputs, &|op, _| Err(error!(Unsupported, "{}", op.name)))
}

#[test]
fn composites_evaluate_through_their_bodies() {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &shape("N 2 W")).unwrap();
    let rows = builder.op("flatten", (x, 1, 2)).unwrap();
    let means = builder.op("mean", (rows, [1], false)).unwrap();
    builder.output("y", means).unwrap();
    let graph = builder.finish().unwrap();
    let input = Tensor::new(&[2, 2, 1], vec![1f32, 2., 3., 5.]).unwrap();
    assert_eq!(
        evaluate(&graph, &[input]).unwrap()[0]
            .to_vec::<f32>()
            .unwrap(),
        [1.5, 4.0]
    );
}

#[test]
fn shape_tensors_keep_their_symbolic_contents() {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &shape("N S 8")).unwrap();
    let sizes = builder.op("shape-of", x).unwrap();
    let picked = builder
        .op("gather", (sizes, Tensor::vector(vec![1i64, -1]), 0))
        .unwrap();
    let doubled = builder.op("mul", (picked, 2)).unwrap();
    let joined = builder.op("concat", ([doubled, sizes], 0)).unwrap();
    assert_eq!(
        **builder.graph().node(joined).info.contents.as_ref().unwrap(),
        shape("2*S 16 N S 8")
    );
}

#[test]
fn adding_a_slice_of_a_table_bounds_the_length() {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &shape("seq")).unwrap();
    let table = builder.constant(Tensor::vector(vec![0f32; 512])).unwrap();
    let head = builder
        .op(
            "slice",
            (table, 0, 0, "min(seq, 512)".parse::<Dim>().unwrap(), 1),
        )
        .unwrap();
    builder.blame("the sum");
    let sum = builder.call("add", (x, head)).unwrap();
    builder.output("y", sum).unwrap();
    let graph = builder.finish().unwrap();
    assert_eq!(graph.ty(head).unwrap().to_string(), "f32[seq]");
    assert_eq!(
        evaluate(&graph, &[Tensor::vector(vec![0f32; 513])])
            .unwrap_err()
            .to_string(),
        "the sum needs `seq <= 512`, and seq is 513 (axis 0 of input `x`)"
    );
}

#[test]
fn a_failed_op_says_why_and_leaves_nothing_behind() {
    let mut builder = Builder::new();
    let a = builder.input("a", DType::F32, &shape("N 768")).unwrap();
    let b = builder.input("b", DType::F32, &shape("512 10")).unwrap();
    let cases: [(&str, Arguments, &str); 5] = [
        (
            "matmul",
            (a, b).into(),
            "op 2 (matmul): inner dimensions differ: 768 in [N, 768], 512 in [512, 10]",
        ),
        (
            "matmull",
            (a, b).into(),
            "unknown op `matmull`; did you mean `matmul`?",
        ),
        (
            "add",
            (a, b).into(),
            "op 2 (add): [N, 768] and [512, 10] do not broadcast",
        ),
        (
            "softmax",
            (a, 2).into(),
            "op 2 (softmax): `softmax`: f32[N, 768] has no axis 2",
        ),
        ("reshape", (a, shape("M")).into(), "no input has a size `M`"),
    ];
    for (op, arguments, message) in cases {
        assert_eq!(builder.op(op, arguments).unwrap_err().to_string(), message);
    }
    assert_eq!(
        (
            builder.graph().nodes.len(),
            builder.graph().facts.constraints().len()
        ),
        (2, 0)
    );
}
