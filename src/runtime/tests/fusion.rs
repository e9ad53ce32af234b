//! Fusions and layouts are found by rules, and priced as the plan runs them.

use super::cases::Inputs;
use super::*;

const LAYERS: Inputs<2> = Inputs {
    variable: "(input x f32 B S 24) (input skip f32 B S 40) (input row f32 40) (input half f16 B S 24)
               (input q u8 B S 24) (input image f32 B 8 S S) (input gate f32 B 8 1 1)",
    constant: "(input w f32 24 40) (input v f32 24 16) (input b f32 40) (input bytes i8 24 40)
               (input narrow f16 24 8) (input k f32 8 8 3 3) (input c f32 8 1 1) (input up f32 8 4 2 2)
               (input mix f32 8 8 1 1)",
    sizes: &[
        [("B", 2), ("S", 5)],
        [("B", 1), ("S", 1)],
        [("B", 0), ("S", 3)],
        [("B", 3), ("S", 19)],
    ],
};

const CONV: &str = "(conv image k (list 1 1) (list 1 1 1 1) (list 1 1) 1)";

/// A rule, a term that it fuses, and the kernels of that term with the rule and without it.
const FUSIONS: &[(&str, &str, &str, &str)] = &[
    (
        "select-linear",
        "(relu (matmul x w))",
        "matmul+relu",
        "matmul relu",
    ),
    (
        "fuse-bias",
        "(add (matmul x w) b)",
        "matmul+bias",
        "matmul add",
    ),
    (
        "fuse-bias",
        "(add (matmul x w) row)",
        "matmul+bias",
        "matmul add",
    ),
    (
        "fuse-bias",
        "(add (tanh (matmul x w)) 2)",
        "matmul+tanh+bias",
        "matmul+tanh add",
    ),
    (
        "fuse-residual",
        "(add skip (add (matmul x w) b))",
        "matmul+bias+residual",
        "matmul+bias add",
    ),
    (
        "fuse-residual",
        "(add (reshape (matmul x w) (list B (* S 40))) (reshape skip (list B (* S 40))))",
        "matmul+residual",
        "matmul add",
    ),
    (
        "fuse-scale",
        "(add (mul (silu (matmul x w)) skip) skip)",
        "matmul+silu+scale+residual",
        "matmul+silu mul+add",
    ),
    (
        "fuse-activation",
        "(gelu (matmul x w))",
        "matmul+gelu",
        "matmul gelu",
    ),
    (
        "fuse-bound",
        "(clip (matmul x w) -0.25 0.5)",
        "matmul+clip",
        "matmul maximum+minimum",
    ),
    (
        "merge-products",
        "(concat (list (add (matmul x w) b) (matmul x v)) 2)",
        "matmul+bias concat",
        "matmul+bias matmul concat",
    ),
    (
        "fuse-integer-scales",
        "(mul (cast (integer-matmul q bytes 3 (const i8 (list) (list 0))) f32) b)",
        "integer-matmul+scale",
        "integer-matmul cast mul",
    ),
    (
        "pointwise-conv-as-product",
        "(relu (add (conv image mix (list 1 1) (list 0 0 0 0) (list 1 1) 1) c))",
        "matmul+bias+relu",
        "conv+bias+relu",
    ),
    (
        "conv-channels-last",
        "(add (mul (hard-swish (add CONV c)) c) 0.5)",
        "conv+bias+hard-swish+scale+bias",
        "conv add+hard-swish+mul+add",
    ),
    (
        "conv-channels-last",
        "(mul (sigmoid CONV) image)",
        "conv+sigmoid+scale",
        "conv sigmoid+mul",
    ),
];

#[test]
fn each_fusion_is_right_and_goes_when_its_rule_is_skipped() {
    for &(rule, term, with, without) in FUSIONS {
        let term = term.replace("CONV", CONV);
        LAYERS.check(&term, with);
        let (unfused, report) = selected(&LAYERS.graph(&term), &[rule]);
        assert_eq!(
            kernel_names(&plan(&unfused, 1)).join(" "),
            without,
            "{term}"
        );
        assert!(report.rules.iter().all(|(used, _)| used != rule));
    }
}

#[test]
fn a_product_with_two_users_is_not_computed_twice() {
    LAYERS.check(
        "(concat (list (relu (matmul x w)) (gelu (matmul x w))) 0)",
        "matmul relu gelu concat",
    );
}

#[test]
fn changes_of_layout_are_left_only_at_the_ends() {
    let conv = |x: &str| CONV.replace("image", x);
    let doubled = "(const i64 (list 2) (list 0 0))";
    let upsampled = format!("(conv-transpose {CONV} up (list 2 2) 1)");
    for between in [
        format!("(sub (mul {CONV} gate) {CONV})"),
        format!("(slice (concat (list {CONV} (exp {CONV})) 1) 1 3 8 1)"),
        format!("(gather (pad {CONV} 0 (list 0 0 1 0) (list 0 0 0 1)) {doubled} 2)"),
        format!("(max-pool {CONV} (list 2 2) (list 1 1) (list 1 1 0 0) (list 1 1))"),
        format!(
            "(reshape (expand (reshape {CONV} (list B 8 S 1 S)) (list B 8 S 2 S)) (list B 8 (* 2 S) S))"
        ),
        format!("(sum {CONV} (list 2 3))"),
        format!("(concat (list {upsampled} {upsampled}) 1)"),
    ] {
        let graph = LAYERS.graph(&conv(&between));
        let (chosen, _) = selected(&graph, &[]);
        let is_relayout = |&id: &crate::NodeId| {
            let node = chosen.node(id);
            let is_large = |ty: &crate::Type| ty.rank() == 4 && !ty.shape[2].is(1);
            node.op.is("transpose")
                && !node.info.foldable
                && chosen.ty(node.args().tensor(0)).is_some_and(is_large)
        };
        let relayouts = chosen.live(&|_| true).into_iter().filter(is_relayout);
        assert!(relayouts.count() <= 2, "{chosen}");
        assert_eq!(graph.compare(&chosen).unwrap().difference, None);
    }
}

#[test]
fn the_price_that_extraction_paid_is_that_of_the_plan() {
    let plain = ["(matmul half narrow)", "(top-indices (sin x) 2 3 true)"];
    let terms = FUSIONS
        .iter()
        .map(|(_, term, ..)| term.replace("CONV", CONV));
    let terms = terms.chain(plain.map(String::from));
    let graphs = terms.map(|term| LAYERS.graph(&term));
    for graph in graphs.chain([transformer().unwrap()]) {
        let (chosen, report) = Optimizer::new().optimize(&graph).unwrap();
        // The sizes that the target takes as typical.
        let inputs = graph.sample_inputs(&[("B", 2), ("S", 96)], 0).unwrap();
        let inputs: Vec<_> = inputs.into_iter().map(|(_, tensor)| tensor).collect();
        let mut rows = Vec::new();
        plan(&chosen, 1)
            .run_observed(&inputs, Some(&mut rows))
            .unwrap();
        let planned = 1e9 * rows.iter().map(|row| row.predicted).sum::<f64>();
        // Extraction also pays a trifle for what is computed once, at load.
        let trifle = report.cost_after - planned;
        assert!(
            (0.0..1.0).contains(&trifle),
            "{planned}: {report:?}\n{chosen}"
        );
    }
}

#[test]
fn a_weight_that_many_products_read_is_packed_once() {
    let graph = LAYERS.graph("(add (matmul x w) (matmul (exp x) w))");
    let machine = Machine {
        bf16: false,
        cpu: Cpu::new(Level::best(), 1),
        resolver: refuse(),
        kernels: None,
        weights: Default::default(),
    };
    let signature = graph.signature();
    let weights = graph.names["w"];
    let mut packs = 0;
    for _ in 0..2 {
        let mut planner = Planner::new(&graph, &machine, &signature, false);
        let count = |_: &mut Planner| {
            packs += 1;
            Ok(packs)
        };
        assert_eq!(*planner.packed(weights, count).unwrap(), 1);
    }
}
