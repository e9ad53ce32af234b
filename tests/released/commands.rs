//! The commands of the release: their options, exit statuses and JSON.

use std::process::{Command, Output};

use eggshape::{Graph, Tensor, save_npz};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::listed;

const MODEL: &str =
    "(graph 1) (input x f32 N 3) (input scale f32 (default (const f32 (list) (list 2.0))))
    (let hidden (neg (neg x))) (let y (mul hidden scale)) (output y)";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let rule = "(rule mine (neg (neg ?x)) => ?x (example ((x f32 N)) (neg (neg x)) => x))";
        std::fs::write(folder.path().join("m.graph"), MODEL).unwrap();
        std::fs::write(folder.path().join("mine.rules"), rule).unwrap();
        std::fs::write(
            folder.path().join("wrong.rules"),
            "(rule wrong (neg ?x) => ?x)",
        )
        .unwrap();
        Self(folder)
    }

    fn run(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_eggshape"));
        command.current_dir(&self.0).args(line.split_whitespace());
        command.output().unwrap()
    }

    /// What a command that must succeed prints.
    #[track_caller]
    fn output(&self, line: &str) -> String {
        let output = self.run(line);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}: {errors}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(line)).unwrap()
    }

    /// The first array of an `.npz` file, which is also left in `array.npy`.
    fn first_array(&self, name: &str) -> Tensor {
        let file = std::fs::File::open(self.0.path().join(name)).unwrap();
        let mut archive = zip::ZipArchive::new(file).unwrap();
        let array = self.0.path().join("array.npy");
        let mut copy = std::fs::File::create(&array).unwrap();
        std::io::copy(&mut archive.by_index(0).unwrap(), &mut copy).unwrap();
        Tensor::load(array).unwrap()
    }
}

#[test]
fn each_command_keeps_its_options() {
    let folder = Folder::new();
    for line in listed("flags.txt") {
        let (command, flags) = line.split_once(' ').unwrap();
        let help = folder.output(&format!("{command} --help"));
        let words: Vec<_> = help.split([' ', ',', '\n', '[', '=']).collect();
        for flag in flags.split(' ') {
            assert!(words.contains(&flag), "{command} {flag}");
        }
    }
}

#[test]
fn command_lines_keep_their_exit_status() {
    let model = "--assume N<=8 --dim N=2 --freeze-initializers --exact --no-optimize --threads 2 \
        --rules mine.rules --skip views,mine --input-shapes x:N,3 --outputs hidden y";
    let lines = [
        (0, format!("optimize m.graph a.onnx {model}")),
        (0, format!("run m.graph --seed 1 --output a.npz {model}")),
        (0, format!("bench m.graph --seconds 0 --profile {model}")),
        (0, format!("shapes m.graph {model}")),
        (
            0,
            "optimize m.graph a.onnx --opset 13 --check --explain --save-as-external-data".into(),
        ),
        (
            0,
            "optimize m.graph a.dot --without exp,log --only mul,reshape --no-scalars".into(),
        ),
        (
            0,
            "optimize m.graph a.graph --why-not fold-reshapes --overwrite-input-shape x:1,3".into(),
        ),
        (0, "check mine.rules -v --only mine".into()),
        (0, "check --rules mine.rules --verbose".into()),
        (0, "rules fold --rules mine.rules --skip mine".into()),
        (0, "rules --reference".into()),
        (0, "--version".into()),
        (1, "check wrong.rules".into()),
        (1, "run missing.onnx".into()),
        (1, "optimize m.graph a.graph --only exp".into()),
        (1, "shapes m.graph --assume N<2 --assume N>2".into()),
        (2, "run".into()),
        (2, "run m.graph --threads 0".into()),
    ];
    let folder = Folder::new();
    for (status, line) in lines {
        let output = folder.run(&line);
        assert_eq!(output.status.code(), Some(status), "{line}: {output:?}");
    }
}

#[test]
fn optimize_and_run_read_and_write_the_same_files() {
    let folder = Folder::new();
    let x = Tensor::new(&[1, 3], vec![1f32, 2.0, 3.0]).unwrap();
    save_npz(folder.0.path().join("x.npz"), [("x", &x)]).unwrap();
    folder.output("optimize m.graph a.onnx --opset 13 --dim N=1");
    assert_eq!(
        Graph::load(folder.0.path().join("a.onnx")).unwrap().opset(),
        13
    );
    for input in ["array.npy", "x=array.npy"] {
        assert_eq!(folder.first_array("x.npz"), x);
        folder.output(&format!("run a.onnx {input} -o y.npz"));
        assert_eq!(
            folder.first_array("y.npz").to_vec(),
            Ok(vec![2f32, 4.0, 6.0])
        );
    }
}

#[test]
fn json_keeps_its_keys() {
    let folder = Folder::new();
    let shapes = folder.json("shapes m.graph --json --assume N<=8");
    assert_eq!(shapes["tensors"]["y"]["dtype"], "f32");
    assert_eq!(shapes["tensors"]["y"]["shape"], json!(["N", 3]));
    assert_eq!(shapes["constraints"][0]["check"], "N <= 8");
    assert!(shapes["constraints"][0]["source"].is_string());

    let bench = folder.json("bench m.graph --json --seconds 0");
    for key in ["median_ms", "min_ms", "p90_ms", "first_ms", "load_ms"] {
        assert!(bench[key].is_f64(), "{key}");
    }
    assert!(bench["runs"].is_u64());
}
