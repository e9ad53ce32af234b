//! Fourier transforms, frames and complex numbers.

use super::cases::Inputs;

#[test]
fn transforms_agree_with_their_definition() {
    let sizes = [
        [2, 8, 6],
        [1, 1, 1],
        [0, 3, 2],
        [3, 0, 1],
        [2, 5, 0],
        [11, 7, 19],
    ];
    let inputs = Inputs {
        variable: "(input x f32 A B C) (input z c64 A B C) (input wide c128 A B C) (input pairs f32 A B 3)",
        constant: "(input window f32 4)",
        sizes: &sizes.map(|[a, b, c]| [("A", a), ("B", b), ("C", c)]),
    };
    let cases = [
        (r#"(fft-c2c z (list 1) "backward" true)"#, "fft-c2c"),
        (
            r#"(fft-c2c (transpose wide (list 2 0 1)) (list 2 0 1) "ortho" false)"#,
            "fft-c2c",
        ),
        (r#"(fft-r2c x (list 2 0) "forward" true)"#, "fft-r2c"),
        (
            r#"(as-real (fft-r2c x (list 1) "backward" false))"#,
            "fft-r2c",
        ),
        (r#"(fft-c2r z (list 2) "backward" false C)"#, "fft-c2r"),
        (
            r#"(fft-c2r wide (list 0 2 1) "ortho" true (- (* 2 B) 1))"#,
            "fft-c2r",
        ),
        (
            r#"(fft-r2c (mul (frames x 4 3) window) (list 3) "backward" true)"#,
            "mul fft-r2c",
        ),
        ("(as-complex (slice pairs 2 1 2 1))", "as-complex"),
        ("(as-real (transpose z (list 2 0 1)))", ""),
    ];
    cases
        .into_iter()
        .for_each(|(term, kernels)| inputs.check(term, kernels));
}
