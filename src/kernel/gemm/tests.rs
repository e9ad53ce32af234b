//! Products against the plain loop, on every instruction set and in every format.

use super::*;
use crate::kernel::testing::{activate, assert_close, cpus, noise};

fn plain(a: Matrix, b: Matrix, epilogue: &Epilogue) -> Vec<f32> {
    let element = |index: usize| {
        let row = index / b.columns();
        let column = index % b.columns();
        let products = (0..a.columns()).map(|k| f64::from(a.at(row, k) * b.at(k, column)));
        let bias = epilogue.bias.map_or(0.0, |bias| bias[column]);
        let residual = epilogue
            .residual
            .map_or(0.0, |residual| residual.at(row, column));
        activate(
            epilogue.activation,
            products.sum::<f64>() as f32 + bias + residual,
        )
    };
    (0..a.rows() * b.columns()).map(element).collect()
}

#[test]
fn products_match_the_plain_loop() {
    let mut sizes = vec![
        (0, 3, 4),
        (3, 0, 4),
        (3, 4, 0),
        (1, 1, 1),
        (1, 900, 200),
        (7, 1601, 65),
        (400, 390, 17),
        (97, 1, 3),
        (100, 23, 44),
        (96, 8, 57),
        (98, 250, 600),
    ];
    for rows in [1, 2, 3, 4, 5, 6, 7, 13] {
        sizes.extend([7, 8, 15, 16, 17, 63, 64, 65].map(|columns| (rows, rows + 2, columns)));
    }
    for (rows, depth, columns) in sizes {
        let a = noise(rows * depth, 1);
        let b = noise(depth * columns, 2);
        let bias = noise(columns, 3);
        let residual = noise(rows * columns, 4);
        let fused = Epilogue {
            bias: Some(&bias),
            residual: Some(Matrix::new(&residual, rows, columns)),
            activation: Activation::Relu,
            ..Epilogue::default()
        };
        let layouts = [
            (
                Matrix::new(&a, rows, depth),
                Matrix::new(&b, depth, columns),
                fused,
            ),
            (
                Matrix::new(&a, depth, rows).transposed(),
                Matrix::new(&b, columns, depth).transposed(),
                Epilogue::default(),
            ),
        ];
        for (a, b, epilogue) in layouts {
            let expected = plain(a, b, &epilogue);
            for cpu in cpus() {
                let mut out = vec![f32::NAN; rows * columns];
                matmul(
                    &cpu,
                    a,
                    b,
                    MatrixMut::new(&mut out, rows, columns),
                    &epilogue,
                );
                // Up to 1,601 roundings of sums near 10.
                assert_close(&cpu, &out, &expected, 1e-4, (rows, depth, columns));
            }
        }
    }
}

#[test]
fn parts_packed_side_by_side_multiply_as_one_matrix() {
    let a = noise(5 * 40, 1);
    let b = noise(40 * 100, 2);
    let a = Matrix::new(&a, 5, 40);
    let b = Matrix::new(&b, 40, 100);
    for cpu in cpus() {
        let mut packed = Packed::zeroed(cpu.level(), 40, 100);
        for columns in [70..100, 0..3, 3..70] {
            for rows in [33..40, 0..33] {
                packed.fill(
                    &cpu,
                    (rows.start, columns.start),
                    b.part(rows, columns.clone()),
                );
            }
        }
        let mut out = vec![0.0; 500];
        gemm(
            &cpu,
            a,
            &packed,
            MatrixMut::new(&mut out, 5, 100),
            &Epilogue::default(),
        );
        assert_close(
            &cpu,
            &out,
            &plain(a, b, &Epilogue::default()),
            1e-5,
            "parts",
        );
    }
}

/// The product of `a` by `multiply`, with a bias and a ReLU.
fn finished(a: Matrix, columns: usize, multiply: impl Fn(MatrixMut, &Epilogue)) -> Vec<f32> {
    let bias = noise(columns, 3);
    let epilogue = Epilogue {
        bias: Some(&bias),
        activation: Activation::Relu,
        ..Epilogue::default()
    };
    let mut out = vec![f32::NAN; a.rows() * columns];
    multiply(MatrixMut::new(&mut out, a.rows(), columns), &epilogue);
    out
}

#[test]
fn halves_give_the_bits_of_floats() {
    let depth = 70;
    let columns = 600;
    for format in [StoredAs::F16, StoredAs::Bf16] {
        let round = |x: f32| match format {
            StoredAs::F16 => (
                half::f16::from_f32(x).to_bits(),
                half::f16::from_f32(x).to_f32(),
            ),
            // Too small for `f16`.
            _ => (
                half::bf16::from_f32(x * 1e-9).to_bits(),
                half::bf16::from_f32(x * 1e-9).to_f32(),
            ),
        };
        let (halves, mut floats): (Vec<_>, Vec<_>) =
            noise(depth * columns, 2).into_iter().map(round).unzip();
        for (strides, cpu) in [[columns, 1], [1, depth]]
            .into_iter()
            .flat_map(|strides| cpus().into_iter().map(move |cpu| (strides, cpu)))
        {
            // The first part is stored as halves, and the second as floats.
            let parts = |floats: &[f32]| {
                let first = Stored {
                    bytes: bytemuck::cast_slice(&halves),
                    format,
                    shape: [depth, 21],
                    strides,
                };
                let second = Stored {
                    bytes: bytemuck::cast_slice(&floats[21 * strides[1]..]),
                    format: StoredAs::F32,
                    shape: [depth, columns - 21],
                    strides,
                };
                Weights::halves(&cpu, &[first, second])
            };
            let weights = parts(&floats).unwrap();
            assert_eq!(matches!(weights, Weights::F16(_)), format == StoredAs::F16);
            let b = Matrix::strided(&floats, depth, columns, strides[0], strides[1]);
            for rows in [1, 7, 100] {
                let a = noise(rows * depth, 1);
                let a = Matrix::new(&a, rows, depth);
                let found = finished(a, columns, |out, epilogue| {
                    weights.multiply(&cpu, a, out, epilogue)
                });
                let expected = finished(a, columns, |out, epilogue| {
                    matmul(&cpu, a, b, out, epilogue)
                });
                assert_close(&cpu, &found, &expected, 0.0, (format, strides, rows));
            }
            let at = depth * columns / 2 + 100;
            let exact = std::mem::replace(&mut floats[at], 0.1);
            assert!(parts(&floats).is_none(), "one inexact weight was lost");
            floats[at] = exact;
        }
    }
}

#[test]
fn blocks_multiply_as_the_floats_that_they_stand_for() {
    let table: [f32; 16] = noise(16, 9).try_into().unwrap();
    // depth, columns, block, bits, codes in a byte, signed, zero points that differ, levels
    let cases = [
        (64, 150, 32, 4, 2, false, false, false),
        (100, 17, 64, 4, 2, false, true, false),
        (1100, 5, 128, 4, 2, false, true, false),
        (40, 70, 16, 2, 4, false, true, false),
        (48, 33, 16, 8, 1, false, false, false),
        (48, 33, 48, 8, 1, true, true, false),
        (64, 9, 32, 4, 1, true, false, false),
        (96, 20, 32, 4, 2, false, false, true),
    ];
    for case @ (depth, columns, block, bits, per_byte, signed, has_zeros, has_levels) in cases {
        let blocks = usize::div_ceil(depth, block);
        let mask = (1 << bits) - 1;
        let least = if signed { -(1 << (bits - 1)) } else { 0 };
        let code = |x: f32| least + ((x.abs() * 400.0) as i32).min(255) % (mask + 1);
        let codes: Vec<i32> = noise(columns * blocks * block, 2)
            .into_iter()
            .map(code)
            .collect();
        let byte = |codes: &[i32]| match codes {
            [only] => *only as u8,
            [high, low] if has_levels => (high << 4 | low) as u8,
            _ => codes.iter().rev().fold(0, |byte, code| byte << bits | code) as u8,
        };
        let bytes: Vec<u8> = codes.chunks(per_byte).map(byte).collect();
        let scales: Vec<f32> = noise(columns * blocks, 4)
            .iter()
            .map(|x| x / mask as f32)
            .collect();
        let zero = |x: f32| if has_zeros { code(x) as f32 } else { 3.0 };
        let zeros: Vec<f32> = noise(columns * blocks, 5).into_iter().map(zero).collect();
        let weight = |(at, &code): (usize, &i32)| {
            let level = if has_levels {
                table[code as usize]
            } else {
                code as f32 - zeros[at / block]
            };
            level * scales[at / block]
        };
        let floats: Vec<f32> = codes.iter().enumerate().map(weight).collect();
        let b = Matrix::strided(&floats, depth, columns, 1, blocks * block);
        let matrix = BlockMatrix {
            shape: [depth, columns],
            block,
            codes: &bytes,
            bits,
            per_byte,
            signed,
            scales: &scales,
            zeros: if has_zeros {
                Zeros::Each(&zeros)
            } else {
                Zeros::Same(3.0)
            },
            levels: has_levels.then_some(table),
        };
        for rows in [1, 2, 9] {
            // Every group spans 127 steps of a size, so rounding to 8 bits loses nothing.
            let step = |(at, x): (usize, f32)| {
                let steps = if at % depth % 32 == 1 {
                    -127.0
                } else {
                    (x * 200.0).round().clamp(-127.0, 127.0)
                };
                steps / (64 << (at % depth / 32 % 3)) as f32
            };
            let a: Vec<f32> = noise(rows * depth, 1)
                .into_iter()
                .enumerate()
                .map(step)
                .collect();
            let a = Matrix::new(&a, rows, depth);
            let expected = finished(a, columns, |mut out, epilogue| {
                for (row, values) in plain(a, b, epilogue).chunks(columns).enumerate() {
                    out.row(row).copy_from_slice(values);
                }
            });
            for cpu in cpus() {
                let packed = Blocks::pack(&cpu, matrix);
                for multiply in [gemm_blocks, gemm_coarsely] {
                    let found = finished(a, columns, |out, epilogue| {
                        multiply(&cpu, a, &packed, out, epilogue)
                    });
                    // Up to 1,100 roundings of sums near 10.
                    assert_close(&cpu, &found, &expected, 1e-4, (case, rows));
                }
            }
        }
    }
}
