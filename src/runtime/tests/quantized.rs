//! Quantization, and products of bytes.

use super::cases::Inputs;

#[test]
fn quantized_layers_agree_with_their_bodies() {
    let inputs = Inputs {
        variable: "(input x f32 B S 21) (input q u8 B S 21) (input signed i8 B S 21) (input skip f32 B S 19)
                   (input free u8 21 19) (input left u8 B S) (input right i8 S 3)",
        constant: "(input w i8 21 19) (input zeros i8 19) (input scales f32 19) (input bias f32 19)",
        sizes: &[[2, 5], [1, 1], [0, 3], [2, 0], [3, 70]].map(|[b, s]| [("B", b), ("S", s)]),
    };
    let cases = [
        ("(dynamic-scale x)", "dynamic-scale"),
        ("(dynamic-zero (transpose x (list 1 0 2)))", "dynamic-zero"),
        (
            "(quantize x (dynamic-scale x) (dynamic-zero x))",
            "dynamic-scale dynamic-zero quantize",
        ),
        (
            "(quantize (transpose x (list 2 0 1)) 0.005 (const i8 (list) (list -7)))",
            "quantize",
        ),
        ("(integer-matmul q w 131 zeros)", "integer-matmul"),
        (
            "(integer-matmul signed free -3 (const u8 (list) (list 200)))",
            "integer-matmul",
        ),
        (
            "(integer-matmul left right 9 (const i8 (list 1) (list 2)))",
            "integer-matmul",
        ),
        (
            "(mul 0.5 (cast (integer-matmul q w 131 zeros) f32))",
            "integer-matmul+scale",
        ),
        (
            "(relu (add (add (mul (cast (integer-matmul q w 131 zeros) f32) scales) bias) skip))",
            "integer-matmul+scale+bias+residual+relu",
        ),
    ];
    cases
        .into_iter()
        .for_each(|(term, kernels)| inputs.check(term, kernels));
}

#[test]
fn statically_quantized_layers_run_on_bytes() {
    let inputs = Inputs {
        variable: "(input x u8 B 17 H 6) (input other u8 B 17 H 6) (input signal i8 B 17 H) (input rows u8 B H 17)
                   (input free u8 5 17 2) (input each i8 17 1 3 3) (input zero u8)",
        constant: "(input w i8 17 17 3 3) (input matrix i8 19 17) (input zeros i8 17 1 1 1)
                   (input scales f32 17 1 1 1) (input bias f32 17 1 1) (input whole i8 17 1 1) (input row f32 19)",
        sizes: &[[2, 5], [1, 3], [0, 3]].map(|[b, h]| [("B", b), ("H", h)]),
    };
    // Scales that are powers of two keep the floats exact, so that no tie goes the other way.
    let x = "(dequantize x (const f32 (list) (list 0.0625)) zero)";
    let other = "(dequantize other (const f32 (list) (list 0.125)) zero)";
    let weights = |w: &str| {
        format!("(dequantize {w} (const f32 (list) (list 0.001953125)) (const i8 (list) (list 0)))")
    };
    let conv = |x: &str, w: &str, groups: usize| {
        format!("(conv {x} {w} (list 1 1) (list 1 1 1 1) (list 1 1) {groups})")
    };
    let bytes = |y: &str| format!("(quantize {y} (const f32 (list) (list 0.125)) zero)");
    let pair = |y: &str| {
        format!(
            "(dequantize {} (const f32 (list) (list 0.125)) zero)",
            bytes(y)
        )
    };
    let dense = conv(x, &weights("w"), 1);
    let cases = [
        (conv(x, "(dequantize w scales zeros)", 1), "integer-conv+scale"),
        (
            bytes(&conv(&pair(&format!("(relu (add {dense} bias))")), &weights("each"), 17)),
            "integer-conv+scale+bias+relu+quantize integer-conv+scale+quantize",
        ),
        (
            bytes(&format!("(relu (add {} {other}))", pair(&dense))),
            "integer-conv+scale+quantize quantized-add",
        ),
        (
            bytes(&format!("(max-pool {x} (list 3 2) (list 2 1) (list 1 0 1 1) (list 1 1))")),
            "max-pool requantize",
        ),
        (bytes(&format!("(concat (list {x} {other}) 1)")), "requantize concat"),
        (
            bytes(&format!("(add (matmul (dequantize rows (const f32 (list) (list 0.0625)) zero) (transpose {} (list 1 0))) row)", weights("matrix"))),
            "integer-matmul+scale+bias+quantize",
        ),
        ("(integer-conv signal free -3 zero (list 2) (list 1 0) (list 1) 1)".into(), "integer-conv"),
        (
            "(mul 0.5 (cast (add (integer-conv x each zero zeros (list 2 2) (list 1 1 1 1) (list 1 1) 17) (cast whole i32)) f32))".into(),
            "integer-conv+scale",
        ),
        ("(max-pool signal (list 2) (list 1) (list 1 1) (list 2))".into(), "max-pool"),
    ];
    for (term, kernels) in cases {
        inputs.check(&term, kernels);
    }
}
