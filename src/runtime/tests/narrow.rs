//! Halves, blocks of codes, `bf16` products, and caches that grow.

use super::cases::Inputs;
use super::{kernel_names, noise, plan, refuse, selected};
use crate::random::Random;
use crate::runtime::{Plan, Settings};
use crate::{DType, Graph, Tensor};

#[test]
fn narrow_weights_agree_with_their_bodies() {
    let inputs = Inputs {
        variable: "(input x f32 B S 130) (input h f16 B S 130) (input brain bf16 B S 130)",
        constant: "(input w f16 130 140) (input bias f16 140) (input codes u8 9 3 32) (input scales f32 9 3)
                   (input zeros f32 9 3) (input q int4 130 140) (input steps f32 5 140) (input row f32 9)",
        sizes: &[[2, 5], [1, 1], [0, 3]].map(|[b, s]| [("B", b), ("S", s)]),
    };
    let cases = [
        ("(matmul x (cast w f32))", "matmul"),
        (
            "(relu (add (matmul h w) bias))",
            "cast matmul+bias+relu cast",
        ),
        ("(softmax (mul brain brain) 2)", "cast mul softmax cast"),
        // A rounding that the model asks for stays.
        ("(cast (cast x f16) f32)", "cast cast"),
        (
            "(relu (add (block-linear x codes scales zeros 4 (list) false (list)) row))",
            "block-matmul+bias+relu",
        ),
        (
            "(block-linear x codes scales (const f32 (list) (list 0)) 4 (list 1 2 3 4 5 6 7 8 9 8 7 6 5 4 3 2.5) false (list))",
            "block-matmul",
        ),
        (
            "(matmul x (onnx.DequantizeLinear q steps (:axis 0) (:block_size 32)))",
            "block-matmul",
        ),
    ];
    for (term, kernels) in cases {
        inputs.check(term, kernels);
    }
}

#[test]
fn rotations_agree_with_their_body() {
    let inputs = Inputs {
        variable: "(input x f32 B S 3 8) (input cos f32 S 4) (input sin f32 S 4) (input few f32 3 S)",
        constant: "",
        sizes: &[[2, 5], [1, 1], [0, 3]].map(|[b, s]| [("B", b), ("S", s)]),
    };
    let few = "(transpose few (list 1 0))";
    for angles in ["cos sin".to_owned(), format!("{few} {few}")] {
        for is_adjacent in [false, true] {
            let term =
                format!("(rotate-pairs (transpose x (list 0 2 1 3)) {angles} {is_adjacent})");
            inputs.check(&term, "rotate-pairs");
        }
    }
}

#[test]
fn each_row_of_a_cache_keeps_its_own_entries() {
    let inputs = Inputs {
        variable: "(input past f32 2 3 P 4) (input new f32 2 3 S 4)",
        constant: "",
        sizes: &[[3, 1], [3, 2], [5, 1]].map(|[p, s]| [("P", p), ("S", s)]),
    };
    for (before, length) in [("3 3", "(+ P S)"), ("0 2", "(+ P S)"), ("3 1", "P")] {
        let before = format!("(const i64 (list 2 1 1 1) (list {before}))");
        inputs.check(
            &format!("(extend-cache past new {before} {length})"),
            "extend-cache",
        );
    }
}

#[test]
fn a_cache_that_comes_back_grows_in_place() {
    let text = "(graph 1) (input past f32 2 3 P 16) (input new f32 2 3 S 16)
        (let present (concat (list past new) 2)) (let largest (reduce-max present (list 2))) (output present largest)";
    let graph = Graph::parse(text).unwrap();
    let plan = plan(&selected(&graph, &[]).0, 2);
    let mut random = Random::new(1);
    let mut states = vec![noise(&[2, 3, 50, 16], &mut random)];
    let mut expected = states.clone();
    // The last two go on from a state that has been extended before.
    for from in (0..40).chain([38, 41]) {
        let new = noise(&[2, 3, 1 + from % 2, 16], &mut random);
        let found = plan.run(&[states[from].clone(), new.clone()]).unwrap();
        let wanted = graph
            .evaluate([("past", expected[from].clone()), ("new", new)])
            .unwrap();
        assert_eq!(found[1], wanted[1]);
        states.push(found[0].clone());
        expected.push(wanted[0].clone());
    }
    assert_eq!(states, expected);

    let address = |state: &Tensor| Some(state.strided_bytes()?.0.as_ptr());
    let mut homes: Vec<_> = states[1..].iter().map(address).collect();
    homes.dedup();
    // An ordinary tensor, two allocations as it outgrows the first, and one for the fork.
    assert_eq!((homes.len(), homes[0]), (4, None));
}

#[test]
fn bf16_rounds_the_operands_of_large_products_and_convolutions() {
    let inputs = Inputs::<1> {
        variable: "(input x f32 B 20 5 6)",
        constant: "(input w f32 7 20 3 2) (input narrow f32 5 7) (input wide f32 7 40) (input bias f32 40)",
        sizes: &[],
    };
    let graph = inputs.graph(
        "(relu (add (matmul (matmul (conv x w (list 1 1) (list 0 0 0 0) (list 1 1) 1) narrow) wide) bias))",
    );
    let mut rules = crate::Rules::builtin();
    for name in ["weights", "linear-maps"] {
        rules = rules.skip(name).unwrap();
    }
    let (chosen, _) = crate::Optimizer::new()
        .rules(rules)
        .optimize(&graph)
        .unwrap();
    // In tests, a CPU that lacks the instruction emulates it.
    let settings = Settings {
        threads: 2,
        exact: false,
        bf16: true,
    };
    let plan = Plan::new(&chosen, settings, refuse()).unwrap();
    assert_eq!(
        kernel_names(&plan),
        ["bf16 conv", "matmul", "bf16 matmul+bias+relu"]
    );

    let x = noise(&[2, 20, 5, 6], &mut Random::new(1));
    let wanted = graph.evaluate([("x", x.clone())]).unwrap();
    let found = plan.run(&[x]).unwrap();
    assert!(found[0].difference(&wanted[0]).unwrap().is_some());
    let [found, wanted] = [found, wanted].map(|outputs| outputs[0].cast(DType::Bf16).unwrap());
    assert_eq!(found.difference(&wanted), Ok(None));
}
