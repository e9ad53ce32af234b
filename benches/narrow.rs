//! Kernels on narrow numbers, each beside its yardstick, which is measured turn about with it.
//!
//! A product of one row is given as its share of the memory's bandwidth, and an integer kernel as its
//! share of the peak of the exact multiply-add. Best is taken against best, which discounts other programs.

use std::hint::black_box;
use std::time::Instant;

use eggshape::__kernel::conv::Slide;
use eggshape::__kernel::gemm::{
    BlockMatrix, Blocks, Packed, Stored, StoredAs, Weights, Zeros, gemm_blocks, gemm_coarsely,
};
use eggshape::__kernel::integer::{ByteMatrix, ByteWeights, Quantization, multiply};
use eggshape::__kernel::narrow_conv::{
    ByteImages, Finish, NarrowFilters, Pixels, Window, convolve_bytes,
};
use eggshape::__kernel::{
    Buffer, Cpu, Epilogue, Level, Matrix, MatrixMut, byte_multiply_adds, read_memory,
};

/// The depth and the columns of the one-row products.
const LAYER: [usize; 2] = [1024, 2048];

/// The weights of a format are repeated up to this size, which no cache holds.
const MEMORY_BYTES: usize = 256 << 20;

/// Side, input channels, output channels, taps along a side, stride and groups.
const CONVOLUTIONS: [(&str, [usize; 6]); 9] = [
    ("7x7 stem", [224, 3, 64, 7, 2, 1]),
    ("3x3", [56, 64, 64, 3, 1, 1]),
    ("3x3", [7, 512, 512, 3, 1, 1]),
    ("3x3, stride 2", [28, 128, 256, 3, 2, 1]),
    ("pointwise", [112, 16, 96, 1, 1, 1]),
    ("pointwise", [14, 96, 576, 1, 1, 1]),
    ("pointwise", [7, 960, 320, 1, 1, 1]),
    ("depthwise", [56, 144, 144, 3, 1, 144]),
    ("depthwise, stride 2", [112, 96, 96, 3, 2, 96]),
];

/// One product of a row, into its second argument.
type Layer = Box<dyn Fn(&Cpu, Matrix, MatrixMut)>;

/// Makes a layer, and tells its bytes.
type Maker<'a> = &'a dyn Fn() -> (Layer, usize);

fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index * 37 % 251) as u8).collect()
}

/// The best rate, in billions a second, of each of two runs that return how much they did.
fn race(turns: usize, mut runs: [&mut dyn FnMut() -> usize; 2]) -> [f64; 2] {
    let mut best = [0.0f64; 2];
    for _ in 0..turns {
        for (best, run) in best.iter_mut().zip(&mut runs) {
            let start = Instant::now();
            *best = best.max(run() as f64 / start.elapsed().as_secs_f64() / 1e9);
        }
    }
    best
}

/// A layer with floats of `format`, and its bytes.
fn floats(cpu: &Cpu, format: StoredAs) -> (Layer, usize) {
    let [depth, columns] = LAYER;
    // Numbers this small are exact in `bf16` but not in `f16`.
    let unit = if format == StoredAs::Bf16 {
        2f32.powi(-40)
    } else {
        1.0
    };
    let values: Vec<f32> = bytes(depth * columns)
        .iter()
        .map(|&byte| f32::from(byte) * unit)
        .collect();
    let stored = Stored {
        bytes: bytemuck::cast_slice(&values),
        format: StoredAs::F32,
        shape: LAYER,
        strides: [columns, 1],
    };
    let (weights, size) = match format {
        StoredAs::F32 => (
            Weights::F32(Packed::new(
                cpu.level(),
                Matrix::new(&values, depth, columns),
            )),
            4,
        ),
        _ => (
            Weights::halves(cpu, &[stored]).expect("the values are exact"),
            2,
        ),
    };
    (
        Box::new(move |cpu, a, out| weights.multiply(cpu, a, out, &Epilogue::default())),
        size * depth * columns,
    )
}

/// A layer with codes in blocks of 32, and its bytes.
fn codes(cpu: &Cpu, bits: usize, levels: Option<[f32; 16]>, is_coarse: bool) -> (Layer, usize) {
    let count = LAYER[0] * LAYER[1];
    let matrix = BlockMatrix {
        shape: LAYER,
        block: 32,
        codes: &bytes(count * bits / 8),
        bits,
        per_byte: 8 / bits,
        signed: false,
        scales: &vec![0.01; count / 32],
        zeros: Zeros::Same(8.0),
        levels,
    };
    let blocks = Blocks::pack(cpu, matrix);
    let size = blocks.bytes();
    let gemm = if is_coarse {
        gemm_coarsely
    } else {
        gemm_blocks
    };
    (
        Box::new(move |cpu, a, out| gemm(cpu, a, &blocks, out, &Epilogue::default())),
        size,
    )
}

fn one_row(level: Level, memory_bytes: usize, turns: usize) {
    let all = Cpu::new(
        level,
        std::thread::available_parallelism().map_or(1, Into::into),
    );
    let mut memory = Buffer::<f32>::lasting(memory_bytes / 4);
    memory.fill(1.0);
    let formats: [(&str, Maker); 7] = [
        ("f32", &|| floats(&all, StoredAs::F32)),
        ("f16", &|| floats(&all, StoredAs::F16)),
        ("bf16", &|| floats(&all, StoredAs::Bf16)),
        ("8 bits", &|| codes(&all, 8, None, false)),
        ("4 bits", &|| codes(&all, 4, None, false)),
        ("4-bit levels", &|| codes(&all, 4, Some([0.5; 16]), false)),
        ("4 bits by 8", &|| codes(&all, 4, None, true)),
    ];
    println!(
        "one row: GB/s and share of the bandwidth, on 1 and on {} threads",
        all.threads()
    );
    let row = vec![0.5; LAYER[0]];
    let mut out = vec![0.0; LAYER[1]];
    for (name, make) in formats {
        let mut layers = vec![make()];
        while layers.len() * layers[0].1 < memory_bytes {
            layers.push(make());
        }
        print!("{name:>20}");
        for cpu in [&all.alone(), &all] {
            let mut product = || {
                for (layer, _) in &layers {
                    layer(
                        cpu,
                        Matrix::new(&row, 1, LAYER[0]),
                        MatrixMut::new(&mut out, 1, LAYER[1]),
                    );
                }
                layers.len() * layers[0].1
            };
            let share = memory.len() / cpu.threads();
            let mut read = || {
                cpu.run(cpu.threads(), &|task| {
                    _ = black_box(read_memory(level, &memory[task * share..][..share]))
                });
                memory_bytes
            };
            let [rate, bandwidth] = race(turns, [&mut product, &mut read]);
            print!(
                "{rate:7.1} {:4.0}% of {bandwidth:.1}",
                100.0 * rate / bandwidth
            );
        }
        println!();
    }
}

fn print_share(level: Level, name: &str, turns: usize, mut run: impl FnMut() -> usize) {
    let [rate, peak] = race(turns, [&mut run, &mut || byte_multiply_adds(level, 50_000)]);
    println!(
        "{name:>36} {rate:7.1} {:4.0}% of {peak:.1}",
        100.0 * rate / peak
    );
}

fn integers(level: Level, turns: usize) {
    let cpu = Cpu::new(level, 1);
    let matrix = |values, shape| ByteMatrix {
        values,
        shape,
        signed: true,
        zero_points: &[0],
    };
    let values = bytes(3 << 20);
    println!(
        "integers on 1 thread: billions of a plain loop's operations a second, and share of the peak"
    );
    for [rows, depth, columns] in [[128, 384, 1536], [256, 768, 768]] {
        let weights = ByteWeights::pack(&cpu, matrix(&values[..depth * columns], [depth, columns]));
        let mut out = vec![0; rows * columns];
        print_share(
            level,
            &format!("product {rows} x {depth} x {columns}"),
            turns,
            || {
                multiply(
                    &cpu,
                    matrix(&values[..rows * depth], [rows, depth]),
                    &weights,
                    &mut out,
                );
                2 * rows * depth * columns
            },
        );
    }
    for (name, [side, inputs, outputs, taps, stride, groups]) in CONVOLUTIONS {
        let depth = inputs / groups * taps * taps;
        let window = Window {
            shape: [outputs, inputs / groups, taps, taps],
            groups,
            strides: [stride; 2],
            dilations: [1; 2],
        };
        let filters = NarrowFilters::of_bytes(
            &cpu,
            matrix(&values[..outputs * depth], [outputs, depth]),
            window,
        );
        let slide = Slide {
            taps,
            stride,
            dilation: 1,
            before: taps / 2,
            outputs: side / stride,
        };
        let images = ByteImages {
            pixels: Pixels {
                values: &values,
                shape: [1, side, side, inputs],
                strides: [side * side * inputs, side * inputs, inputs, 1],
            },
            signed: false,
            zero_point: 3,
        };
        let finish = Finish {
            scales: Some(&vec![1e-4; outputs]),
            quantization: Some(Quantization {
                scale: 0.1,
                zero_point: 128,
                signed: false,
            }),
            ..Finish::default()
        };
        let mut out = vec![0; slide.outputs.pow(2) * outputs];
        print_share(
            level,
            &format!("{name} {side}x{side} {inputs} to {outputs}"),
            turns,
            || {
                convolve_bytes(&cpu, images, &filters, [slide; 2], finish, &mut out);
                2 * out.len() * depth
            },
        );
    }
}

fn main() {
    // `cargo test` also runs benchmarks, briefly and without this flag.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    let (memory_bytes, turns) = if is_timed {
        (MEMORY_BYTES, 10)
    } else {
        (1 << 20, 1)
    };
    let level = Level::best();
    println!("{}", level.name());
    one_row(level, memory_bytes, turns);
    integers(level, turns * turns);
}
