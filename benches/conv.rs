//! Convolution, pooling, integer and Fourier kernels on one thread at the best instruction set.
//!
//! Throughput counts the operations of the plain definition, so Winograd's can exceed the peak of
//! the CPU. For quantization and transforms it counts input elements.

use criterion::{Criterion, Throughput};
use eggshape::__kernel::conv::{Filters, Images, Pooling, Slide, convolve, pool};
use eggshape::__kernel::fft::{self, Lanes};
use eggshape::__kernel::integer::{
    ByteMatrix, ByteWeights, Quantization, multiply_scaled, quantize,
};
use eggshape::__kernel::{Activation, Buffer, Cpu, Epilogue, Level};
use num_complex::Complex;

/// Layers of common image models: side of the input, channels in and out, taps, stride, groups.
const LAYERS: [(&str, [usize; 6]); 9] = [
    ("stem", [224, 3, 64, 7, 2, 1]),
    ("patches", [224, 3, 384, 14, 14, 1]),
    ("3x3 of 64", [56, 64, 64, 3, 1, 1]),
    ("3x3 of 128", [28, 128, 128, 3, 1, 1]),
    ("3x3 of 256", [14, 256, 256, 3, 1, 1]),
    ("3x3 of 512", [7, 512, 512, 3, 1, 1]),
    ("3x3 strided", [28, 128, 256, 3, 2, 1]),
    ("pointwise", [56, 24, 144, 1, 1, 1]),
    ("depthwise", [56, 144, 144, 3, 1, 144]),
];

/// Layers of speech models: length, channels in and out, taps, dilation.
const SIGNALS: [(&str, [usize; 5]); 4] = [
    ("3 of 32", [8000, 32, 32, 3, 1]),
    ("7 of 64, dilated", [2000, 64, 64, 7, 3]),
    ("5 of 256", [512, 256, 512, 5, 1]),
    ("3 of 192, short", [28, 192, 768, 3, 1]),
];

fn values(len: usize) -> Buffer<f32> {
    let mut values = Buffer::zeroed(len);
    for (index, value) in values.iter_mut().enumerate() {
        *value = (index % 23) as f32 / 11.0 - 1.0;
    }
    values
}

fn measure(criterion: &mut Criterion, group: &str, name: &str, work: usize, mut run: impl FnMut()) {
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements(work as u64));
    group.bench_function(name, |bencher| bencher.iter(&mut run));
}

fn slide(side: usize, taps: usize, stride: usize) -> Slide {
    let before = if taps == stride { 0 } else { taps / 2 };
    Slide {
        taps,
        stride,
        dilation: 1,
        before,
        outputs: (side + 2 * before - taps) / stride + 1,
    }
}

fn convolutions(criterion: &mut Criterion) {
    let cpu = Cpu::new(Level::best(), 1);
    for (name, [side, inputs, outputs, taps, stride, groups]) in LAYERS {
        let slide = slide(side, taps, stride);
        let shape = [outputs, inputs / groups, taps, taps];
        let input = values(side * side * inputs);
        let weights = values(shape.iter().product());
        let bias = values(outputs);
        let input = Images::channels_last(&input, [1, side, side, inputs]);
        let epilogue = Epilogue {
            bias: Some(&bias),
            residual: None,
            activation: Activation::Relu,
            ..Epilogue::default()
        };
        let mut out = values(slide.outputs.pow(2) * outputs);
        for (group, exact) in [("conv", false), ("exact conv", true)] {
            if exact && (taps, stride, groups) != (3, 1, 1) {
                continue;
            }
            let filters = Filters::pack(&cpu, &weights, shape, groups, exact);
            measure(
                criterion,
                group,
                name,
                2 * slide.outputs.pow(2) * weights.len(),
                || {
                    convolve(&cpu, input, &filters, [slide; 2], epilogue, &mut out);
                },
            );
        }
    }
    let input = values(112 * 112 * 64);
    let mut out = values(56 * 56 * 64);
    let input = Images::channels_last(&input, [1, 112, 112, 64]);
    measure(criterion, "pool", "max 3x3", 9 * out.len(), || {
        pool(&cpu, Pooling::Max, input, [slide(112, 3, 2); 2], &mut out)
    });
}

fn signals(criterion: &mut Criterion) {
    let cpu = Cpu::new(Level::best(), 1);
    for (name, [length, inputs, outputs, taps, dilation]) in SIGNALS {
        let slide = Slide {
            taps,
            stride: 1,
            dilation,
            before: taps / 2 * dilation,
            outputs: length,
        };
        let input = values(length * inputs);
        let input = Images::channels_last(&input, [1, 1, length, inputs]);
        let weights = values(outputs * inputs * taps);
        let mut out = values(length * outputs);
        for (group, exact) in [("signal", false), ("exact signal", true)] {
            let filters = Filters::pack(&cpu, &weights, [outputs, inputs, 1, taps], 1, exact);
            measure(criterion, group, name, 2 * length * weights.len(), || {
                convolve(
                    &cpu,
                    input,
                    &filters,
                    [Slide::FLAT, slide],
                    Epilogue::default(),
                    &mut out,
                );
            });
        }
    }
}

fn integers(criterion: &mut Criterion) {
    let cpu = Cpu::new(Level::best(), 1);
    for [rows, depth, columns] in [
        [1, 384, 1536],
        [16, 384, 1536],
        [128, 384, 384],
        [256, 1536, 384],
    ] {
        let weights = ByteMatrix {
            values: &vec![5; depth * columns],
            shape: [depth, columns],
            signed: true,
            zero_points: &[0],
        };
        let inputs = ByteMatrix {
            values: &vec![3; rows * depth],
            shape: [rows, depth],
            signed: false,
            zero_points: &[1],
        };
        let weights = ByteWeights::pack(&cpu, weights);
        let scales = values(columns);
        let mut out = values(rows * columns);
        measure(
            criterion,
            "integer",
            &format!("{rows}x{depth}x{columns}"),
            2 * rows * depth * columns,
            || {
                multiply_scaled(
                    &cpu,
                    inputs,
                    &weights,
                    (&scales, Epilogue::default()),
                    &mut out,
                    None,
                );
            },
        );
    }
    let input = values(128 * 384);
    let mut out = vec![0; 128 * 384];
    measure(criterion, "integer", "quantize", input.len(), || {
        quantize(&cpu, &input, Quantization::spanning(&cpu, &input), &mut out)
    });
}

fn transforms(criterion: &mut Criterion) {
    let cpu = Cpu::new(Level::best(), 1);
    for (outer, len, inner) in [(100, 400, 1), (100, 512, 1), (1, 512, 100)] {
        let input = values(outer * len * inner);
        let mut out = vec![Complex::ZERO; outer * (len / 2 + 1) * inner];
        measure(
            criterion,
            "real fft",
            &format!("{outer}x{len}x{inner}"),
            input.len(),
            || {
                fft::from_real(&cpu, &input, Lanes { outer, inner }, true, &mut out);
            },
        );
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    convolutions(&mut criterion);
    signals(&mut criterion);
    integers(&mut criterion);
    transforms(&mut criterion);
    criterion.final_summary();
}
