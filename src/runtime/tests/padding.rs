//! Padded tokens are skipped where no output depends on them, and only there.

use super::*;
use crate::runtime::padding::zero_padded_outputs;

/// Right padding, left padding, holes, a sequence that is wholly masked, and one with no padding.
const MASKS: [[u8; 6]; 5] = [
    [1, 1, 1, 0, 0, 0],
    [0, 0, 0, 0, 1, 1],
    [0, 1, 0, 1, 1, 0],
    [0, 0, 0, 0, 0, 0],
    [1, 1, 1, 1, 1, 1],
];

/// An encoder layer whose last tensor is `h`, with `y` as the output.
fn encoder(y: &str) -> Graph {
    let heads = |weights| {
        format!("(transpose (reshape (matmul x {weights}) (list B S 2 4)) (list 0 2 1 3))")
    };
    let (q, k, v) = (heads("wq"), heads("wk"), heads("wv"));
    let text = format!(
        "(graph 1) (input x f32 B S 8) (input keep bool B S) (input gain f32 8)
         (input wq f32 8 8) (input wk f32 8 8) (input wv f32 8 8) (input wo f32 8 8)
         (let gate (reshape (cast keep f32) (list B S 1)))
         (let mask (reshape (where keep (const f32 (list) (list 0)) -3e38) (list B 1 1 S)))
         (let mixed (transpose (attention {q} {k} {v} mask 0.5 false) (list 0 2 1 3)))
         (let normal (layer-norm (add x (matmul (reshape mixed (list B S 8)) wo)) gain gain 1e-5))
         (let h (gelu (matmul normal wq)))
         (let y {y}) (output y)"
    );
    selected(&Graph::parse(&text).unwrap(), &[]).0
}

fn inputs(graph: &Graph) -> Vec<Tensor> {
    let sampled = graph.sample_inputs(&[("B", 5), ("S", 6)], 3).unwrap();
    let mut inputs: Vec<Tensor> = sampled.into_iter().map(|(_, tensor)| tensor).collect();
    inputs[1] = Tensor::from_bytes(DType::Bool, &[5, 6], MASKS.concat()).unwrap();
    inputs
}

fn skipping_products(plan: &Plan) -> usize {
    let names = kernel_names(plan);
    names.iter().filter(|name| name.starts_with("live")).count()
}

#[test]
fn only_products_whose_padded_rows_are_never_read_skip_them() {
    // Keys and values always can; the queries and the two later products only if the output allows.
    for (y, skipping) in [
        ("(slice h 1 0 1 1)", 5),
        ("(slice h 1 (- S 1) 1 1)", 5),
        ("(sum (mul h gate) (list 1))", 5),
        ("(sum (mul h (sub 1 gate)) (list 1))", 5),
        ("(slice h 2 0 1 1)", 2),
        ("h", 2),
        ("(sum h (list 1))", 2),
        ("(slice (softmax h 1) 1 0 1 1)", 2),
        ("(sum (mul (log (abs h)) gate) (list 1))", 2),
        ("(concat (list (slice h 1 0 1 1) (matmul x wk)) 1)", 4),
    ] {
        let graph = encoder(y);
        for threads in [1, 2] {
            let plan = plan(&graph, threads);
            assert_eq!(skipping_products(&plan), skipping, "{y}");
            check(&graph, &plan, &inputs(&graph), y);
        }
    }
}

#[test]
fn an_exact_plan_skips_nothing() {
    let settings = Settings {
        threads: 1,
        exact: true,
        bf16: false,
    };
    let plan = Plan::new(&encoder("(slice h 1 0 1 1)"), settings, refuse()).unwrap();
    assert_eq!(skipping_products(&plan), 0);
}

#[test]
fn ignored_padding_is_zeros_and_is_not_computed() {
    let graph = zero_padded_outputs(encoder("h")).unwrap();
    let plan = plan(&graph, 1);
    assert_eq!(skipping_products(&plan), 5);
    let inputs = inputs(&graph);
    let expected = encoder("(mul h gate)").evaluate_plainly(&inputs, &*refuse());
    assert_agree(&plan.run(&inputs).unwrap(), &expected.unwrap(), "padding");
}
