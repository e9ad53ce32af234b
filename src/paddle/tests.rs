//! Saved models against what Paddle itself gave, and broken files against their messages.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::{Compiler, Graph, Loader, Result, Rules, Tensor};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/data/paddle")
        .join(name)
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    folders
}

fn arrays(folder: &Path, stem: &str) -> Vec<Tensor> {
    let files = (0..)
        .map(|index| folder.join(format!("{stem}_{index}.npy")))
        .take_while(|file| file.exists());
    files.map(|file| Tensor::load(file).unwrap()).collect()
}

/// How the outputs of a case differ from Paddle's: with and without rewrites, and in plain loops.
fn faults(case: &Path, plainly: bool) -> Result<Vec<String>> {
    let graph = Graph::load(case)?;
    let mut faults = Vec::new();
    let optimized = graph.compile()?;
    let lowered = Compiler::new().optimize(false).compile(&graph)?;
    let unpacked = tempfile::Builder::new()
        .prefix(case.file_name().unwrap())
        .tempdir()
        .unwrap();
    let archive = fs::File::open(case.join("arrays.npz")).unwrap();
    zip::ZipArchive::new(archive)
        .unwrap()
        .extract(&unpacked)
        .unwrap();
    let sets = folders_in(unpacked.path());
    assert!(!sets.is_empty(), "{} has no data", case.display());
    for set in sets {
        let given = arrays(&set, "input");
        let wanted = arrays(&set, "output");
        let inputs = || {
            given
                .iter()
                .enumerate()
                .map(|(index, array)| (format!("x{index}"), array.clone()))
        };
        let mut runs = vec![
            ("optimized", optimized.run(inputs())?),
            ("lowered", lowered.run(inputs())?),
        ];
        if plainly {
            runs.push(("plain", graph.evaluate(inputs())?));
        }
        for (how, found) in runs {
            assert_eq!(found.len(), wanted.len(), "{}", set.display());
            for (index, (found, wanted)) in found.iter().zip(&wanted).enumerate() {
                let describe = |fault| format!("{}, {how}: output {index}: {fault}", set.display());
                faults.extend(found.difference(wanted)?.map(describe));
            }
        }
    }
    Ok(faults)
}

/// `EGGSHAPE_PADDLE_CASES` names another folder of cases, such as those of `make_models.py`.
#[test]
fn saved_models_give_what_paddle_gives() {
    let others = std::env::var_os("EGGSHAPE_PADDLE_CASES").map(PathBuf::from);
    let folders = others.clone().map_or_else(
        || vec![data("cases"), data("layers"), data("control")],
        |folder| vec![folder],
    );
    let cases: Vec<_> = folders
        .iter()
        .flat_map(|folder| folders_in(folder))
        .collect();
    let check = |case: &PathBuf| {
        faults(case, others.is_none()).unwrap_or_else(|error| vec![format!("{case:?}: {error}")])
    };
    let faults: Vec<_> = cases.iter().flat_map(check).collect();
    assert!(
        !cases.is_empty() && faults.is_empty(),
        "{}",
        faults.join("\n")
    );
}

/// The program of a case, with one piece of its text replaced.
fn edited(case: &str, old: &str, new: &str) -> String {
    let text = fs::read_to_string(data("cases").join(case).join("model.json")).unwrap();
    assert!(text.contains(old), "{old}");
    text.replace(old, new)
}

/// Loads a folder with these files.
fn load(loader: &Loader, files: &[(&str, &[u8])]) -> Result<Graph> {
    let folder = tempfile::tempdir().unwrap();
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    loader.load(folder.path())
}

#[test]
fn a_model_may_have_any_name_and_other_files_beside_it() {
    let program = format!("\u{feff}{}", edited("model_mlp", "},", "},\r\n\t"));
    let weights = fs::read(data("cases/model_mlp/model.pdiparams")).unwrap();
    let files = [
        ("réseau.v2.json", program.as_bytes()),
        ("réseau.v2.pdiparams", &weights),
        ("config.json", b"{}"),
    ];
    assert_eq!(
        load(&Loader::new(), &files).unwrap().to_string(),
        Graph::load(data("cases/model_mlp")).unwrap().to_string()
    );
}

#[test]
fn a_rule_file_can_define_an_op() {
    let program = edited("flatten_all", "1.flatten", "1.ravel");
    let form =
        "(op (pd_op.ravel ?x (:start_axis ?a) (:stop_axis ?b)) => (reshape ?x (list (count ?x))))";
    let loader = Loader::new().rules(Rules::builtin().with_text("mine.rules", form).unwrap());
    let graph = load(&loader, &[("m.json", program.as_bytes())]).unwrap();
    assert_eq!(
        graph.outputs().next().unwrap().1.unwrap().to_string(),
        "f32[x0_0*x0_1*x0_2]"
    );
}

#[test]
fn the_axes_of_a_mean_may_be_an_input() {
    let mut json: Json =
        serde_json::from_str(&edited("mean_last", "1.full_int_array", "1.data")).unwrap();
    let ops = json["program"]["regions"][0]["blocks"][0]["ops"]
        .as_array_mut()
        .unwrap();
    ops[1]["A"] = serde_json::json!([{"N": "name", "AT": {"#": "0.a_str", "D": "axes"}}]);
    let graph = load(&Loader::new(), &[("m.json", json.to_string().as_bytes())]).unwrap();
    let model = graph.compile().unwrap();
    let x = Tensor::new(&[2, 2], vec![1f32, 2., 5., 8.]).unwrap();
    for (axis, means) in [(0i64, [3.0, 5.0]), (-1, [1.5, 6.5])] {
        let outputs = model
            .run([("x0", x.clone()), ("axes", Tensor::vector(vec![axis]))])
            .unwrap();
        assert_eq!(outputs[0].to_vec::<f32>().unwrap(), means);
    }
}

#[test]
fn a_tensor_is_not_read_once_its_view_has_been_overwritten() {
    let fetching = |value: u32| {
        let mut json: Json = serde_json::from_str(&edited("flatten_inplace", "", "")).unwrap();
        let ops = json["program"]["regions"][0]["blocks"][0]["ops"]
            .as_array_mut()
            .unwrap();
        let mut relu = ops[1].clone();
        relu["#"] = "1.relu_".into();
        relu["A"] = serde_json::json!([]);
        relu["I"][0]["%"] = 2.into();
        relu["O"][0]["%"] = 9.into();
        ops[2]["I"][0]["%"] = value.into();
        ops.insert(2, relu);
        load(&Loader::new(), &[("m.json", json.to_string().as_bytes())])
    };
    assert!(fetching(2).unwrap().to_string().contains("relu"));
    let error = fetching(1).unwrap_err().to_string();
    assert!(error.contains("overwritten through a view"), "{error}");
}

#[test]
fn a_long_mean_of_floats_does_not_drift() {
    let graph =
        Graph::parse("(graph 1) (input x f32 N) (let y (mean x (list 0) false)) (output y)")
            .unwrap();
    let outputs = graph
        .compile()
        .unwrap()
        .run([("x", Tensor::vector(vec![0.1f32; 1 << 25]))])
        .unwrap();
    // Paddle gives 0.096. A few roundings of 0.1 are 1e-8 each.
    assert!(
        (outputs[0].to_vec::<f32>().unwrap()[0] - 0.1).abs() < 1e-7,
        "{:?}",
        outputs[0]
    );
}

#[test]
fn broken_models_are_refused_with_the_reason() {
    let mlp = |old, new| edited("model_mlp", old, new);
    let program = mlp("", "");
    let weights = fs::read(data("cases/model_mlp/model.pdiparams")).unwrap();
    let unknown = mlp("1.relu", "1.first").replace("1.softmax", "2.second");
    let longer = [&weights[..], b"more"].concat();
    let cases: [(&str, &[u8], &str); 12] = [
        (
            &unknown,
            &weights,
            "not supported: `pd_op.first`, `cf.second`;",
        ),
        (
            &program[..program.len() / 2],
            &weights,
            "not valid JSON: EOF while parsing",
        ),
        (
            &format!("{{\"base_code\":{}", "[".repeat(100_000)),
            &weights,
            "recursion limit exceeded",
        ),
        ("{\"base_code\": 1}", &weights, "not a Paddle program"),
        (
            &mlp("transpose_y", "transpose_x"),
            &weights,
            "the attribute `transpose_x` is given twice",
        ),
        (
            &mlp("t_f32", "t_bf16"),
            &weights,
            "the type `bf16` is not supported",
        ),
        (
            &mlp("\"I\":[{\"%\":", "\"I\":[{\"%\":9"),
            &weights,
            "which no earlier op makes",
        ),
        (
            &mlp("[12,16]", "[16,12]"),
            &weights,
            "declares f32[16, 12], but the file holds f32[12, 16]",
        ),
        (
            &program,
            &weights[..weights.len() - 1],
            "`linear_1.w_0`: the file is cut short",
        ),
        (&program, &longer, "4 bytes after the last parameter"),
        (
            &program,
            b"version https://git-lfs.github.com/spec/v1",
            "Git LFS pointer",
        ),
        (&program, b"", "the file is cut short"),
    ];
    let refusal = |files: &[(&str, &[u8])]| load(&Loader::new(), files).unwrap_err().to_string();
    let in_files = cases.map(|(text, data, why)| {
        (
            refusal(&[("m.json", text.as_bytes()), ("m.pdiparams", data)]),
            why,
        )
    });
    let in_folders = [
        (
            refusal(&[("m.json", program.as_bytes())]),
            "the weights cannot be read",
        ),
        (
            refusal(&[("m.pdmodel", b"\n\x01")]),
            "save its layer again with `paddle.jit.save",
        ),
        (
            refusal(&[
                ("a.json", program.as_bytes()),
                ("b.json", program.as_bytes()),
            ]),
            "several models (a.json, b.json)",
        ),
        (refusal(&[]), "holds no Paddle model"),
    ];
    for (message, why) in in_files.into_iter().chain(in_folders) {
        assert!(message.contains(why), "{message}");
    }
}

/// The place of every value in `json`, as JSON pointers.
fn places(json: &Json, at: String, found: &mut Vec<String>) {
    match json {
        Json::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(i, item)| places(item, format!("{at}/{i}"), found)),
        Json::Object(fields) => fields
            .iter()
            .for_each(|(key, item)| places(item, format!("{at}/{key}"), found)),
        _ => {}
    }
    found.push(at);
}

#[test]
fn a_changed_value_gives_a_graph_or_an_error() {
    let odd: Json = serde_json::from_str(
        r#"[0, 1, -1, 2, 7, -9223372036854775808, 9223372036854775807, 1e99, "", null, [], true]"#,
    )
    .unwrap();
    let rounds = std::env::var("EGGSHAPE_SEEDS").map_or(10, |seeds| seeds.parse().unwrap());
    let mut random = crate::random::Random::new(1);
    let mut outcomes = [0; 2];
    for case in [data("cases"), data("layers")]
        .iter()
        .flat_map(|folder| folders_in(folder))
    {
        let original: Json =
            serde_json::from_slice(&fs::read(case.join("model.json")).unwrap()).unwrap();
        let weights = fs::read(case.join("model.pdiparams")).unwrap_or_default();
        let mut all = Vec::new();
        places(&original, String::new(), &mut all);
        all.retain(|place| {
            !["/OA", "/DA", "/QA", "/N"]
                .iter()
                .any(|ignored| place.contains(ignored))
        });
        for _ in 0..rounds {
            let mut json = original.clone();
            *json.pointer_mut(random.pick::<String>(&all)).unwrap() =
                random.pick(odd.as_array().unwrap()).clone();
            let loaded = load(
                &Loader::new(),
                &[
                    ("m.json", json.to_string().as_bytes()),
                    ("m.pdiparams", &weights),
                ],
            );
            outcomes[usize::from(loaded.is_ok())] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}
