//! The commands as a user types them: what they print, what they write and how they end.

use eggshape::Graph;
use serde_json::{Value, json};

use crate::support::{Scratch, data, eggshape, npy};

const MODEL: &str = "(graph 1) (input a f32 N) (input b f32 M)
    (let both (concat (list a (neg (neg b))) 0)) (let y (relu both)) (output y)";

/// A folder with `m.graph`, and with `one.npy` and `two.npy` of that many elements.
fn folder() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("m.graph", MODEL);
    scratch.write("one.npy", npy("'<f4'", false, "(1,)", &5f32.to_le_bytes()));
    scratch.write(
        "two.npy",
        npy(
            "'<f4'",
            false,
            "(2,)",
            &[1f32, -2.0].map(f32::to_le_bytes).concat(),
        ),
    );
    scratch.write("ints.npy", npy("'<i4'", false, "(1,)", &[0; 4]));
    scratch
}

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn inputs_bind_by_name_and_then_in_order() {
    let cases = [
        ("one.npy two.npy", "{5.0, 1.0, 0.0}"),
        ("b=one.npy a=two.npy", "{1.0, 0.0, 5.0}"),
        ("one.npy a=two.npy", "{1.0, 0.0, 5.0}"),
        (
            "one.npy two.npy --no-optimize --exact --threads 1",
            "{5.0, 1.0, 0.0}",
        ),
        ("one.npy two.npy --outputs both", "{5.0, 1.0, -2.0}"),
    ];
    let scratch = folder();
    for (arguments, wanted) in cases {
        let printed = scratch
            .eggshape(&words(&format!("run m.graph {arguments}")))
            .success();
        assert!(printed.contains(wanted), "{arguments}: {printed}");
    }
}

#[test]
fn a_pb_file_binds_by_the_name_that_it_stores() {
    let case = data("edge/overridable_initializer");
    let run = |order: [u8; 3]| {
        let inputs = order.map(|at| case.join(format!("test_data_set_1/input_{at}.pb")));
        eggshape(&[&["run".into(), case.join("model.onnx")][..], &inputs].concat()).success()
    };
    assert_eq!(run([0, 1, 2]), run([2, 0, 1]));
}

#[test]
fn made_up_inputs_follow_the_seed_and_the_sizes() {
    let scratch = folder();
    let run = |seed| {
        scratch
            .eggshape(&words(&format!("run m.graph --dim N=4,M=2 --seed {seed}")))
            .success()
    };
    assert!(run(1).contains("f32[6]"));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_refusal_says_why_and_leaves_the_old_output() {
    let cases = [
        ("m.graph one.npy", "`b`"),
        (
            "m.graph one.npy one.npy one.npy",
            "the model has no input left",
        ),
        ("m.graph one.npy c=one.npy", "`c`"),
        ("m.graph one.npy ints.npy", "i32"),
        ("m.graph one.npy absent.npy", "absent.npy"),
        ("m.graph one.npy two.npy --assume N==M", "assumption `N==M`"),
        ("m.graph one.npy two.npy --dim N=2", "N == 2"),
        ("m.graph --assume N>4 --assume N<2", "assumption `N>4`"),
        ("m.graph --dim n=1", "`n`"),
        ("m.graph --outputs bth", "did you mean `both`"),
        ("m.graph --skip no-such-rule", "`no-such-rule`"),
        ("absent.onnx", "absent.onnx"),
        ("one.npy", "a model is an `.onnx` or `.graph` file"),
    ];
    let scratch = folder();
    let old = scratch.write("out.npz", "old");
    for (arguments, wanted) in cases {
        let message = scratch
            .eggshape(&words(&format!("run {arguments} -o out.npz")))
            .refusal();
        assert!(
            message.contains("error: ") && message.contains(wanted),
            "{arguments}: {message}"
        );
        assert_eq!(std::fs::read(&old).unwrap(), b"old");
    }
}

#[test]
fn bad_usage_ends_with_status_2() {
    let lines = [
        "frobnicate",
        "run",
        "optimize m.graph",
        "run m.graph --dim N",
        "run m.graph --dim N=-1",
        "run m.graph --threads 0",
        "bench m.graph --seconds nan",
        "shapes m.graph --input-shapes a",
    ];
    let scratch = folder();
    for line in lines {
        let finished = scratch.eggshape(&words(line));
        assert_eq!(
            (finished.status, &*finished.stdout),
            (Some(2), ""),
            "{line}"
        );
    }
}

#[test]
fn shapes_come_as_a_table_and_as_json() {
    let scratch = folder();
    let table = scratch
        .eggshape(&words("shapes m.graph --input-shapes a:3"))
        .success();
    assert!(
        table
            .lines()
            .any(|line| line.split_whitespace().eq(["y", "f32", "[M", "+", "3]"])),
        "{table}"
    );
    let printed = scratch
        .eggshape(&words("shapes m.graph --json --assume N==M"))
        .success();
    let report: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        report["tensors"]["b"],
        json!({"dtype": "f32", "shape": ["M"]})
    );
    assert_eq!(
        report["tensors"]["y"],
        json!({"dtype": "f32", "shape": ["2*N"]})
    );
    assert_eq!(report["constraints"][0]["source"], "the assumption `N==M`");
}

#[test]
fn an_optimized_graph_is_smaller_and_gives_the_same() {
    let scratch = folder();
    let summary = scratch
        .eggshape(&words("optimize m.graph out.graph --check"))
        .success();
    assert!(summary.contains("checked: both models agree"), "{summary}");
    let written = Graph::load(scratch.path("out.graph")).unwrap();
    assert!(
        written.op_counts().iter().all(|(op, _)| op != "neg"),
        "{written}"
    );
    let run = |model| {
        scratch
            .eggshape(&["run", model, "one.npy", "two.npy"])
            .success()
    };
    assert_eq!(run("out.graph"), run("m.graph"));
}

#[test]
fn a_wrong_rule_is_caught_by_both_checks() {
    let scratch = folder();
    scratch.write("bad.rules", "(rule drop-relu (relu ?x) => ?x)");
    assert!(
        scratch
            .eggshape(&words("check bad.rules"))
            .refusal()
            .contains("not every rule holds")
    );
    let message = scratch
        .eggshape(&words(
            "optimize m.graph out.graph --check --rules bad.rules",
        ))
        .refusal();
    assert!(
        message.contains("nothing was written: tensor `y`"),
        "{message}"
    );
    assert!(!scratch.path("out.graph").exists());
}

#[test]
fn a_bench_reports_its_times() {
    let printed = folder()
        .eggshape(&words("bench m.graph one.npy two.npy --seconds 0 --json"))
        .success();
    let report: Value = serde_json::from_str(&printed).unwrap();
    let time = |name: &str| report[name].as_f64().unwrap();
    assert!(
        time("load_ms") > 0.0 && time("min_ms") <= time("median_ms") && report["runs"] == 3,
        "{report}"
    );
}

#[test]
fn the_manual_names_every_option() {
    let manual = include_str!("../../docs/cli.md");
    for command in ["optimize", "run", "bench", "shapes", "check", "rules"] {
        let help = eggshape(&[command, "-h"]).success();
        let options = help
            .split([' ', '\n'])
            .filter(|word| word.starts_with("--") && *word != "--help");
        let missing: Vec<_> = options.filter(|option| !manual.contains(option)).collect();
        assert!(
            help.contains("Usage:") && missing.is_empty(),
            "docs/cli.md lacks {missing:?} of `{command}`"
        );
    }
}

#[test]
fn run_names_the_node_that_made_a_nan() {
    let scratch = Scratch::new();
    // The first NaN is removed again, so it is not the one to name.
    scratch.write(
        "m.graph",
        "(graph 1) (input x f32 3)
         (let early (sqrt (sub x 5))) (let mended (where (is-nan early) x early))
         (let zero (sub mended x)) (let ratio (div zero zero)) (let y (atan ratio)) (output y)",
    );
    let finished = scratch.eggshape(&["run", "m.graph"]);
    let expected = "`y` has a NaN: the first is element 0 of node `ratio` (div)\n";
    assert!(finished.stderr.ends_with(expected), "{finished:?}");
}

#[test]
fn sizes_and_shapes_are_taken_as_other_tools_write_them() {
    let scratch = Scratch::new();
    scratch.write("m.graph", "(graph 1) (input x f32 Dynamic_0 3) (output x)");
    for (option, value, shape) in [
        ("--dim", "Dynamic.0=4", "[4, 3]"),
        ("--input-shapes", "x:-1,5", "[x_0, 5]"),
        ("--input-shapes", "2,?", "[2, x_1]"),
    ] {
        let finished = scratch.eggshape(&["run", "m.graph", option, value]);
        let listed = scratch.eggshape(&["shapes", "m.graph", option, value]);
        let text = finished.stderr + &listed.success();
        assert!(text.contains(shape), "{value}: {text}");
    }
}
