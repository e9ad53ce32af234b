//! Outputs replace only what they were asked to: side files, inputs, links, modes and devices.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use eggshape::{Builder, DType, Graph, Saver, Tensor};

use crate::support::Scratch;

const NEGATE: &str = "(graph 1) (input x f32 N) (let y (neg x)) (output y)";

/// A model whose weights are large enough for a side file, and differ for each `step`.
fn weighted(step: f32) -> Graph {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &[4096.into()]).unwrap();
    let weights = (0..4096).map(|at| step * at as f32).collect();
    let weights = Tensor::new(&[4096], weights).unwrap();
    let y = builder.op("mul", (x, weights)).unwrap();
    builder.output("y", y).unwrap();
    builder.finish().unwrap()
}

fn save(scratch: &Scratch, step: f32, name: &str) -> Vec<String> {
    let saver = Saver::new().external_data(true);
    let saved = saver.write(&weighted(step), scratch.path(name));
    saved.unwrap().notes
}

fn side_files(scratch: &Scratch) -> Vec<String> {
    let entries = scratch.path("").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".data")).collect()
}

#[test]
fn a_side_file_stays_while_another_model_may_need_it() {
    type Keep = fn(&std::path::Path, &std::path::Path) -> std::io::Result<()>;
    let ways: [(&str, Keep); 3] = [
        ("renamed", |from, to| fs::rename(from, to)),
        ("copied", |from, to| fs::copy(from, to).map(drop)),
        ("linked", |from, to| fs::hard_link(from, to)),
    ];
    for format in ["onnx", "graph"] {
        for (way, keep) in ways {
            let scratch = Scratch::new();
            let name = format!("m.{format}");
            let old = scratch.path(&format!("old.{format}"));
            save(&scratch, 1.0, &name);
            keep(&scratch.path(&name), &old).unwrap();
            let notes = save(&scratch, 2.0, &name);
            assert!(Graph::load(&old).is_ok(), "{way} {format}");
            assert!(notes[0].ends_with("refers to it"), "{way}: {notes:?}");
        }
    }
}

#[test]
fn a_side_file_goes_only_with_the_model_that_had_it() {
    let scratch = Scratch::new();
    save(&scratch, 1.0, "m.onnx");
    assert_eq!(save(&scratch, 2.0, "m.onnx"), [""; 0]);
    assert_eq!(side_files(&scratch).len(), 1);

    fs::create_dir(scratch.path("away")).unwrap();
    fs::rename(scratch.path("m.onnx"), scratch.path("away/m.onnx")).unwrap();
    assert!(save(&scratch, 3.0, "m.onnx")[0].contains("lies elsewhere"));
    assert_eq!(side_files(&scratch).len(), 2);
}

#[test]
fn run_does_not_replace_a_file_that_it_reads() {
    let scratch = Scratch::new();
    save(&scratch, 1.0, "m.onnx");
    let input = Tensor::new(&[4096], vec![1f32; 4096]).unwrap();
    input.save(scratch.path("x.npy")).unwrap();
    scratch.write("own.rules", "; none yet");
    symlink("m.onnx", scratch.path("alias")).unwrap();
    let weights = side_files(&scratch).remove(0);
    for output in ["m.onnx", "./x.npy", "own.rules", "alias", &weights] {
        let before = fs::read(scratch.path(output)).unwrap();
        let words = [
            "run",
            "m.onnx",
            "x=x.npy",
            "--rules",
            "own.rules",
            "-o",
            output,
        ];
        let message = scratch.eggshape(&words).refusal();
        assert!(message.contains("which this command reads"), "{message}");
        assert_eq!(fs::read(scratch.path(output)).unwrap(), before);
    }
}

#[test]
fn an_output_keeps_its_mode_and_its_link() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("store")).unwrap();
    let real = scratch.write("store/real.onnx", "old");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o600)).unwrap();
    symlink("store/real.onnx", scratch.path("link.onnx")).unwrap();
    symlink("store/new.onnx", scratch.path("dangling.onnx")).unwrap();
    save(&scratch, 1.0, "link.onnx");
    let weights = side_files(&scratch).remove(0);
    save(&scratch, 1.0, "dangling.onnx");

    for name in ["link.onnx", "dangling.onnx"] {
        assert!(scratch.path(name).is_symlink(), "{name}");
    }
    for name in ["link.onnx", "store/real.onnx", "store/new.onnx"] {
        assert!(Graph::load(scratch.path(name)).is_ok(), "{name}");
    }
    for file in [real, scratch.path(&weights)] {
        let mode = file.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file:?}");
    }
}

/// The link lies in the test's own folder, so a writer that replaced it would harm nothing.
#[test]
#[cfg(target_os = "linux")]
fn an_archive_can_go_to_standard_output() {
    let scratch = Scratch::new();
    scratch.write("m.graph", NEGATE);
    symlink("/proc/self/fd/1", scratch.path("stdout")).unwrap();
    scratch
        .eggshape(&["run", "m.graph", "-o", "y.npz"])
        .success();
    let piped = std::process::Command::new(env!("CARGO_BIN_EXE_eggshape"))
        .current_dir(scratch.path(""))
        .args(["run", "m.graph", "-o", "stdout"])
        .output();
    assert_eq!(
        piped.unwrap().stdout,
        fs::read(scratch.path("y.npz")).unwrap()
    );
    assert!(scratch.path("stdout").is_symlink());
}

#[test]
fn one_output_can_be_saved_as_a_plain_array() {
    let scratch = Scratch::new();
    scratch.write("m.graph", NEGATE);
    scratch.write("two.graph", NEGATE.replace("(output y)", "(output y x)"));
    let x = Tensor::new(&[2], vec![1f32, -2.0]).unwrap();
    x.save(scratch.path("x.npy")).unwrap();
    for name in ["y.npy", "y.pb"] {
        scratch
            .eggshape(&["run", "m.graph", "x.npy", "-o", name])
            .success();
        let y = Tensor::load(scratch.path(name)).unwrap();
        assert_eq!(y.to_vec::<f32>().unwrap(), [-1.0, 2.0]);
        let message = scratch
            .eggshape(&["run", "two.graph", "-o", name])
            .refusal();
        assert!(message.contains("the model has 2 outputs"), "{message}");
    }
}
