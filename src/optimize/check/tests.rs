//! Wrong rules must be refuted, and never proved. The tests that are ignored need `z3` on the `PATH`.

use super::landmarks::Landmarks;
use super::prove::{Proof, prove};
use super::trial::Trial;
use super::{Finding, is_claim};
use crate::{Graph, Rules};

fn rules(text: &str) -> Rules {
    Rules::builtin().with_text("mine.rules", text).unwrap()
}

fn checked(rule: &str) -> Finding {
    rules(&format!("(rule mine {rule})"))
        .check()
        .next()
        .unwrap()
}

fn from_file(path: &str) -> Rules {
    Rules::builtin().with_files([path]).unwrap()
}

/// The counterexample must show the fault by itself: its sides differ, or the right one fails.
#[track_caller]
fn assert_refuted(finding: &Finding) {
    let Some(text) = &finding.counterexample else {
        panic!("{finding}");
    };
    if text.contains("the right side fails") || text.contains("is false: left is") {
        return;
    }
    let graph = Graph::parse(text).unwrap();
    let sides = graph
        .evaluate(graph.sample_inputs(&[], 0).unwrap())
        .unwrap();
    assert_ne!(sides[0], sides[1], "{finding}");
}

#[test]
fn the_test_alone_refutes_rules_that_are_wrong_only_at_some_sizes_or_values() {
    let findings = Vec::from_iter(from_file("tests/wrong-rules/tested.rules").check());
    assert_eq!(findings.len(), 21);
    for finding in &findings {
        assert!(finding.failures.is_empty(), "{finding}");
        assert_refuted(finding);
    }
}

#[test]
fn to_round_is_not_to_cancel_to_overflow_or_to_approximate() {
    for (rule, complaint) in [
        ("(div ?x 3) => (mul ?x (/ 1 3)) (rounds)", None),
        (
            "(div ?x 3) => (mul ?x 0.33333) (rounds)",
            Some("more than rounding"),
        ),
        ("(div ?x 3) => (mul ?x 0.33333) (within 1e-4)", None),
        (
            "(div ?x 3) => (mul ?x 0.333) (within 1e-4)",
            Some("not `within` the bound"),
        ),
        ("(sub (exp ?x) 1) => (expm1 ?x) (rounds)", None),
        (
            "(expm1 ?x) => (sub (exp ?x) 1) (rounds)",
            Some("more than rounding"),
        ),
        ("(expm1 ?x) => (sub (exp ?x) 1) (within 1e-6)", None),
        ("(sqrt (mul ?x ?x)) => (abs ?x) (rounds)", None),
        (
            "(abs ?x) => (sqrt (mul ?x ?x)) (rounds)",
            Some("turns to NaN or infinity"),
        ),
    ] {
        let finding = checked(&format!("{rule} (when (= (dtype ?x) f32))"));
        match complaint {
            Some(complaint) => {
                assert!(finding.to_string().contains(complaint), "{rule}: {finding}")
            }
            None => assert!(finding.passed(), "{rule}: {finding}"),
        }
    }
}

#[test]
fn a_bound_must_be_a_positive_number() {
    for clause in ["(within)", "(within 0)", "(within ?x)", "(within 1 2)"] {
        let text = format!("(rule mine (exp ?x) => (exp ?x) {clause})");
        let error = Rules::builtin().with_text("mine.rules", &text).unwrap_err();
        assert!(
            error.to_string().contains("expected a positive bound"),
            "{error}"
        );
    }
}

#[test]
fn every_arm_is_reached_or_reported() {
    let finding = checked(
        "(either (neg (neg ?x)) (mul ?x (if ?c (and (= (rank ?c) 0) (near ?c (/ 4 4))))))
         => (if (= (rank ?x) 4) ?x (if (> (rank ?x) 20) (neg ?x) ?x))
         (rounds)",
    );
    assert!(finding.passed(), "{finding}");
    assert_eq!(
        finding.unreached,
        ["the arm where `(> (rank ?x) 20)` is true"]
    );
}

#[test]
fn rules_with_several_roots_or_a_repeated_pattern_are_tested() {
    for (rule, holds) in [
        (
            "(list (sin ?x) (neg ?x)) => (list (sin ?x) (neg (neg (neg ?x))))",
            true,
        ),
        ("(list (sin ?x) (neg ?x)) => (list (sin ?x) ?x)", false),
        (
            "(concat (list (each (?x) (neg ?x))) ?axis) => (neg (concat ?x ?axis))",
            true,
        ),
        (
            "(concat (list (each (?x) (neg ?x))) ?axis) => (neg (concat (reverse ?x) ?axis))",
            false,
        ),
    ] {
        let finding = checked(rule);
        assert_eq!(
            (finding.passed(), finding.failed()),
            (holds, !holds),
            "{rule}: {finding}"
        );
    }
}

#[test]
fn the_example_of_a_foreign_op_is_read_by_its_own_form() {
    let text = "(op (onnx.Mine ?x) => (neg ?x) (example ((x f32 N)) (onnx.Mine x) => (neg x)))
                (op (onnx.Mine ?x) => (abs ?x) (since 13) (example ((x f32 N)) (onnx.Mine x) => (neg x)))";
    let passed = Vec::from_iter(rules(text).check().map(|finding| finding.passed()));
    assert_eq!(passed, [true, false]);
}

/// The prover is asked alone, since the test would keep most of these from it.
#[test]
#[ignore = "needs z3"]
fn the_prover_alone_proves_no_wrong_rule() {
    // These are true of real numbers, and it is the test that must find how they round.
    let only_round_badly = [
        "mean-f16-by-sum",
        "softmax-without-max",
        "one-pass-variance",
        "where-by-arithmetic",
    ];
    let rules = from_file("tests/wrong-rules");
    for entry in rules.checkable("").filter(|entry| is_claim(entry)) {
        let mut trial = Trial::new(Landmarks::of(&entry.form));
        let proof = prove(&rules, &entry.form, &mut trial).unwrap();
        let is_excused = match &*entry.name {
            // It is true at the ranks that proofs cover.
            "global-max-rank-5" => true,
            name => proof == Proof::ProvedOverReals && only_round_badly.contains(&name),
        };
        assert!(
            matches!(proof, Proof::TestedOnly(_)) || is_excused,
            "{} is {proof:?}",
            entry.name
        );
    }
}

#[test]
#[ignore = "needs z3"]
fn the_solver_finds_counterexamples_that_the_test_misses() {
    let rules = from_file("tests/wrong-rules/subtle.rules");
    for name in [
        "odd-size",
        "odd-step",
        "odd-value",
        "odd-constant",
        "odd-minimum",
    ] {
        assert_refuted(&rules.prove_only(name).unwrap().next().unwrap().unwrap());
    }
}

#[test]
#[ignore = "needs z3"]
fn each_rule_gets_one_verdict() {
    for (rule, verdict) in [
        (
            "(abs (neg ?x)) => (abs ?x) (when (is-float ?x))",
            "is proved",
        ),
        (
            "(list (sin ?x) (neg ?x)) => (list (sin ?x) (neg (neg (neg ?x))))",
            "is proved",
        ),
        (
            "(concat (list (each (?x) (neg ?x))) ?axis) => (neg (concat ?x ?axis))",
            "is proved",
        ),
        (
            "(div ?x 3) => (mul ?x (/ 1 3)) (rounds) (when (is-float ?x))",
            "is proved over the reals",
        ),
        (
            "(sin (neg ?x)) => (neg (sin ?x)) (when (is-float ?x))",
            "the solver finds no proof",
        ),
        (
            "(exp ?x) => (exp ?x) (within 0.1)",
            "it approximates on purpose",
        ),
        (
            "(neg ?x) => (neg ?x) (when (= (rank ?x) 5))",
            "it fires on no case",
        ),
        (
            "(cast ?x float8e5m2) => (cast (neg (neg ?x)) float8e5m2) (when (= (dtype ?x) f32))",
            "is proved",
        ),
        (
            "(determinant ?x) => (determinant (neg (neg ?x))) (when (= (dtype ?x) f32))",
            "proofs do not cover `determinant`",
        ),
        ("(abs (neg ?x)) => (abs ?x)", "is wrong"),
    ] {
        let rules = rules(&format!("(rule mine {rule})"));
        let finding = rules.prove().unwrap().next().unwrap().unwrap();
        assert!(finding.to_string().contains(verdict), "{rule}: {finding}");
        assert_eq!(finding.proved(), verdict.starts_with("is proved"), "{rule}");
        assert_eq!(
            finding.proved_over_reals(),
            verdict.ends_with("reals"),
            "{rule}"
        );
    }
}

/// Each rule is right with the first filling of its `_`, and wrong with the second.
#[test]
#[ignore = "needs z3"]
fn each_shortcut_of_the_prover_tells_right_from_wrong() {
    for (rule, fillings) in [
        // A hidden pattern, and one that is needed.
        (
            "(neg (neg (as ?y (exp ?x)))) => _",
            ["?y", "(sin ?y)"],
        ),
        ("(abs (as ?y (_ ?x))) => ?y (when (= (dtype ?y) f32))", ["abs", "neg"]),
        // Hidden operands.
        (
            r#"(relu (linear ?args... ?steps)) => (linear ?args... (list _))"#,
            [r#"?steps... (list "relu")"#, r#"(list "relu") ?steps..."#],
        ),
        // Merged axes.
        (
            "(neg ?x) => (reshape (neg (reshape _ (list (count ?x)))) (shape ?x)) (when (= (rank ?x) 2))",
            ["?x", "(transpose ?x (list 1 0))"],
        ),
        // Nested sums, and sums in parts.
        (
            "(sum ?x (list 0 1)) => (_ (sum ?x (list 0)) (list 1)) (rounds)",
            ["sum", "reduce-max"],
        ),
        (
            "(sum ?x (list 0)) => (add (sum (slice ?x 0 0 ?n 1) (list 0)) (sum (slice ?x 0 _ (- (dim ?x 0) ?n) 1) (list 0)))
             (rounds) (when (> (setting \"part\") 1)) (where ?n (* 1 (setting \"part\")))",
            ["?n", "(- ?n 1)"],
        ),
        // A sum with one term.
        (
            "(matmul (cast (equal (reshape (iota ?n) (list ?n 1)) (iota ?n)) f32) ?x) => _ (rounds)",
            ["?x", "(add ?x ?x)"],
        ),
        // Transforms.
        (
            r#"(conj (fft-r2c ?x ?axes "ortho" true)) => (fft-r2c ?x ?axes _) (rounds)"#,
            [r#""ortho" false"#, r#""backward" false"#],
        ),
        // Casts that only round.
        (
            "(exp ?x) => (cast (exp (cast ?x _)) f32) (rounds) (when (= (dtype ?x) f32))",
            ["f64", "f16"],
        ),
        // Stored positions.
        (
            "(gather ?x ?c 0) => (slice ?x 0 _ (count ?c) 1) (when (= (rank ?c) 1) (= (values ?c) (range 0 (count ?c))))",
            ["0", "1"],
        ),
    ] {
        for (filling, is_right) in fillings.into_iter().zip([true, false]) {
            let text = format!("(rule mine {})", rule.replace('_', filling));
            let rules = rules(&text);
            let form = &rules.checkable("").next().unwrap().form;
            let proof = prove(&rules, form, &mut Trial::new(Landmarks::of(form))).unwrap();
            assert_eq!(!matches!(proof, Proof::TestedOnly(_)), is_right, "{text}: {proof:?}");
        }
    }
}
