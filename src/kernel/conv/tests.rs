//! Every path against the plainest loop, on every instruction set.

use super::*;
use crate::kernel::testing::{activate, assert_close, cpus, noise};
use crate::kernel::{Activation, Matrix};

/// Input length, taps, stride, dilation, and padding before and after.
type Axis = [usize; 6];

const FLAT: Axis = [1, 1, 1, 1, 0, 0];

fn same(len: usize) -> Axis {
    [len, 3, 1, 1, 1, 1]
}

/// A batch of noise, and the windows over it.
struct Scene {
    shape: [usize; 4],
    slides: [Slide; 2],
    values: Vec<f32>,
}

impl Scene {
    fn new(batch: usize, channels: usize, axes: [Axis; 2]) -> Self {
        let shape = [batch, axes[0][0], axes[1][0], channels];
        let slides = axes.map(|[len, taps, stride, dilation, before, after]| {
            let outputs = (len + before + after - (taps - 1) * dilation - 1) / stride + 1;
            Slide {
                taps,
                stride,
                dilation,
                before,
                outputs,
            }
        });
        Self {
            shape,
            slides,
            values: noise(shape.iter().product(), 1),
        }
    }

    /// The values read as channels last, and as channels first.
    fn layouts(&self) -> [Images<'_>; 2] {
        let [_, height, width, channels] = self.shape;
        let planar = [channels * height * width, width, 1, height * width];
        [
            Images::channels_last(&self.values, self.shape),
            Images::strided(&self.values, self.shape, planar),
        ]
    }

    fn pixels(&self) -> usize {
        self.shape[0] * self.slides[0].outputs * self.slides[1].outputs
    }

    /// The taps under an output pixel that are inside the image, each with its value.
    fn window(
        &self,
        planar: bool,
        pixel: usize,
        channel: usize,
    ) -> impl Iterator<Item = (usize, f64)> {
        let [_, height, width, channels] = self.shape;
        let [rows, columns] = self.slides;
        let row = pixel / columns.outputs;
        let left = pixel % columns.outputs;
        let image = row / rows.outputs;
        let top = row % rows.outputs;
        (0..rows.taps * columns.taps).filter_map(move |tap| {
            let y = (top * rows.stride + tap / columns.taps * rows.dilation)
                .checked_sub(rows.before)?;
            let x = (left * columns.stride + tap % columns.taps * columns.dilation)
                .checked_sub(columns.before)?;
            let at = match planar {
                true => ((image * channels + channel) * height + y) * width + x,
                false => ((image * height + y) * width + x) * channels + channel,
            };
            (y < height && x < width).then(|| (tap, self.values[at].into()))
        })
    }
}

#[test]
fn convolutions_match_the_plain_loop() {
    // Name, batch, groups, inputs and outputs of a group, axes.
    let cases = [
        (
            "pointwise",
            2,
            1,
            19,
            37,
            [[5, 1, 1, 1, 0, 0], [7, 1, 1, 1, 0, 0]],
        ),
        ("pointwise, strided", 1, 1, 8, 16, [[9, 1, 2, 1, 0, 0]; 2]),
        (
            "stem",
            2,
            1,
            3,
            33,
            [[37, 7, 2, 1, 3, 3], [30, 7, 2, 1, 3, 3]],
        ),
        (
            "patches",
            1,
            1,
            3,
            20,
            [[30, 14, 14, 1, 0, 0], [45, 14, 14, 1, 0, 0]],
        ),
        ("signal", 3, 1, 5, 9, [FLAT, [301, 3, 2, 1, 1, 1]]),
        (
            "dilated, lopsided",
            1,
            1,
            4,
            5,
            [[11, 2, 1, 3, 0, 2], [13, 3, 2, 2, 4, 1]],
        ),
        (
            "in bands",
            2,
            1,
            8,
            3,
            [[41, 3, 2, 1, 9, 14], [700, 2, 9, 1, 1, 0]],
        ),
        ("grouped", 2, 3, 5, 18, [same(6), same(5)]),
        ("multiplier", 1, 4, 1, 2, [same(6), same(5)]),
        ("depthwise", 2, 83, 1, 1, [same(7), same(40)]),
        (
            "depthwise, dilated",
            1,
            3,
            1,
            1,
            [[9, 5, 2, 2, 9, 3], [4, 3, 1, 3, 2, 7]],
        ),
        ("one pixel", 1, 1, 2, 1, [same(1); 2]),
        (
            "only padding",
            1,
            1,
            2,
            3,
            [[0, 1, 1, 1, 1, 1], [0, 2, 1, 1, 2, 1]],
        ),
        ("no images", 0, 1, 2, 3, [same(4); 2]),
        (
            "depthwise, strided",
            1,
            17,
            1,
            1,
            [[9, 3, 2, 1, 1, 0], [35, 3, 2, 1, 0, 1]],
        ),
        (
            "depthwise, 5 taps",
            2,
            16,
            1,
            1,
            [[4, 5, 1, 1, 2, 2], [17, 5, 1, 1, 2, 2]],
        ),
        (
            "depthwise, 5 taps, strided",
            1,
            35,
            1,
            1,
            [[5, 2, 1, 2, 4, 0], [20, 5, 2, 1, 27, 30]],
        ),
        ("depthwise, 7 taps", 1, 20, 1, 1, [[3, 7, 1, 1, 3, 3]; 2]),
        ("toom, 2 taps", 1, 1, 70, 72, [FLAT, [203, 2, 1, 1, 1, 1]]),
        (
            "toom, 3 taps, rows",
            2,
            1,
            25,
            24,
            [[9, 1, 1, 1, 0, 0], [23, 3, 1, 1, 1, 1]],
        ),
        (
            "toom, 4 taps, columns",
            2,
            1,
            24,
            33,
            [[19, 4, 1, 1, 0, 3], [5, 1, 1, 1, 0, 0]],
        ),
        (
            "toom, 5 taps, many blocks",
            1,
            1,
            16,
            19,
            [FLAT, [1301, 5, 1, 1, 9, 0]],
        ),
        (
            "toom, 7 taps, dilated",
            3,
            1,
            17,
            16,
            [FLAT, [130, 7, 1, 3, 9, 9]],
        ),
        ("toom, 9 taps", 2, 1, 16, 16, [FLAT, [70, 9, 1, 1, 0, 0]]),
        (
            "toom, 11 taps",
            1,
            1,
            16,
            40,
            [FLAT, [90, 11, 1, 2, 10, 10]],
        ),
        ("winograd, ragged", 1, 1, 67, 35, [same(11), same(15)]),
        ("winograd, few patches", 1, 1, 130, 40, [same(8), same(7)]),
        (
            "winograd, lopsided",
            1,
            1,
            32,
            32,
            [[14, 3, 1, 1, 0, 0], [13, 3, 1, 1, 4, 1]],
        ),
        ("winograd, many blocks", 3, 1, 16, 17, [same(32), same(35)]),
    ];
    let activations = [
        Activation::Identity,
        Activation::Relu,
        Activation::Silu,
        Activation::Clamp(-0.5, 0.5),
        Activation::Leaky(0.1),
        Activation::HardSwish,
    ];
    let cpus = cpus();
    for (index, (name, batch, groups, inputs, outputs, axes)) in cases.into_iter().enumerate() {
        let scene = Scene::new(batch, groups * inputs, axes);
        let channels = groups * outputs;
        let taps = axes[0][1] * axes[1][1];
        let shape = [channels, inputs, axes[0][1], axes[1][1]];
        let scale = ((inputs * taps) as f32).sqrt();
        let weights: Vec<_> = noise(shape.iter().product(), 2)
            .iter()
            .map(|weight| weight / scale)
            .collect();
        let bias = noise(channels, 3);
        let residual = noise(scene.pixels() * channels, 4);
        for (planar, input) in [false, true].into_iter().zip(scene.layouts()) {
            let fused = Epilogue {
                bias: Some(&bias),
                residual: Some(Matrix::new(&residual, scene.pixels(), channels)),
                activation: activations[index % activations.len()],
                ..Epilogue::default()
            };
            let epilogue = if planar { Epilogue::default() } else { fused };
            let expected: Vec<_> = (0..residual.len())
                .map(|at| {
                    let pixel = at / channels;
                    let channel = at % channels;
                    let mut sum = if planar {
                        0.0
                    } else {
                        f64::from(bias[channel] + residual[at])
                    };
                    for input in 0..inputs {
                        for (tap, value) in
                            scene.window(planar, pixel, channel / outputs * inputs + input)
                        {
                            sum +=
                                value * f64::from(weights[(channel * inputs + input) * taps + tap]);
                        }
                    }
                    activate(epilogue.activation, sum as f32)
                })
                .collect();
            // Sums are near 1. Winograd's transforms magnify their rounding a few times.
            for (exact, tolerance) in [(true, 2e-6), (false, 1e-5)] {
                for cpu in &cpus {
                    let filters = Filters::pack(cpu, &weights, shape, groups, exact);
                    assert_eq!(
                        winograd::pays(batch, &filters, scene.slides),
                        name.starts_with("winograd"),
                        "{name}"
                    );
                    if name.starts_with("toom") {
                        let signals = toom::Signals::of(input, &filters, scene.slides);
                        assert!(signals.is_some(), "{name}");
                    }
                    let mut actual = vec![f32::NAN; expected.len()];
                    convolve(cpu, input, &filters, scene.slides, epilogue, &mut actual);
                    assert_close(cpu, &actual, &expected, tolerance, (name, planar, exact));
                }
            }
        }
    }
}

#[test]
fn pooling_matches_the_plain_loop() {
    let cases = [
        (
            "overlapping",
            2,
            70,
            [[13, 3, 2, 1, 1, 1], [80, 3, 2, 1, 1, 1]],
        ),
        ("global", 3, 33, [[7, 7, 1, 1, 0, 0], [5, 5, 1, 1, 0, 0]]),
        ("signal", 1, 1, [FLAT, [50, 4, 3, 2, 2, 5]]),
        ("windows of padding", 1, 5, [[2, 2, 1, 1, 3, 3]; 2]),
        ("no channels", 1, 0, [same(3); 2]),
    ];
    for (name, batch, channels, axes) in cases {
        let mut scene = Scene::new(batch, channels, axes);
        scene
            .values
            .iter_mut()
            .skip(5)
            .step_by(97)
            .for_each(|value| *value = f32::NAN);
        for (planar, input) in [false, true].into_iter().zip(scene.layouts()) {
            for pooling in [Pooling::Max, Pooling::Sum] {
                let expected: Vec<_> = (0..scene.pixels() * channels)
                    .map(|at| {
                        let values = scene
                            .window(planar, at / channels, at % channels)
                            .map(|(_, value)| value);
                        let greater = |a: f64, b: f64| if a.is_nan() || a > b { a } else { b };
                        match pooling {
                            Pooling::Max => values.fold(f64::NEG_INFINITY, greater) as f32,
                            Pooling::Sum => values.sum::<f64>() as f32,
                        }
                    })
                    .collect();
                for cpu in cpus() {
                    let mut actual = vec![7.0; expected.len()];
                    pool(&cpu, pooling, input, scene.slides, &mut actual);
                    // The rounding of at most 35 additions.
                    assert_close(&cpu, &actual, &expected, 2e-6, (name, planar, pooling));
                }
            }
        }
    }
}
