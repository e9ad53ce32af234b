//! Kernels on one thread at the best instruction set. Throughput counts floating-point operations
//! for products and attention, and elements for the rest.
//!
//! The run ends with each product's share of the multiply-add peak, measured turn about with it, on
//! every instruction set that the CPU has.

use std::hint::black_box;
use std::time::Instant;

use criterion::{Criterion, Throughput};
use eggshape::__kernel::attention::Attention;
use eggshape::__kernel::gemm::{Packed, gemm};
use eggshape::__kernel::map::{Binary, Instruction, Source, Unary, map};
use eggshape::__kernel::norm::{Norm, normalize};
use eggshape::__kernel::{
    Activation, Buffer, Cpu, Epilogue, Layout, Level, Matrix, MatrixMut, View, fused_multiply_adds,
};

/// Rows, depth and columns of the products in small transformers.
const PRODUCTS: [[usize; 3]; 9] = [
    [1, 768, 3072],
    [16, 768, 3072],
    [128, 384, 384],
    [128, 384, 1536],
    [128, 1536, 384],
    [256, 768, 768],
    [256, 768, 3072],
    [256, 3072, 768],
    [1500, 384, 1536],
];

const PEAK_ROUNDS: usize = 100_000;

fn values(len: usize) -> Buffer<f32> {
    let mut values = Buffer::zeroed(len);
    for (index, value) in values.iter_mut().enumerate() {
        *value = (index % 23) as f32 / 11.0 - 1.0;
    }
    values
}

/// A product to run again and again. Each run returns its floating-point operations.
fn product(cpu: &Cpu, [rows, depth, columns]: [usize; 3]) -> impl FnMut() -> usize {
    let weights = Packed::new(
        cpu.level(),
        Matrix::new(&values(depth * columns), depth, columns),
    );
    let input = values(rows * depth);
    let bias = values(columns);
    let mut out = values(rows * columns);
    move || {
        let epilogue = Epilogue {
            bias: Some(&bias),
            ..Epilogue::default()
        };
        gemm(
            cpu,
            Matrix::new(&input, rows, depth),
            &weights,
            MatrixMut::new(&mut out, rows, columns),
            &epilogue,
        );
        2 * rows * depth * columns
    }
}

fn measure(criterion: &mut Criterion, (group, name): (&str, &str), mut run: impl FnMut() -> usize) {
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements(run() as u64));
    group.bench_function(name, |bencher| bencher.iter(&mut run));
}

fn row_kernels(criterion: &mut Criterion, cpu: &Cpu) {
    let rows = 128;
    let width = 384;
    let input = values(rows * width);
    let scale = values(width);
    let mut out = values(rows * width);
    let norms = [
        ("softmax", Norm::Softmax),
        (
            "layer",
            Norm::Layer {
                scale: &scale,
                bias: &scale,
                epsilon: 1e-5,
            },
        ),
        (
            "rms",
            Norm::Rms {
                scale: &scale,
                epsilon: 1e-5,
            },
        ),
    ];
    for (name, norm) in norms {
        measure(criterion, ("norm", name), || {
            normalize(cpu, norm, &input, width, black_box(&mut out));
            input.len()
        });
    }
    let program = [
        Instruction::Binary(Binary::Add, 0, 1),
        Instruction::Unary(Unary::Activation(Activation::Gelu), 2),
    ];
    measure(criterion, ("map", "bias and gelu"), || {
        let mut layouts = [
            Layout::dense(&[rows, width]),
            Layout::dense(&[width]).broadcast(&[rows, width]),
        ];
        map(
            cpu,
            &program,
            &[Source::Floats(&input), Source::Floats(&scale)],
            &mut layouts,
            black_box(&mut out),
        );
        input.len()
    });
}

fn attention(criterion: &mut Criterion, cpu: &Cpu) {
    for [heads, length, depth] in [[12, 128, 32], [12, 128, 64], [6, 1500, 64]] {
        let input = values(length * heads * depth);
        let mut out = values(length * heads * depth);
        let heads_in_place = View {
            values: &input,
            layout: Layout::dense(&[1, length, heads, depth]).permuted(&[0, 2, 1, 3]),
        };
        let attention = Attention {
            query: heads_in_place.clone(),
            key: heads_in_place.clone(),
            value: heads_in_place,
            mask: View {
                values: &input,
                layout: Layout::dense(&[length]).broadcast(&[1, heads, length, length]),
            },
            last_keys: None,
            scale: 0.125,
            guard: false,
        };
        measure(
            criterion,
            ("attention", &format!("{heads}x{length}x{depth}")),
            || {
                attention.compute(cpu, black_box(&mut out));
                4 * heads * length * length * depth
            },
        );
    }
}

fn gigaflops(run: impl FnOnce() -> usize) -> f64 {
    let start = Instant::now();
    run() as f64 / start.elapsed().as_secs_f64() / 1e9
}

/// Best against best, which discounts other programs.
fn print_shares_of_peak(cpu: &Cpu) {
    println!(
        "{}: rows x depth x columns, GFLOP/s, share of the peak",
        cpu.level().name()
    );
    for size @ [rows, depth, columns] in PRODUCTS {
        let mut run = product(cpu, size);
        let mut best = 0.0f64;
        let mut peak = 0.0f64;
        for _ in 0..50 {
            best = best.max(gigaflops(&mut run));
            peak = peak.max(gigaflops(|| fused_multiply_adds(cpu.level(), PEAK_ROUNDS)));
        }
        println!(
            "{rows:5} x {depth:4} x {columns:4} {best:7.1} {:4.0}% of {peak:.1}",
            100.0 * best / peak
        );
    }
}

fn main() {
    let cpu = Cpu::new(Level::best(), 1);
    let mut criterion = Criterion::default().configure_from_args();
    for size @ [rows, depth, columns] in PRODUCTS {
        measure(
            &mut criterion,
            ("gemm", &format!("{rows}x{depth}x{columns}")),
            product(&cpu, size),
        );
    }
    row_kernels(&mut criterion, &cpu);
    attention(&mut criterion, &cpu);
    criterion.final_summary();
    // `cargo test` also runs benchmarks, once each and without this flag.
    if std::env::args().any(|argument| argument == "--bench") {
        let levels = Level::all()
            .into_iter()
            .filter(|level| !matches!(level, Level::Portable(_)));
        for level in levels {
            print_shares_of_peak(&Cpu::new(level, 1));
        }
    }
}
