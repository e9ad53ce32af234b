//! Narrow convolutions against the plain loop, on every instruction set and in every arithmetic.

use super::*;
use crate::kernel::integer::{ByteMatrix, Quantization};
use crate::kernel::testing::{activate, assert_close, bytes, cpus, noise};
use crate::kernel::{Activation, Matrix};

#[derive(Clone, Copy, Debug)]
struct Case {
    /// Batch, height, width and channels.
    input: [usize; 4],
    window: Window,
    /// On each side.
    pads: [usize; 2],
}

fn cases() -> Vec<Case> {
    // input, outputs, taps, groups, strides, dilations, pads
    let rows = [
        ([1, 1, 1, 1], 2, [1, 1], 1, [1, 1], [1, 1], [0, 0]),
        ([2, 9, 15, 7], 35, [1, 1], 1, [1, 1], [1, 1], [0, 0]),
        ([1, 5, 6, 9], 4, [1, 1], 1, [2, 2], [1, 1], [1, 0]),
        ([2, 11, 9, 3], 17, [7, 5], 1, [2, 2], [1, 1], [3, 2]),
        ([1, 1, 300, 5], 3, [1, 3], 1, [1, 1], [1, 4], [0, 9]),
        ([1, 6, 5, 6], 4, [2, 3], 2, [1, 2], [2, 1], [1, 1]),
        ([1, 4, 0, 3], 2, [1, 2], 1, [1, 1], [1, 1], [0, 1]),
        // Winograd's.
        ([2, 7, 7, 19], 18, [3, 3], 1, [1, 1], [1, 1], [1, 1]),
        ([1, 5, 127, 16], 2, [3, 3], 1, [1, 1], [1, 1], [0, 2]),
        // Depthwise.
        ([2, 23, 21, 19], 19, [3, 3], 19, [1, 1], [1, 1], [1, 1]),
        ([1, 8, 9, 40], 40, [3, 3], 40, [2, 2], [1, 1], [1, 1]),
        ([1, 6, 13, 33], 33, [5, 5], 33, [1, 2], [1, 1], [2, 2]),
        ([1, 2, 470, 2], 2, [1, 9], 2, [1, 3], [1, 1], [0, 6]),
        ([1, 4, 3, 5], 5, [3, 1], 5, [1, 4], [2, 1], [1, 0]),
        ([1, 7, 30, 3], 3, [2, 5], 3, [1, 4], [2, 3], [0, 2]),
        ([1, 3, 17, 2], 2, [1, 4], 2, [1, 3], [1, 2], [0, 0]),
    ];
    let case = |(input, outputs, [rows, columns], groups, strides, dilations, pads): (
        [usize; 4],
        _,
        [usize; 2],
        _,
        _,
        _,
        _,
    )| Case {
        input,
        window: Window {
            shape: [outputs, input[3] / groups, rows, columns],
            groups,
            strides,
            dilations,
        },
        pads,
    };
    rows.map(case).into()
}

impl Case {
    fn slides(&self) -> [Slide; 2] {
        [0, 1].map(|axis| {
            let taps = self.window.taps()[axis];
            let stride = self.window.strides[axis];
            let dilation = self.window.dilations[axis];
            let padded = self.input[axis + 1] + 2 * self.pads[axis];
            Slide {
                taps,
                stride,
                dilation,
                before: self.pads[axis],
                outputs: (padded - (taps - 1) * dilation - 1) / stride + 1,
            }
        })
    }

    /// The strides of the input, with its channels last or first.
    fn strides(&self, is_last: bool) -> [usize; 4] {
        let [_, height, width, channels] = self.input;
        let image = height * width * channels;
        if is_last {
            [image, width * channels, channels, 1]
        } else {
            [image, width, 1, height * width]
        }
    }

    /// The sums, from functions of an input's place and of a weight's.
    fn plain(
        &self,
        strides: [usize; 4],
        input: impl Fn(usize) -> f64,
        weight: impl Fn(usize) -> f64,
    ) -> Vec<f64> {
        let [down, across] = self.slides();
        let [outputs, inputs, rows, columns] = self.window.shape;
        let depth = inputs * rows * columns;
        let sum = |at: usize| {
            let channel = at % outputs;
            let pixel = at / outputs;
            let mut sum = 0.0;
            for tap in 0..depth {
                let y = pixel / across.outputs % down.outputs * down.stride
                    + tap / columns % rows * down.dilation;
                let x = pixel % across.outputs * across.stride + tap % columns * across.dilation;
                let place = [
                    pixel / across.outputs / down.outputs,
                    y.wrapping_sub(down.before),
                    x.wrapping_sub(across.before),
                    channel / (outputs / self.window.groups) * inputs + tap / columns / rows,
                ];
                if place[1] < self.input[1] && place[2] < self.input[2] {
                    let from = (0..4).map(|axis| place[axis] * strides[axis]).sum();
                    sum += input(from) * weight(channel * depth + tap);
                }
            }
            sum
        };
        (0..self.input[0] * down.outputs * across.outputs * outputs)
            .map(sum)
            .collect()
    }
}

fn number(byte: u8, signed: bool) -> f64 {
    if signed {
        byte.cast_signed().into()
    } else {
        byte.into()
    }
}

#[test]
fn sums_of_bytes_are_exact_and_finish_as_plain_arithmetic_does() {
    for (case, signed) in cases()
        .into_iter()
        .flat_map(|case| [(case, false), (case, true)])
    {
        let channels = case.window.shape[0];
        let depth: usize = case.window.shape[1..].iter().product();
        let values = bytes(case.input.iter().product(), 1);
        let strides = case.strides(!signed || case.window.is_depthwise());
        let images = ByteImages {
            pixels: Pixels {
                values: &values,
                shape: case.input,
                strides,
            },
            signed,
            zero_point: 201,
        };
        // Signed weights with no zero point fit a byte, and the others do not.
        let zero_points = if signed { bytes(channels, 2) } else { vec![0] };
        let weights = ByteMatrix {
            values: &bytes(channels * depth, 3),
            shape: [channels, depth],
            signed: !signed,
            zero_points: &zero_points,
        };
        let input = |at: usize| number(values[at], signed) - number(201, signed);
        let weight = |at: usize| {
            number(weights.values[at], !signed) - number(weights.zero_point(at / depth), !signed)
        };
        let bias: Vec<i32> = noise(channels, 4)
            .iter()
            .map(|x| (x * 9000.0) as i32)
            .collect();
        let plain = case.plain(strides, input, weight).into_iter().enumerate();
        let sums: Vec<i32> = plain
            .map(|(at, sum)| sum as i32 + bias[at % channels])
            .collect();

        let scales: Vec<f32> = noise(channels, 5).iter().map(|x| x * 1e-4).collect();
        let offsets = noise(channels, 6);
        let residual = noise(sums.len(), 7);
        let quantization = Quantization {
            scale: 0.03,
            zero_point: 77,
            signed,
        };
        let epilogues = [
            Epilogue {
                bias: Some(&offsets),
                activation: Activation::Clamp(-1.0, 2.0),
                ..Epilogue::default()
            },
            Epilogue {
                bias: Some(&offsets),
                residual: Some(Matrix::new(&residual, sums.len() / channels, channels)),
                ..Epilogue::default()
            },
        ];
        for cpu in cpus() {
            for arithmetic in [Arithmetic::Pairs, Arithmetic::Quads] {
                if !arithmetic.is_on(cpu.level()) {
                    continue;
                }
                let name = (case, signed, arithmetic, cpu.level().name());
                let filters = NarrowFilters::preferring(&cpu, weights, case.window, arithmetic);
                let run = |finish: Finish| {
                    let mut out = vec![-1i32; sums.len()];
                    let bytes = &mut bytemuck::cast_slice_mut(&mut out)
                        [..sums.len() * finish.element_bytes()];
                    let finish = Finish {
                        bias: Some(&bias),
                        ..finish
                    };
                    convolve_bytes(&cpu, images, &filters, case.slides(), finish, bytes);
                    out
                };
                assert!(run(Finish::default()) == sums, "{name:?}");

                let epilogue = epilogues[usize::from(signed)];
                let float = |(at, &sum): (usize, &i32)| {
                    let value = sum as f32 * scales[at % channels] + offsets[at % channels];
                    activate(
                        epilogue.activation,
                        value + epilogue.residual.map_or(0.0, |_| residual[at]),
                    )
                };
                let floats: Vec<f32> = sums.iter().enumerate().map(float).collect();
                let scaled = Finish {
                    scales: Some(&scales),
                    epilogue,
                    ..Finish::default()
                };
                assert_close(&cpu, bytemuck::cast_slice(&run(scaled)), &floats, 0.0, name);

                let byte = |value: &f32| {
                    let steps = (value / 0.03).round_ties_even() + 77.0;
                    if signed {
                        (steps as i8).cast_unsigned()
                    } else {
                        steps as u8
                    }
                };
                let expected: Vec<u8> = floats.iter().map(byte).collect();
                let found = run(Finish {
                    quantization: Some(quantization),
                    ..scaled
                });
                assert!(
                    bytemuck::cast_slice::<_, u8>(&found)[..sums.len()] == expected,
                    "{name:?}"
                );
            }
        }
    }
}

#[test]
fn winograd_gives_way_where_its_sums_would_overflow() {
    let cpu = Cpu::new(Level::best(), 1);
    for (inputs, method) in [(917, Method::Winograd), (918, Method::Direct)] {
        let case = Case {
            input: [1, 3, 3, inputs],
            window: Window {
                shape: [1, inputs, 3, 3],
                ..Window::pointwise(1, 1)
            },
            pads: [0; 2],
        };
        let values = vec![255; 9 * inputs];
        let weights = ByteMatrix {
            values: &values,
            shape: [1, 9 * inputs],
            signed: false,
            zero_points: &[0],
        };
        let filters = NarrowFilters::preferring(&cpu, weights, case.window, Arithmetic::Pairs);
        let pixels = Pixels {
            values: &values,
            shape: case.input,
            strides: case.strides(true),
        };
        let images = ByteImages {
            pixels,
            signed: false,
            zero_point: 0,
        };
        let mut sum = [0i32];
        convolve_bytes(
            &cpu,
            images,
            &filters,
            case.slides(),
            Finish::default(),
            bytemuck::cast_slice_mut(&mut sum),
        );
        assert_eq!(
            (filters.method, sum[0] as usize),
            (method, 255 * 255 * 9 * inputs)
        );
    }
}

#[test]
fn bf16_sums_are_those_of_the_rounded_operands() {
    let rounded = |value: f32| half::bf16::from_f32(value).to_f64();
    for (index, case) in cases()
        .into_iter()
        .filter(|case| case.window.groups == 1)
        .enumerate()
    {
        let mut values = noise(case.input.iter().product(), 1);
        // It must reach just the outputs that read it.
        if let Some(value) = values.get_mut(40) {
            *value = f32::NAN;
        }
        let weights = noise(case.window.shape.iter().product(), 2);
        let strides = case.strides(index % 2 == 1);
        let plain = case.plain(strides, |at| rounded(values[at]), |at| rounded(weights[at]));
        let expected: Vec<f32> = plain
            .into_iter()
            .map(|sum| activate(Activation::Relu, sum as f32))
            .collect();
        let pixels = Pixels {
            values: &values,
            shape: case.input,
            strides,
        };
        let epilogue = Epilogue {
            activation: Activation::Relu,
            ..Epilogue::default()
        };
        for cpu in cpus() {
            let filters = NarrowFilters::of_bf16(&cpu, bytemuck::cast_slice(&weights), case.window);
            let mut out = vec![9.0; expected.len()];
            convolve_bf16(&cpu, pixels, &filters, case.slides(), epilogue, &mut out);
            // Up to 171 roundings of sums near 4.
            assert_close(&cpu, &out, &expected, 1e-5, case);
        }
    }
}
