//! Rule files: loading them, checking them, and the examples in the docs.

use eggshape::{Finding, Graph, Optimizer, Rules};

use crate::support::{Scratch, eggshape};

fn findings(text: &str) -> Vec<Finding> {
    Rules::builtin()
        .with_text("mine.rules", text)
        .unwrap()
        .check()
        .collect()
}

#[track_caller]
fn all_pass(findings: impl IntoIterator<Item = Finding>) -> usize {
    findings
        .into_iter()
        .inspect(|finding| assert!(finding.passed(), "{finding}"))
        .count()
}

#[test]
fn every_built_in_rule_holds() {
    let rules = Rules::builtin();
    let checkable = rules
        .list()
        .iter()
        .filter(|form| matches!(form.form, "rule" | "fact"))
        .count();
    assert!(all_pass(rules.check()) >= checkable);
}

#[test]
fn wrong_rules_are_refuted_though_their_examples_hold() {
    for (rule, example) in [
        (
            "(transpose (transpose ?x ?p) ?q) => ?x",
            "((x f32 N 3)) (transpose (transpose x (list 1 0)) (list 1 0)) => x",
        ),
        (
            "(mul (div ?a ?b) ?b) => ?a",
            "((a f32 N)) (mul (div a 2) 2) => a",
        ),
        (
            "(mul (div ?a ?b) ?b) => ?a (rounds)",
            "((a f32 N)) (mul (div a 2) 2) => a",
        ),
        (
            "(exp (log ?x)) => ?x (rounds)",
            "((x f32 N)) (exp (log (exp x))) => (exp x)",
        ),
        (
            "(// (+ ?a ?b) ?k) => (+ (// ?a ?k) (// ?b ?k))",
            "() (// (+ (* 2 A) B) 2) => (+ A (// B 2))",
        ),
        (
            "(mul ?x 0) => (fill ?x 0) (rounds)",
            "((x i32 N)) (mul x 0) => (fill x 0)",
        ),
        (
            "(add (add ?a ?b) ?c) => (add ?a (add ?b ?c))",
            "((a i32 N)) (add (add a 1) 2) => (add a 3)",
        ),
        (
            "(add ?x ?y) => ?x (when (= (value ?y) 0))",
            "((x f32 N)) (add x 0) => x",
        ),
    ] {
        for example in [String::new(), format!("(example {example})")] {
            let finding = findings(&format!("(rule wrong {rule} {example})")).remove(0);
            assert!(
                finding.failed() && finding.failures.is_empty(),
                "{rule}: {finding}"
            );
            let graph = Graph::parse(finding.counterexample.as_ref().unwrap()).unwrap();
            let sides = graph
                .evaluate(graph.sample_inputs(&[], 0).unwrap())
                .unwrap();
            assert_ne!(sides[0], sides[1], "{finding}");
        }
    }
}

#[test]
fn a_wrong_fact_is_refuted() {
    let finding = findings("(fact wrong (= (* ?k ?a) (* ?k ?b)) => (= ?a ?b))").remove(0);
    assert!(finding.counterexample.is_some(), "{finding}");
}

#[test]
fn examples_and_near_misses_must_hold() {
    for (clause, expected) in [
        (
            "(example ((x f32 N)) (neg x) => x)",
            "the pattern does not match (neg x)",
        ),
        (
            "(example ((x f32 N)) (neg (neg x)) => (abs x))",
            "the rule gives x, not (abs x)",
        ),
        (
            "(example ((x i32 N)) (neg (neg x)) => x)",
            "refused: `(is-float ?x)` is false where ?x is i32[N]",
        ),
        (
            "(no-match ((x f32 N)) (neg (neg x)))",
            "the rule fires, and gives x",
        ),
    ] {
        let finding = findings(&format!(
            "(rule mine (neg (neg ?x)) => ?x (when (is-float ?x)) {clause})"
        ))
        .remove(0);
        assert!(finding.failures[0].contains(expected), "{finding}");
    }
}

#[test]
fn a_rule_without_instances_is_unchecked_and_fails_the_command() {
    let scratch = Scratch::new();
    scratch.write(
        "rare.rules",
        "(rule rare (neg ?x) => ?x (when (= (rank ?x) 11)))",
    );
    let finished = scratch.eggshape(&["check", "rare.rules"]);
    assert!(
        finished.stdout.contains("`rare` is unchecked") && finished.stdout.contains("0 passed")
    );
    finished.refusal();
}

#[test]
fn one_run_reports_every_load_error_with_its_place() {
    let text = "\
(rule a (rleu ?x) => ?x)
(rule b (add ?x) => ?x)
(rule c (reshape ?x ?dims) => (reshape ?x ?dim))
(rule c (neg ?x) => (transpose ?x 1.5))
(rule d (neg ?x) => ?x";
    let message = Rules::builtin()
        .with_text("mine.rules", text)
        .unwrap_err()
        .to_string();
    for expected in [
        "mine.rules:1:10: rule `a`: unknown op `rleu`; did you mean `relu`?\n  | (rule a (rleu ?x) => ?x)\n  |          ^",
        "mine.rules:2:9: rule `b`: `add` takes 2 arguments (a, b), not 1",
        "mine.rules:3:43: rule `c`: `?dim` is never bound; did you mean `?dims`?",
        "mine.rules:4:7: duplicate name: `c` is already defined at mine.rules:3",
        "mine.rules:4:35: rule `c`: expected a list of axes, but `1.5` is a number",
        "mine.rules:5:1: ",
    ] {
        assert!(message.contains(expected), "{expected}\n{message}");
    }
}

#[test]
fn files_as_editors_save_them_give_the_same_result() {
    let rules = "; Twice.\n(rule twice (add ?x ?x)\n  => (mul ?x 2))\n";
    let graph = "; A sum.\n(graph 1)\n(input x f32 N)\n(let y (add x x))\n(output y)\n";
    let editors: [fn(&str) -> String; 7] = [
        str::to_owned,
        |text| text.replace('\n', "\r\n"),
        |text| text.replace(' ', "\t"),
        |text| format!("\u{feff}{text}"),
        |text| format!("\n\n \n{text}"),
        |text| text.trim_end().into(),
        |text| text.replace(';', "; déjà vu, 模型;"),
    ];
    let results = editors.map(|save| {
        let scratch = Scratch::new();
        scratch.write("r.rules", save(rules));
        scratch.write("m.graph", save(graph));
        scratch
            .eggshape(&[
                "optimize",
                "m.graph",
                "out.graph",
                "--rules",
                "r.rules",
                "--without",
                "add,sub",
            ])
            .success();
        std::fs::read_to_string(scratch.path("out.graph")).unwrap()
    });
    assert!(
        results[0].contains("(mul x 2.0)") && results.iter().all(|result| *result == results[0]),
        "{results:?}"
    );
}

#[test]
fn a_users_op_has_shapes_and_runs() {
    let rules = Rules::builtin()
        .with_text("mine.rules", "(op (cubed ?x) => (mul (mul ?x ?x) ?x))")
        .unwrap();
    let text = "(graph 1) (input x f32 N) (let y (cubed x)) (output y)";
    let graph = eggshape::Loader::new().rules(rules).parse(text).unwrap();
    assert_eq!(
        Optimizer::new().optimize(&graph).unwrap().0.op_counts(),
        [("mul".into(), 2)]
    );
    let input = eggshape::Tensor::new(&[2], vec![2f32, -3.0]).unwrap();
    assert_eq!(
        graph.compile().unwrap().run([("x", input)]).unwrap()[0]
            .to_vec::<f32>()
            .unwrap(),
        [8.0, -27.0]
    );
}

#[test]
fn rules_are_listed_with_their_places() {
    let listed = eggshape(&["rules", "fold-transposes", "--skip", "views"]).success();
    assert!(
        listed.contains("rules/views.rules:") && listed.contains("(skipped)"),
        "{listed}"
    );
    assert!(
        eggshape(&["rules", "--skip", "veiws"])
            .refusal()
            .contains("did you mean `views`?")
    );
}

#[test]
fn the_rules_in_the_docs_and_examples_hold() {
    for page in [
        include_str!("../../docs/rules.md"),
        include_str!("../../README.md"),
    ] {
        let blocks = page
            .split("```lisp\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap());
        let mut total = 0;
        for block in blocks {
            // A block may hold only a target, or a part of one.
            let passed = all_pass(findings(block));
            assert!(passed > 0 || !block.contains("(rule "), "{block}");
            total += passed;
        }
        assert!(total > 0);
    }
    assert!(all_pass(Rules::builtin().with_files(["examples"]).unwrap().check()) >= 2);
}

#[test]
fn the_reference_is_current() {
    let advice = "run `cargo run -- rules --reference > docs/ops.md`";
    assert!(
        include_str!("../../docs/ops.md") == Rules::builtin().reference(),
        "{advice}"
    );
}

#[test]
fn an_op_may_have_no_parameters() {
    let rules = Rules::builtin()
        .with_text("a.rules", "(op (two) => (iota 2) (example () (two)))")
        .unwrap();
    let graph = eggshape::Loader::new()
        .rules(rules)
        .parse("(graph 1) (let y (two)) (output y)")
        .unwrap();
    let outputs = graph
        .evaluate(graph.sample_inputs(&[], 0).unwrap())
        .unwrap();
    assert_eq!(outputs[0].to_vec::<i64>().unwrap(), [0, 1]);
}

#[test]
fn without_a_solver_a_proof_says_how_to_install_one() {
    let no_programs = Scratch::new();
    let finished = std::process::Command::new(env!("CARGO_BIN_EXE_eggshape"))
        .args(["check", "--prove", "--only", "cancel-negations"])
        .env("PATH", no_programs.path(""))
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&finished.stderr);
    assert_eq!(finished.status.code(), Some(1), "{message}");
    assert!(message.contains("`pip install z3-solver`"), "{message}");
}
