//! The parts of the language that patterns and results are written in, from rule files to results.

use crate::{Graph, Loader, Optimizer, Rules, Target};

fn rules(text: &str) -> Rules {
    Rules::builtin().with_text("mine.rules", text).unwrap()
}

/// The ops that are left of a graph, by name.
#[track_caller]
fn optimized(rule_text: &str, statements: &str) -> String {
    let text = format!("(graph 1) {statements}");
    let graph = Loader::new().rules(rules(rule_text)).parse(&text).unwrap();
    let (result, _) = Optimizer::new().optimize(&graph).unwrap();
    assert_eq!(graph.compare(&result).unwrap().difference, None);
    ops(&result)
}

fn ops(graph: &Graph) -> String {
    let mut counts = graph.op_counts();
    counts.sort();
    let listed = counts.iter().map(|(op, count)| format!("{count} {op}"));
    crate::error::join(listed, ", ")
}

#[test]
fn cond_takes_the_first_branch_whose_guard_holds() {
    let rule = "(op (by-rank ?x) => (cond ((= (rank ?x) 1) (sin ?x)) ((< (rank ?x) 3) (cos ?x)) (else (tan ?x))))";
    for (shape, expected) in [("N", "1 sin"), ("N 2", "1 cos"), ("N 2 2", "1 tan")] {
        let graph = format!("(input x f32 {shape}) (let y (by-rank x)) (output y)");
        assert_eq!(optimized(rule, &graph), expected);
    }
}

#[test]
fn a_repeated_pattern_takes_every_item_and_shares_its_other_variables() {
    let rule =
        "(rule add-once (concat (list (each (?x) (add ?x ?c))) ?axis) => (add (concat ?x ?axis) ?c)
                  (when (= (rank ?c) 0)))";
    for (last, expected) in [
        ("(add c 2)", "1 add, 1 concat"),
        ("(add c 3)", "3 add, 1 concat"),
        ("c", "2 add, 1 concat"),
    ] {
        let graph = format!(
            "(input a f32 2) (input b f32 3) (input c f32 4)
             (let y (concat (list (add a 2) (add 2 b) {last}) 0)) (output y)"
        );
        assert_eq!(optimized(rule, &graph), expected, "{last}");
    }
}

#[test]
fn two_roots_are_joined_through_the_tensor_that_they_share() {
    // The cosine is cheap only beside the sine's own operand.
    let rule = "(rule pair (list (sinh ?x) (cosh ?x)) => (list (sinh ?x) (sub (exp ?x) (sinh ?x))) (rounds))";
    let dear_cosine = Target::cpu().cost(|op, usual| match op.name() {
        "cosh" => Some(100.0 * usual),
        _ => Some(usual),
    });
    for (operand, expected) in [("x", "1 exp, 1 sinh, 1 sub"), ("z", "1 cosh, 1 sinh")] {
        let graph = Graph::parse(&format!(
            "(graph 1) (input x f32 N) (input z f32 N) (let a (sinh x)) (let b (cosh {operand})) (output a b)"
        ));
        let optimizer = Optimizer::new().rules(rules(rule));
        let optimizer = optimizer.target(dear_cosine.clone());
        let (result, _) = optimizer.optimize(&graph.unwrap()).unwrap();
        assert_eq!(ops(&result), expected);
    }
}

#[test]
fn all_siblings_are_matched_at_once() {
    let rule = "
      (rule join-powers (list (each (?e) (pow ?x ?e)))
        => (map ?i (indices-of ?e) (slice ?all 0 ?i 1 1))
        (selects)
        (when (= (shape ?x) (list 1)) (all ?one ?e (= (rank ?one) 0)))
        (where ?all (pow ?x (concat (map ?one ?e (reshape ?one (list 1))) 0))))";
    let count = 40;
    let names = crate::error::join((0..count).map(|at| format!("y{at}")), " ");
    let powers = (0..count).map(|at| format!("(let y{at} (pow x 1.{at:02}7))"));
    let powers = crate::error::join(powers, " ");
    let graph = Graph::parse(&format!(
        "(graph 1) (input x f32 1) {powers} (output {names})"
    ));
    let flat_rate = Target::cpu().cost(|op, _| Some(if op.name() == "pow" { 100.0 } else { 0.0 }));
    let optimizer = Optimizer::new().rules(rules(rule)).target(flat_rate);
    let (result, report) = optimizer.optimize(&graph.unwrap()).unwrap();
    assert!(result.op_counts().contains(&("pow".into(), 1)), "{result}");
    assert_eq!(report.rules, [("join-powers".into(), 1)]);
}

#[test]
fn any_result_of_a_foreign_op_is_matched_and_made() {
    let rule = "
      (rule second-is-first (output 1 (test.Twice ?x)) => (output 0 (test.Once ?x)))
      (rule both (list (sin ?x) (cos ?x)) => (outputs 2 (test.SinCos ?x)))";
    let free = Target::onnx(18).cost(|op, usual| match op.name() {
        "test.Once" | "test.SinCos" => Some(0.0),
        _ => Some(usual),
    });
    let call = "(call pair (test.Twice x) (outputs 2))";
    for (statements, expected) in [
        (
            format!("{call} (let y (result pair 1) (type f32 N)) (output y)"),
            "1 test.Once",
        ),
        (
            format!("{call} (let y (result pair 0) (type f32 N)) (output y)"),
            "1 test.Twice",
        ),
        (
            "(let a (sin x)) (let b (cos x)) (output a b)".into(),
            "1 test.SinCos",
        ),
    ] {
        let graph = Graph::parse(&format!("(graph 1) (input x f32 N) {statements}")).unwrap();
        let optimizer = Optimizer::new().rules(rules(rule)).target(free.clone());
        assert_eq!(ops(&optimizer.optimize(&graph).unwrap().0), expected);
    }
}

#[test]
fn a_file_may_take_a_name_that_the_language_gained_later() {
    for name in ["cond", "each", "output", "apply", "feeds", "op-name"] {
        let rule = format!(
            "(op ({name} ?x) => (sin ?x)) (rule mine ({name} (asin ?x)) => ({name} (asin ?x)))"
        );
        let graph = format!("(input x f32 N) (let y ({name} x)) (output y)");
        assert_eq!(optimized(&rule, &graph), "1 sin", "{name}");
    }
}

#[test]
fn misuses_are_named() {
    for (form, expected) in [
        (
            "(op (f ?x) => (cond ((= (rank ?x) 1) ?x)))",
            "a `cond` ends with `(else value)`",
        ),
        (
            "(op (f ?x) => (cond (true) (else ?x)))",
            "expected `(guard value)`",
        ),
        (
            "(rule r (neg (each (?x) ?x)) => 0)",
            "`each` can stand only among the items of a `list`",
        ),
        (
            "(rule r (concat (list (each ?x ?x)) 0) => 0)",
            "expected `(each (?variable...) pattern)`",
        ),
        (
            "(rule r (list (sin ?x) (cos ?y)) => (list ?x ?y))",
            "the roots must share a variable",
        ),
        (
            "(rule r (list (each (?x) (sin ?x))) => ?x)",
            "the roots must share a variable",
        ),
        (
            "(rule r (list (sin ?x)) => (list ?x))",
            "a list of roots has two or more",
        ),
        (
            "(rule r (list (sin ?x) ?x) => (list ?x ?x))",
            "each root starts with an op",
        ),
        (
            "(rule r (list (sin ?x) (cos ?x)) => ?x)",
            "expected a list of tensors",
        ),
        (
            "(rule r (output 1 (sin ?x)) => ?x)",
            "expected the call of a foreign op",
        ),
        (
            "(rule r (sin ?x) => (apply (op-name ?x) (list ?x)))",
            "expected the variable of a `for` clause",
        ),
        ("(op (add ?x) => ?x)", "`add` is part of the language"),
    ] {
        let error = Rules::builtin().with_text("mine.rules", form).unwrap_err();
        assert!(error.to_string().contains(expected), "{form}: {error}");
    }
}
