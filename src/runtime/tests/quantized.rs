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
