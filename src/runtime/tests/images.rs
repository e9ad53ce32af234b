//! Convolutions and pools.

use super::cases::Inputs;

#[test]
fn convolutions_and_pools_agree_with_their_plain_loops() {
    // The first sizes are large enough for Winograd's algorithm.
    let sizes = [
        [2, 17, 16],
        [1, 1, 1],
        [0, 3, 3],
        [1, 0, 4],
        [2, 5, 0],
        [3, 2, 7],
    ];
    let inputs = Inputs {
        variable: "(input x f32 N 8 H W) (input row f32 N 8 W) (input last f32 N H W 8) (input free f32 8 8 3 3)",
        constant: "(input w f32 8 8 3 3) (input b f32 8 1 1) (input depthwise f32 8 1 3 2)
                   (input grouped f32 6 4 2 2) (input taps f32 5 8 3)",
        sizes: &sizes.map(|[n, h, w]| [("N", n), ("H", h), ("W", w)]),
    };
    let cases = [
        ("(conv x w SAME 1)", "conv"),
        ("(add (conv x free SAME 1) x)", "conv+residual"),
        (
            "(relu (add (add (conv x w SAME 1) b) x))",
            "conv+bias+residual+relu",
        ),
        (
            "(clip (conv (conv x w SAME 1) w SAME 1) 0 0.25)",
            "conv conv+clip",
        ),
        ("(conv (transpose last (list 0 3 1 2)) w SAME 1)", "conv"),
        (
            "(conv (slice x 3 0 (// W 2) 2) w (list 2 1) (list 2 3 1 0) (list 1 1) 1)",
            "conv",
        ),
        (
            "(minimum (relu (conv x depthwise (list 1 1) (list 1 1 1 1) (list 1 1) 8)) 0.25)",
            "conv+clip",
        ),
        (
            "(silu (conv x depthwise (list 1 2) (list 4 1 1 1) (list 2 1) 8))",
            "conv+silu",
        ),
        (
            "(conv x grouped (list 2 2) (list 2 (+ 2 (% W 2)) 0 1) (list 1 2) 2)",
            "conv",
        ),
        (
            "(gelu (conv row taps (list 2) (list 2 1) (list 1) 1))",
            "conv+gelu",
        ),
        (
            "(max-pool x (list 3 2) (list 2 2) (list 2 1 1 1) (list 1 1))",
            "max-pool",
        ),
        (
            "(sum-pool row (list 2) (list 1) (list 3 0) (list 2))",
            "sum-pool",
        ),
        (
            "(blend x (const i64 (list 2 2) (list 7 0 -2 3)) (const f32 (list 2 2) (list 1 2 3 4)) 1)",
            "blend",
        ),
        (
            "(blend last (const i64 (list 1 3) (list 7 0 1)) (const f32 (list 1 3) (list 1 2 3)) 3)",
            "blend",
        ),
        ("(cast (sum (cast x f64) (list 1 3)) f32)", "cast sum cast"),
    ];
    for (term, kernels) in cases {
        inputs.check(
            &term.replace("SAME", "(list 1 1) (list 1 1 1 1) (list 1 1)"),
            kernels,
        );
    }
}
