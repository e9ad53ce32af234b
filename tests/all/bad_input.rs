//! Bad input ends with status 1 and a message that names the file, the place and the cause.

use std::process::{Command, Stdio};

use eggshape::{Builder, DType, Graph, Optimizer, Saver, Target, Tensor};

use crate::support::{Finished, Scratch, data, npy};
use crate::wire::Field::{self, Bytes, Message, Number};
use crate::wire::{encode, text};

const BINARY: &str = env!("CARGO_BIN_EXE_eggshape");
const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n";

/// Runs the binary in `scratch` after a shell command that sets its limits.
fn limited(scratch: &Scratch, limits: &str, line: &str) -> Finished {
    let script = format!("{limits}; exec \"$0\" {line}");
    Finished::of(
        Command::new("sh")
            .current_dir(scratch.path(""))
            .args(["-c", &script, BINARY]),
    )
}

/// An ONNX model from the `f32` input `x` to the output `y`.
fn model(sizes: &[i64], mut parts: Vec<Field>) -> Vec<u8> {
    let shape = Message(
        2,
        sizes
            .iter()
            .map(|&size| Message(1, vec![Number(1, size as u64)]))
            .collect(),
    );
    parts.push(Message(
        11,
        vec![
            text(1, "x"),
            Message(2, vec![Message(1, vec![Number(1, 1), shape])]),
        ],
    ));
    parts.push(Message(12, vec![text(1, "y")]));
    encode(&[
        Number(1, 8),
        Message(7, parts),
        Message(8, vec![Number(2, 18)]),
    ])
}

fn node(op: &str, inputs: &[&str], output: &str) -> Field {
    let ends = [
        text(2, output),
        text(3, &format!("to_{output}")),
        text(4, op),
    ];
    Message(
        1,
        inputs
            .iter()
            .map(|input| text(1, input))
            .chain(ends)
            .collect(),
    )
}

/// `x + w`, where `w` has these sizes and this data.
fn weighted(sizes: &[i64], data: Vec<Field>) -> Vec<u8> {
    let head = sizes
        .iter()
        .map(|&size| Number(1, size as u64))
        .chain([Number(2, 1), text(8, "w")]);
    model(
        &[2],
        vec![
            node("Add", &["x", "w"], "y"),
            Message(5, head.chain(data).collect()),
        ],
    )
}

fn external(location: &str, offset: &str) -> Vec<u8> {
    let entry = |key, value| Message(13, vec![text(1, key), text(2, value)]);
    weighted(
        &[2],
        vec![
            entry("location", location),
            entry("offset", offset),
            entry("length", "8"),
            Number(14, 1),
        ],
    )
}

fn nested_branches(depth: usize) -> Vec<u8> {
    let wrap = |inner, _| {
        let branch = Message(
            5,
            vec![
                text(1, "then_branch"),
                Message(6, vec![inner]),
                Number(20, 5),
            ],
        );
        Message(1, vec![text(1, "x"), text(2, "y"), text(4, "If"), branch])
    };
    model(&[2], vec![(0..depth).fold(node("Neg", &["x"], "y"), wrap)])
}

fn graph(body: &str) -> Vec<u8> {
    format!("(graph 1)\n(input x f32 2)\n{body}\n(output y)").into()
}

#[test]
fn bad_models_are_refused_by_the_command_and_by_the_library() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("models")).unwrap();
    let outside = scratch.write("outside.bin", [0; 8]);
    std::os::unix::fs::symlink(&outside, scratch.path("models/link.bin")).unwrap();
    let [program, weights] = ["json", "pdiparams"]
        .map(|kind| std::fs::read(data(&format!("paddle/cases/model_mlp/model.{kind}"))).unwrap());
    for (name, contents) in [
        ("short.bin", &[0; 4][..]),
        ("short.pdiparams", &weights[..99]),
        ("lfs.pdiparams", POINTER.as_bytes()),
    ] {
        scratch.write(&format!("models/{name}"), contents);
    }
    let good = weighted(&[2], vec![Bytes(9, vec![0; 8])]);
    Graph::load(scratch.write("good.onnx", &good))
        .unwrap()
        .compile()
        .unwrap();
    let deep =
        |open: &str, close: &str| format!("{}x{}", open.repeat(100_000), close.repeat(100_000));
    let alpha = Message(5, vec![text(1, "alpha"), Number(20, 1)]);
    let zero = "(cast (sub x x) i32)";

    let cases: Vec<(&str, Vec<u8>, &[&str])> = vec![
        ("empty.onnx", vec![], &["is empty"]),
        ("empty.graph", vec![], &["is empty"]),
        ("empty.json", vec![], &["is empty"]),
        ("cut.onnx", good[..good.len() / 2].into(), &["ONNX"]),
        (
            "cut.graph",
            graph("(let y (neg x))")[..34].into(),
            &["3:", "never closed"],
        ),
        ("cut.json", program[..900].into(), &["column 900"]),
        ("text.onnx", graph(""), &["ONNX"]),
        ("binary.graph", vec![8, 0xff, 0xfe], &["UTF-8"]),
        ("other.json", "{\"hidden_size\": 8}".into(), &["Paddle"]),
        ("page.onnx", "<!DOCTYPE html><p>".into(), &["web page"]),
        ("model.pt", good.clone(), &["`.onnx`"]),
        ("pointer.onnx", POINTER.into(), &["git lfs pull"]),
        ("pointer.json", POINTER.into(), &["git lfs pull"]),
        (
            "lfs.json",
            program.clone(),
            &["lfs.pdiparams", "git lfs pull"],
        ),
        ("alone.json", program.clone(), &["alone.pdiparams"]),
        ("short.json", program.clone(), &["short.pdiparams"]),
        (
            "missing.onnx",
            external("absent.bin", "0"),
            &["`w`", "absent.bin"],
        ),
        (
            "short.onnx",
            external("short.bin", "0"),
            &["`w`", "short.bin"],
        ),
        (
            "far.onnx",
            external("short.bin", "18446744073709551615"),
            &["`w`", "short.bin"],
        ),
        (
            "lfs.onnx",
            external("lfs.pdiparams", "0"),
            &["`w`", "git lfs pull"],
        ),
        (
            "parent.onnx",
            external("../outside.bin", "0"),
            &["`w`", "outside the model's folder"],
        ),
        (
            "absolute.onnx",
            external(outside.to_str().unwrap(), "0"),
            &["outside the model's folder"],
        ),
        (
            "link.onnx",
            external("link.bin", "0"),
            &["outside the model's folder"],
        ),
        (
            "parent.graph",
            "(graph 1) (data \"../outside.bin\")".into(),
            &["1:17", "outside the model's folder"],
        ),
        (
            "short.graph",
            "(graph 1) (data \"short.bin\") (let y (const f32 (list 2) (stored 0 8)))".into(),
            &["1:57", "too short"],
        ),
        (
            "cycle.onnx",
            model(
                &[2],
                vec![node("Add", &["x", "z"], "y"), node("Neg", &["y"], "z")],
            ),
            &["`to_", "cycle"],
        ),
        ("cycle.graph", graph("(let y (neg y))"), &["3:13", "`y`"]),
        (
            "undefined.onnx",
            model(&[2], vec![node("Neg", &["z"], "y")]),
            &["`to_y`", "`z`"],
        ),
        (
            "no_output.onnx",
            model(&[2], vec![node("Neg", &["x"], "z")]),
            &["`y`"],
        ),
        (
            "twice.onnx",
            model(
                &[2],
                vec![node("Neg", &["x"], "y"), node("Abs", &["x"], "y")],
            ),
            &["`y`"],
        ),
        (
            "unknown.onnx",
            model(&[2], vec![node("Frobnicate", &["x"], "y")]),
            &["Frobnicate"],
        ),
        (
            "little.onnx",
            weighted(&[2], vec![Bytes(9, vec![0; 7])]),
            &["`w`", "8 bytes", "7"],
        ),
        (
            "much.onnx",
            weighted(&[2], vec![Bytes(4, vec![0; 12])]),
            &["`w`"],
        ),
        (
            "little.graph",
            graph("(let y (const f32 (list 2) (list 1)))"),
            &["3:28", "2 elements"],
        ),
        (
            "least.graph",
            graph("(input y f32 -9223372036854775808)"),
            &["3:", "negative size"],
        ),
        (
            "attribute.onnx",
            model(
                &[2],
                vec![Message(
                    1,
                    vec![
                        text(1, "x"),
                        text(2, "y"),
                        text(4, "Elu"),
                        alpha.clone(),
                        alpha,
                    ],
                )],
            ),
            &["Elu", "`alpha` is given twice"],
        ),
        ("negative.onnx", weighted(&[-2], vec![]), &["`w`", "-2"]),
        (
            "overflow.onnx",
            weighted(&[1 << 40, 1 << 40], vec![]),
            &["`w`", "too "],
        ),
        (
            "axes.onnx",
            model(&[1; 33], vec![node("Neg", &["x"], "y")]),
            &["`x`", "32"],
        ),
        (
            "overflow.graph",
            graph("(let y (expand x (list 4000000000 4000000000 4000000000 2)))"),
            &["too "],
        ),
        (
            "terabytes.graph",
            graph("(let y (exp (expand x (list 1000000 1000000 2))))"),
            &["output 0", "allocate"],
        ),
        (
            "terabytes.onnx",
            model(&[1 << 20, 1 << 20], vec![node("Neg", &["x"], "y")]),
            &["`x`"],
        ),
        (
            "constant.graph",
            graph("(let y (sum (iota 1000000000000) (list 0)))"),
            &["allocate"],
        ),
        (
            "index.graph",
            graph("(let y (gather x (const i64 (list) (list 2)) 0))"),
            &["3:8", "index 2"],
        ),
        (
            "index_at_run.graph",
            graph(&format!("(let y (gather x (add {zero} 9) 0))")),
            &["`y`", "index 9"],
        ),
        (
            "zero.graph",
            graph(&format!("(let y (div 1 {zero}))")),
            &["`y`", "division by zero"],
        ),
        (
            "zero_remainder.graph",
            graph(&format!("(let y (mod 1 {zero}))")),
            &["`y`", "division by zero"],
        ),
        (
            "zero_constant.graph",
            graph("(let y (div (iota 2) 0))"),
            &["division by zero"],
        ),
        (
            "deep.graph",
            graph(&format!("(let y {})", deep("(neg ", ")"))),
            &["3:", "64"],
        ),
        ("deep.json", deep("[", "]").into(), &["recursion limit"]),
        ("deep.onnx", nested_branches(300), &["nest"]),
    ];
    let mut faults = Vec::new();
    for (name, contents, wanted) in cases {
        let path = scratch.write(&format!("models/{name}"), contents);
        let finished = limited(
            &scratch,
            "ulimit -v 2000000",
            &format!("run models/{name} --threads 2"),
        );
        let stem = name.split('.').next().unwrap();
        let message = finished
            .stderr
            .split_once("error: ")
            .map_or("", |parts| parts.1);
        if finished.status != Some(1)
            || !wanted
                .iter()
                .chain([&stem])
                .all(|part| message.contains(part))
        {
            faults.push(format!(
                "{name}: {:?}: {}",
                finished.status, finished.stderr
            ));
        } else if !message.contains("allocate") && !name.starts_with("terabytes") {
            let outputs = Graph::load(path)
                .and_then(|graph| graph.compile()?.run(graph.sample_inputs(&[], 0)?));
            faults.extend(
                outputs
                    .ok()
                    .map(|outputs| format!("{name}: the library gives {outputs:?}")),
            );
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn bad_rules_assumptions_and_arrays_are_refused() {
    let scratch = Scratch::new();
    scratch.write(
        "m.graph",
        "(graph 1) (input x f32 N) (input i i64) (let y (gather x i 0)) (output y)",
    );
    scratch.write("x.npy", npy("'<f4'", false, "(1,)", &[0; 4]));
    scratch.write("i.npy", npy("'<i8'", false, "()", &[0; 8]));
    let deep = format!("{}N{}", "(".repeat(5000), ")".repeat(5000));
    let assumption = format!("--assume '{deep} > 1'");
    let cases: Vec<(&str, &str, Vec<u8>, &[&str])> = vec![
        (
            "--rules a.rules",
            "a.rules",
            deep.into(),
            &["a.rules:1:", "64"],
        ),
        (
            "--rules a.rules",
            "a.rules",
            "(rule r (neg ?x) => ?y)".into(),
            &["a.rules:1:21", "`?y`"],
        ),
        (
            "--rules a.rules",
            "a.rules",
            "(op (f ?x) => (f ?x))".into(),
            &["a.rules:1:", "`f`"],
        ),
        (
            "--rules a.rules",
            "a.rules",
            vec![0xff, 0],
            &["a.rules", "UTF-8"],
        ),
        (&assumption, "unused", vec![], &["64"]),
        ("--assume 'N // 0 == 1'", "unused", vec![], &["N // 0 == 1"]),
        (
            "a.npy i.npy",
            "a.npy",
            npy("'<f8'", false, "(1,)", &[0; 8]),
            &["`x`", "astype", "float32"],
        ),
        (
            "x.npy a.npy",
            "a.npy",
            npy("'<i4'", false, "()", &[0; 4]),
            &["`i`", "astype", "int64"],
        ),
        (
            "x.npy a.npy",
            "a.npy",
            npy("'<i8'", false, "()", &i64::MIN.to_le_bytes()),
            &["`y`", "out of range"],
        ),
        (
            "a.npy i.npy",
            "a.npy",
            npy("'<f4'", false, "(1000000000000,)", &[0; 4]),
            &["a.npy", "bytes"],
        ),
        (
            "a.npy i.npy",
            "a.npy",
            npy("'<f4'", false, "(1, 1)", &[0; 4]),
            &["`x`", "[1, 1]"],
        ),
        (
            "a.npy i.npy",
            "a.npy",
            POINTER.into(),
            &["a.npy", "git lfs pull"],
        ),
        ("a.pb i.npy", "a.pb", vec![0xff; 9], &["a.pb"]),
    ];
    let mut faults = Vec::new();
    for (arguments, name, contents, wanted) in cases {
        scratch.write(name, contents);
        let finished = limited(
            &scratch,
            "ulimit -v 2000000",
            &format!("run m.graph {arguments}"),
        );
        if finished.status != Some(1) || !wanted.iter().all(|part| finished.stderr.contains(part)) {
            faults.push(format!(
                "{arguments:.40}: {wanted:?}: {:?}: {:.300}",
                finished.status, finished.stderr
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn odd_names_survive_every_format() {
    for name in [
        "a \"b\" 'c'",
        "/layer.0/out:0",
        "重み é ש",
        "a\\n;(b)",
        "%1",
        "1.5",
        "none",
        "a=b",
        "two\nlines",
    ] {
        let (scratch, input) = (Scratch::new(), format!("{name} in"));
        let mut builder = Builder::new();
        let x = builder.input(&input, DType::F32, &[2.into()]).unwrap();
        let y = builder.op("neg", x).unwrap();
        builder.output(name, y).unwrap();
        builder
            .finish()
            .unwrap()
            .save(scratch.path("a.graph"))
            .unwrap();
        for [from, to] in [
            ["a.graph", "b.onnx"],
            ["b.onnx", "c.graph"],
            ["c.graph", "d.dot"],
        ] {
            scratch.eggshape(&["optimize", from, to]).success();
        }
        let copy = Graph::load(scratch.path("c.graph")).unwrap();
        assert_eq!(
            (copy.inputs()[0].name(), copy.outputs().next().unwrap().0),
            (&*input, name)
        );

        let shapes: serde_json::Value =
            serde_json::from_str(&scratch.eggshape(&["shapes", "b.onnx", "--json"]).success())
                .unwrap();
        assert_eq!(
            shapes["tensors"][name]["shape"],
            serde_json::json!([2]),
            "{name}"
        );

        let quoted = input
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\\\n");
        let drawing = std::fs::read_to_string(scratch.path("d.dot")).unwrap();
        assert!(
            drawing.contains(&format!("label=\"{quoted}\\n")),
            "{drawing}"
        );

        scratch.write("x.npy", npy("'<f4'", false, "(2,)", &[0; 8]));
        scratch
            .eggshape(&["run", "c.graph", &format!("{input}=x.npy"), "-o", "y.npz"])
            .success();
        let archive =
            zip::ZipArchive::new(std::fs::File::open(scratch.path("y.npz")).unwrap()).unwrap();
        assert_eq!(
            archive.index_for_name(&format!("{name}.npy")),
            Some(0),
            "{name}"
        );
    }
}

/// `-(-x) * weights`, with weights large enough for a side file.
fn heavy(first: f32) -> Graph {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &[]).unwrap();
    let weights = Tensor::new(
        &[1 << 16],
        (0..1 << 16).map(|at| first + at as f32).collect(),
    )
    .unwrap();
    let (weights, negated) = (
        builder.constant(weights).unwrap(),
        builder.op("neg", x).unwrap(),
    );
    let same = builder.op("neg", negated).unwrap();
    let y = builder.op("mul", (same, weights)).unwrap();
    builder.output("y", y).unwrap();
    builder.finish().unwrap()
}

/// Saves [`heavy`] as it is, as the command would with `option`.
fn save_heavy(scratch: &Scratch, name: &str, option: &str) {
    let target = if name.ends_with(".onnx") {
        Target::onnx(18)
    } else {
        Target::cpu()
    };
    let (graph, _) = Optimizer::new()
        .target(target)
        .lower_only(true)
        .optimize(&heavy(1.0))
        .unwrap();
    Saver::new()
        .external_data(!option.is_empty())
        .save(&graph, scratch.path(name))
        .unwrap();
}

fn last_weight(scratch: &Scratch, name: &str) -> f32 {
    let outputs = Graph::load(scratch.path(name))
        .unwrap()
        .evaluate([("x", Tensor::scalar(1f32))])
        .unwrap();
    outputs[0].to_vec::<f32>().unwrap().pop().unwrap()
}

const OUTPUTS: [(&str, &str); 3] = [
    ("m.graph", ""),
    ("m.onnx", ""),
    ("m.onnx", "--save-as-external-data"),
];

#[test]
fn a_failed_or_killed_write_leaves_the_old_model_whole() {
    for (name, option) in OUTPUTS {
        let scratch = Scratch::new();
        save_heavy(&scratch, name, option);
        heavy(2.0).save(scratch.path("new.graph")).unwrap();
        let line = format!("optimize new.graph {name} {option}");
        // Passing the limit on a file's size kills a process, or fails its write if it ignores the signal.
        for (limits, status) in [
            ("trap '' XFSZ; ulimit -f 64", Some(1)),
            ("ulimit -c 0; ulimit -f 64", None),
        ] {
            assert_eq!(limited(&scratch, limits, &line).status, status, "{line}");
            assert_eq!(last_weight(&scratch, name), 65536.0, "{line}");
        }
        limited(&scratch, "true", &line).success();
        assert_eq!(last_weight(&scratch, name), 65537.0, "{line}");
    }
}

#[test]
fn a_model_can_be_optimized_onto_itself_and_twice_to_the_same_bytes() {
    for (name, option) in OUTPUTS {
        let files = [(); 2].map(|()| {
            let scratch = Scratch::new();
            save_heavy(&scratch, name, option);
            limited(
                &scratch,
                "true",
                &format!("optimize {name} {name} {option}"),
            )
            .success();
            assert_eq!(last_weight(&scratch, name), 65536.0, "{name} {option}");
            let ops = Graph::load(scratch.path(name)).unwrap().op_counts();
            assert!(
                ops.iter().all(|op| !op.0.to_lowercase().ends_with("neg")),
                "{ops:?}"
            );
            std::fs::read(scratch.path(name)).unwrap()
        });
        assert!(files[0] == files[1], "{name} {option}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (scratch, model) = (Scratch::new(), data("paddle/cases/model_mlp"));
    let model = model.to_str().unwrap();
    for arguments in [
        &["rules"][..],
        &["--help"],
        &["shapes", model],
        &["run", model],
        &["optimize", model, "a.graph"],
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(BINARY);
        command
            .current_dir(scratch.path(""))
            .args(arguments)
            .stdin(Stdio::null());
        let status = command
            .stderr(writer.try_clone().unwrap())
            .stdout(writer)
            .status()
            .unwrap();
        assert_eq!(status.code(), Some(0), "{arguments:?}");
    }
}

#[test]
fn the_windows_of_an_empty_batch_are_not_visited() {
    let text = "(graph 1) (input x f64 0 1 2 2) (input w f64 1 1 1 1)
        (let y (conv x w (list 1 1) (list 1000000 1000000 0 0) (list 1 1) 1)) (output y)";
    let graph = Graph::parse(text).unwrap();
    let outputs = graph
        .evaluate(graph.sample_inputs(&[], 0).unwrap())
        .unwrap();
    assert_eq!(outputs[0].shape(), [0, 1, 1_000_002, 1_000_002]);
}
