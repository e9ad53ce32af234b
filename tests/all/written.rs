//! What a written ONNX file keeps, states and leaves alone. `tests/data/make_written.py` wrote the cases.

use eggshape::{Checker, ErrorKind, Graph, Loader, Optimizer, Saver, Target, Tensor};

use crate::support::{Scratch, data, file_faults};
use crate::wire::{self, Field};

/// A file that a model was optimized into.
struct Written {
    scratch: Scratch,
    notes: Vec<String>,
}

impl Written {
    fn at(graph: &Graph, opset: i64) -> eggshape::Result<Self> {
        let optimizer = Optimizer::new().target(Target::onnx(opset));
        let (optimized, _) = optimizer.optimize(graph)?;
        let scratch = Scratch::new();
        let notes = Saver::new()
            .write(&optimized, scratch.path("m.onnx"))?
            .notes;
        Ok(Self { scratch, notes })
    }

    fn of(graph: &Graph) -> Self {
        Self::at(graph, graph.opset()).unwrap()
    }

    fn graph(&self) -> Graph {
        Graph::load(self.scratch.path("m.onnx")).unwrap()
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.scratch.path("m.onnx")).unwrap()
    }

    /// How often the file holds `text`.
    fn count(&self, text: &str) -> usize {
        String::from_utf8_lossy(&self.bytes()).matches(text).count()
    }
}

fn model(name: &str) -> Graph {
    Graph::load(data("written").join(name)).unwrap()
}

fn ops(graph: &Graph) -> Vec<String> {
    graph.op_counts().into_iter().map(|(op, _)| op).collect()
}

/// A graph in which `y` is the first result of a call, as the model of a file has it.
fn with_call(declarations: &str, call: &str, rest: &str) -> Graph {
    let text = format!(
        "(graph 1) {declarations} (call node {call} (version 17)) (let y (result node 0)) {rest}"
    );
    Graph::parse(&text).unwrap()
}

#[test]
fn calls_move_between_opsets_with_their_meaning() {
    for (name, opsets) in [
        ("attributes_of_opset_7", [7, 9, 11, 13, 21]),
        ("defaults_of_opset_20", [11, 13, 17, 20, 23]),
        ("changed_defaults", [10, 11, 13, 16, 22]),
        ("mixed_types", [11, 12, 13, 14, 21]),
    ] {
        let case = data("written").join(name);
        let graph = Graph::load(case.join("model.onnx")).unwrap();
        for opset in opsets {
            let written = Written::at(&graph, opset).unwrap();
            let faults = file_faults(&case, &written.scratch.path("m.onnx"), &Loader::new());
            assert_eq!(faults, Vec::<String>::new(), "{name} at opset {opset}");
            assert_eq!(written.graph().opset(), opset);
        }
    }
}

#[test]
fn a_type_that_the_opset_lacks_is_refused() {
    let graph = model("unusual_types.onnx");
    let error = Written::at(&graph, 11).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Target, "{error}");
    let read = Written::of(&graph).graph();
    let inputs = Vec::from_iter(read.inputs().iter().map(|input| input.name()));
    assert_eq!(inputs, ["x", "h"]);
}

#[test]
fn a_round_trip_keeps_every_annotation() {
    let source = std::fs::read(data("written/annotated.onnx")).unwrap();
    let written = Written::of(&model("annotated.onnx"));
    let wanted = String::from_utf8_lossy(&source).matches("kept ").count();
    assert_eq!((wanted, written.count("kept ")), (12, 12));
}

#[test]
fn what_an_unknown_op_leaves_out_or_names_stays_so() {
    let written = Written::of(&model("unknown_ops.onnx"));
    let outputs = wire::encode(&["b", "", "u"].map(|name| wire::text(2, name)));
    let body_input = wire::encode(&[wire::text(1, "v"), wire::text(2, "w")]);
    for wanted in [outputs, body_input] {
        let is_kept = written
            .bytes()
            .windows(wanted.len())
            .any(|own| own == wanted);
        assert!(is_kept, "{wanted:?}");
    }
    assert_eq!(
        written.count("b is f32 of rank 1"),
        1,
        "{:?}",
        written.notes
    );
}

#[test]
fn a_computed_size_of_a_reshape_is_a_stated_assumption() {
    let written = Written::of(&model("computed_reshape/model.onnx"));
    assert!(written.notes[0].contains("Reshape"), "{:?}", written.notes);
    assert_eq!(written.count("eggshape.assumptions"), 1);
    let sizes = written.graph().inputs()[1].shape().unwrap()[0].to_string();
    assert_eq!(sizes, "C");
}

#[test]
fn a_run_takes_a_computed_0_as_onnx_does() {
    let graph = model("computed_reshape/model.onnx");
    let compiled = graph.compile().unwrap();
    let inputs = |length: usize| {
        let x = Tensor::new(&[2, 3], vec![1f32; 6]).unwrap();
        let z = Tensor::new(&[length], vec![1f32; length]).unwrap();
        [("x", x), ("z", z)]
    };
    for length in [2, 0, 0] {
        assert_eq!(compiled.run(inputs(length)).unwrap()[0].shape(), [2, 3]);
        assert_eq!(graph.evaluate(inputs(length)).unwrap()[0].shape(), [2, 3]);
    }
    let error = compiled.run(inputs(5)).unwrap_err();
    assert!(error.to_string().contains("(Reshape) needs"), "{error}");
}

#[test]
fn a_disputed_call_is_written_as_it_was_and_runs_as_specified() {
    let graph = model("disputed/model.onnx");
    let kept = ops(&Written::of(&graph).graph());
    for op in ["onnx.MaxPool", "onnx.Slice", "onnx.Resize"] {
        assert!(kept.contains(&op.into()), "{op}: {kept:?}");
    }
    let x = Tensor::new(&[1, 1, 5], vec![1f32; 5]).unwrap();
    let outputs = graph.compile().unwrap().run([("x", x)]).unwrap();
    assert_eq!(outputs[0].to_vec::<i64>().unwrap(), [1, 1, 5]);
    assert_eq!(outputs[1].to_vec::<i64>().unwrap(), [1, 1, 0]);
}

#[test]
fn a_disputed_call_of_constants_is_not_folded() {
    let constants = "(let x (const f32 (list 1 1 4) (list 1 2 3 4))) (let w (const f32 (list 1 1 1) (list 1)))
        (let bytes (const u8 (list 2) (list 0 3))) (let twice (const f32 (list 1) (list 2)))
        (let gates (const f32 (list 1 4 1) (list 1 1 1 1))) (let zero (const i32 (list 1) (list 0)))";
    for (op, arguments) in [
        (
            "onnx.Conv",
            r#"x w (:auto_pad "SAME_UPPER") (:strides (list 4))"#,
        ),
        (
            "onnx.ConvTranspose",
            r#"x w (:auto_pad "SAME_UPPER") (:strides (list 3))"#,
        ),
        ("onnx.Resize", r#"bytes none twice (:mode "linear")"#),
        ("onnx.LSTM", "w gates gates (:clip 0.5) (:hidden_size 1)"),
        ("onnx.RNN", "w w w none zero w (:hidden_size 1)"),
    ] {
        let graph = with_call(constants, &format!("({op} {arguments})"), "(output y)");
        let read = Written::at(&graph, 17).unwrap().graph();
        assert_eq!(ops(&read), [op]);
        assert_eq!(graph.compare(&read).unwrap().difference, None, "{op}");
    }
}

/// The fields with this tag among `fields`, each as a message.
fn messages(fields: &[Field], tag: u64) -> Vec<Vec<Field>> {
    let message = |field: &Field| match field {
        Field::Message(own, inner) if *own == tag => Some(inner.clone()),
        Field::Bytes(own, bytes) if *own == tag => wire::decode(bytes),
        _ => None,
    };
    fields.iter().filter_map(message).collect()
}

#[test]
fn no_size_is_declared_that_onnxs_inference_contradicts() {
    let declarations = "(input x f32 1 1 10) (let inexact (const f32 (list 3) (list 1 1 0.7)))
        (let exact (const f32 (list 3) (list 1 1 0.5)))";
    let pool = "onnx.MaxPool x (:ceil_mode 1) (:kernel_shape (list 1)) (:strides";
    for (call, is_declared) in [
        ("(onnx.Resize x none inexact)".into(), false),
        ("(onnx.Resize x none exact)".into(), true),
        (format!("({pool} (list 2)))"), false),
        (format!("({pool} (list 3)))"), true),
    ] {
        let graph = with_call(declarations, &call, "(let z (sin y)) (output z)");
        let file = wire::decode(&Written::at(&graph, 17).unwrap().bytes()).unwrap();
        // The graph, its `value_info`, the type of that, and its tensor type.
        let mut message = file;
        for tag in [7, 13, 2, 1] {
            message = messages(&message, tag).remove(0);
        }
        assert_eq!(!messages(&message, 2).is_empty(), is_declared, "{call}");
    }
}

#[test]
fn a_comparison_says_what_it_left_out() {
    let graph = model("unknown_ops.onnx");
    let comparison = Checker::new().compare(&graph, &Written::of(&graph).graph());
    let comparison = comparison.unwrap();
    assert_eq!(comparison.difference, None);
    let notes = comparison.notes.join("\n");
    assert!(
        notes.contains("acme.Three") && notes.contains("acme.Search"),
        "{notes}"
    );
}

#[test]
fn a_comparison_tries_sizes_around_the_constants_of_the_model() {
    let first = "(graph 1) (input x f32 N) (let y (minimum (shape-of x) 512)) (output y)";
    let second = "(graph 1) (input x f32 N) (let y (shape-of x)) (output y)";
    let [first, second] = [first, second].map(|text| Graph::parse(text).unwrap());
    let difference = first.compare(&second).unwrap().difference.unwrap();
    assert!(difference.contains("513"), "{difference}");
}
