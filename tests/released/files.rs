//! The files that the release wrote or read, and the names that they use.

use std::path::{Path, PathBuf};

use eggshape::{Compiler, Graph, Loader, Result, Rules, Tensor};

use crate::{listed, unpacked};

fn folders(parent: &Path) -> Vec<PathBuf> {
    let entries = parent
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty(), "{} holds no folder", parent.display());
    folders.sort();
    folders
}

fn arrays(set: &Path, stem: &str) -> Result<Vec<Tensor>> {
    let files = (0..).map(|index| set.join(format!("{stem}_{index}.pb")));
    files
        .take_while(|file| file.exists())
        .map(Tensor::load)
        .collect()
}

/// How the graph in `case` differs from its recorded outputs: run in three ways, and saved again.
fn faults(case: &Path) -> Result<Vec<String>> {
    let graph = Graph::load(case.join("model.graph"))?;
    graph.save(case.join("again.graph"))?;
    let again = Graph::load(case.join("again.graph"))?;
    let optimized = graph.compile()?;
    let lowered = Compiler::new().optimize(false).compile(&again)?;
    let mut faults = Vec::new();
    for set in folders(case) {
        let names = graph.inputs().iter().map(|input| input.name());
        let inputs: Vec<_> = names.zip(arrays(&set, "input")?).collect();
        let wanted = arrays(&set, "output")?;
        let runs = [
            ("optimized", optimized.run(inputs.clone())?),
            ("saved again", lowered.run(inputs.clone())?),
            ("plain", graph.evaluate(inputs)?),
        ];
        for (how, found) in runs {
            assert_eq!(found.len(), wanted.len(), "{}", set.display());
            for (found, wanted) in found.iter().zip(&wanted) {
                if let Some(difference) = found.difference(wanted)? {
                    faults.push(format!("{}, {how}: {difference}", set.display()));
                }
            }
        }
    }
    Ok(faults)
}

#[test]
fn its_graph_files_compute_the_same() {
    let graphs = unpacked("graphs.zip");
    let mut found = Vec::new();
    for case in folders(graphs.path()) {
        match faults(&case) {
            Ok(faults) => found.extend(faults),
            Err(error) => found.push(format!("{}: {error}", case.display())),
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

/// Users start their own files from these, and they hold nearly every form and function.
#[test]
fn its_built_in_rule_files_load_as_a_users() {
    let files = unpacked("rules.zip");
    let folders = ["rules", "rules/onnx", "rules/paddle"].map(|name| files.path().join(name));
    let rules = Rules::builtin().with_files(folders).unwrap();
    assert_eq!(rules.list().len() - Rules::builtin().list().len(), 789);
}

#[test]
fn its_example_rule_files_hold() {
    let files = unpacked("rules.zip");
    let rules = Rules::builtin()
        .with_files([files.path().join("examples")])
        .unwrap();
    let passed: Vec<bool> = rules.check().map(|finding| finding.passed()).collect();
    assert_eq!(passed, [true, true]);
}

const LANGUAGE: &str = include_str!("language.rules");

#[test]
fn the_rule_language_means_the_same() {
    let rules = Rules::builtin()
        .with_text("language.rules", LANGUAGE)
        .unwrap();
    let findings: Vec<_> = rules.check().collect();
    assert_eq!(findings.len(), 12);
    for finding in findings {
        assert!(finding.passed(), "{finding}");
    }

    let text = "(graph 1) (input x f32 N)
        (let steps (differences x 0))
        (let old (com.example.Scale x (:factor 3.0)) (version 1))
        (let new (com.example.Scale x x) (version 2))
        (output steps old new)";
    let graph = Loader::new().rules(rules).parse(text).unwrap();
    let x = Tensor::new(&[3], vec![1f32, 2.0, 4.0]).unwrap();
    let outputs = graph.compile().unwrap().run([("x", x)]).unwrap();
    let outputs: Vec<Vec<f32>> = outputs.iter().map(|y| y.to_vec().unwrap()).collect();
    assert_eq!(
        outputs,
        [&[1.0, 2.0][..], &[3.0, 6.0, 12.0], &[3.0, 6.0, 12.0]]
    );
}

#[test]
fn its_ops_and_functions_keep_their_parameters() {
    let reference = Rules::builtin().reference();
    let mut lost = listed("signatures.txt");
    lost.retain(|call| !reference.contains(&format!("`{call}`")));
    assert!(lost.is_empty(), "{lost:#?}");
}

#[test]
fn its_names_can_still_be_skipped() {
    let mut refused = listed("skippable.txt");
    refused.retain(|name| Rules::builtin().skip(name).is_err());
    assert!(
        refused.is_empty(),
        "list these in rules/retired.txt: {refused:?}"
    );
}
