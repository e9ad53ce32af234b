//! Integer kernels against plain loops, on every instruction set.

use super::*;
use crate::kernel::Activation;
use crate::kernel::testing::{activate, assert_close, bytes, cpus, noise};

fn plain_product(inputs: ByteMatrix, weights: ByteMatrix) -> Vec<i32> {
    let [rows, depth] = inputs.shape;
    let columns = weights.shape[1];
    let centred = |matrix: ByteMatrix, at: usize, line: usize| {
        let widen = |byte: u8| {
            if matrix.signed {
                i32::from(byte as i8)
            } else {
                i32::from(byte)
            }
        };
        widen(matrix.values[at]) - widen(matrix.zero_points[line % matrix.zero_points.len()])
    };
    let sum = |row: usize, column: usize| {
        (0..depth)
            .map(|step| {
                centred(inputs, row * depth + step, row)
                    * centred(weights, step * columns + column, column)
            })
            .sum()
    };
    (0..rows * columns)
        .map(|at| sum(at / columns, at % columns))
        .collect()
}

#[test]
fn products_are_exact() {
    let cpus = cpus();
    for [rows, depth, columns] in [
        [1, 1, 1],
        [0, 3, 2],
        [3, 0, 5],
        [2, 3, 0],
        [5, 7, 17],
        [13, 66, 33],
        [75, 129, 270],
    ] {
        for (signed_inputs, signed_weights, per_line) in [
            (false, true, false),
            (false, false, true),
            (true, true, true),
            (true, false, false),
        ] {
            let case = (rows, depth, columns, signed_inputs, signed_weights);
            let points = |lines, seed| bytes(if per_line { lines } else { 1 }, seed);
            let inputs = ByteMatrix {
                values: &bytes(rows * depth, 1),
                shape: [rows, depth],
                signed: signed_inputs,
                zero_points: &points(rows, 2),
            };
            let weights = ByteMatrix {
                values: &bytes(depth * columns, 3),
                shape: [depth, columns],
                signed: signed_weights,
                zero_points: &points(columns, 4),
            };
            let expected = plain_product(inputs, weights);
            let scales = noise(columns, 5);
            let bias = noise(columns, 6);
            let epilogue = Epilogue {
                bias: Some(&bias),
                residual: None,
                activation: Activation::Relu,
                ..Epilogue::default()
            };
            let finish = |(at, &sum): (usize, &i32)| {
                activate(
                    Activation::Relu,
                    sum as f32 * scales[at % columns] + bias[at % columns],
                )
            };
            let expected_floats: Vec<_> = expected.iter().enumerate().map(finish).collect();
            for cpu in &cpus {
                let packed = ByteWeights::pack(cpu, weights);
                let mut sums = vec![-1; expected.len()];
                multiply(cpu, inputs, &packed, &mut sums);
                assert_eq!(sums, expected, "{case:?} on {}", cpu.level().name());
                let mut floats = vec![f32::NAN; expected.len()];
                multiply_scaled(cpu, inputs, &packed, (&scales, epilogue), &mut floats, None);
                assert_close(cpu, &floats, &expected_floats, 0.0, case);
            }
        }
    }
}

#[test]
fn quantization_spans_the_values_and_zero() {
    let cases: [(&[f32], f32, u8, &[u8]); 6] = [
        (&[], 1.0, 0, &[]),
        (&[0.0, -0.0], 1.0, 0, &[0, 0]),
        (&[255.0, 0.5, 1.5, 2.5], 1.0, 0, &[255, 0, 2, 2]),
        (&[-510.0, -2.0], 2.0, 255, &[0, 254]),
        (&[-1.0, 254.0, 0.5, 1.5], 1.0, 1, &[0, 255, 1, 3]),
        (&[f32::NAN, -55.0, 200.0], 1.0, 55, &[0, 0, 255]),
    ];
    for cpu in cpus() {
        for (values, scale, zero_point, expected) in cases {
            for copies in [1, 9001] {
                let repeated = values.repeat(copies);
                let quantization = Quantization::spanning(&cpu, &repeated);
                assert_eq!(
                    quantization,
                    Quantization {
                        scale,
                        zero_point,
                        signed: false
                    },
                    "{values:?}"
                );
                let mut actual = vec![9; repeated.len()];
                quantize(&cpu, &repeated, quantization, &mut actual);
                assert!(actual == expected.repeat(copies), "{values:?}");
            }
        }
    }
}
