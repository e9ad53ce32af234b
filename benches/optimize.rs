//! How the time and the memory of optimizing grow with the graph.
//!
//! `cargo bench --bench optimize` times its two halves, and whole runs at 2,000, 20,000 and 200,000
//! nodes. `cargo bench --bench optimize -- ratios` runs each size once, in a process of its own, and
//! prints the growth of time and of peak memory, which it reads from Linux's `/proc`.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use eggshape::{Builder, DType, Dim, Graph, NodeId, Optimizer, Result, Target, Tensor};

type Layer = fn(&mut Network, NodeId) -> Result<NodeId>;

const FAMILIES: [(&str, Layer); 2] = [
    ("chain", Network::chain),
    ("transformer", Network::transformer),
];
const SIZES: [usize; 3] = [2_000, 20_000, 200_000];
const WIDTH: usize = 16;

/// Counts the ops that it adds.
struct Network {
    builder: Builder,
    mask: NodeId,
    nodes: usize,
}

impl Network {
    fn build(layer: Layer, nodes: usize) -> Result<Graph> {
        let mut builder = Builder::new();
        let mut x = builder.input("x", DType::F32, &["B".into(), "S".into(), WIDTH.into()])?;
        let mask = builder.input(
            "mask",
            DType::F32,
            &["B".into(), 1.into(), 1.into(), "S".into()],
        )?;
        let mut network = Self {
            builder,
            mask,
            nodes: 0,
        };
        while network.nodes < nodes {
            x = layer(&mut network, x)?;
        }
        network.builder.output("y", x)?;
        network.builder.finish()
    }

    fn op(&mut self, name: &str, arguments: impl Into<eggshape::Arguments>) -> Result<NodeId> {
        self.nodes += 1;
        self.builder.op(name, arguments)
    }

    /// Applies `name` to `x` and to a constant unlike any other.
    fn weighted(&mut self, name: &str, x: NodeId, shape: &[usize]) -> Result<NodeId> {
        let values =
            (0..shape.iter().product()).map(|at: usize| ((at * 7919 + self.nodes) as f32).sin());
        let weights = self
            .builder
            .constant(Tensor::new(shape, values.collect())?)?;
        self.op(name, (x, weights))
    }

    /// Arithmetic between views that cancel.
    fn chain(&mut self, x: NodeId) -> Result<NodeId> {
        let x = self.op("transpose", (x, [1, 0, 2]))?;
        let x = self.weighted("mul", x, &[WIDTH])?;
        let x = self.op("tanh", x)?;
        let x = self.op("transpose", (x, [1, 0, 2]))?;
        let x = self.weighted("add", x, &[WIDTH])?;
        self.op("relu", x)
    }

    fn linear(&mut self, x: NodeId) -> Result<NodeId> {
        let x = self.weighted("matmul", x, &[WIDTH, WIDTH])?;
        self.weighted("add", x, &[WIDTH])
    }

    fn norm(&mut self, x: NodeId) -> Result<NodeId> {
        let mean = self.op("mean", (x, [2], true))?;
        let centered = self.op("sub", (x, mean))?;
        let x = self.op("pow", (centered, 2))?;
        let x = self.op("mean", (x, [2], true))?;
        let x = self.op("add", (x, 1e-5))?;
        let x = self.op("sqrt", x)?;
        let x = self.op("div", (centered, x))?;
        let x = self.weighted("mul", x, &[WIDTH])?;
        self.weighted("add", x, &[WIDTH])
    }

    fn heads(&mut self, x: NodeId, order: [i32; 4]) -> Result<NodeId> {
        let x = self.linear(x)?;
        let x = self.op(
            "reshape",
            (
                x,
                [Dim::from("B"), "S".into(), 2.into(), (WIDTH / 2).into()],
            ),
        )?;
        self.op("transpose", (x, order))
    }

    /// A layer of BERT, spelled out as exporters do.
    fn transformer(&mut self, x: NodeId) -> Result<NodeId> {
        let q = self.heads(x, [0, 2, 1, 3])?;
        let k = self.heads(x, [0, 2, 3, 1])?;
        let v = self.heads(x, [0, 2, 1, 3])?;
        let y = self.op("matmul", (q, k))?;
        let y = self.op("div", (y, 8f64.sqrt()))?;
        let y = self.op("add", (y, self.mask))?;
        let y = self.op("softmax", (y, 3))?;
        let y = self.op("matmul", (y, v))?;
        let y = self.op("transpose", (y, [0, 2, 1, 3]))?;
        let y = self.op("reshape", (y, [Dim::from("B"), "S".into(), WIDTH.into()]))?;
        let y = self.linear(y)?;
        let x = self.op("add", (x, y))?;
        let x = self.norm(x)?;

        let wide = self.linear(x)?;
        let y = self.op("div", (wide, std::f64::consts::SQRT_2))?;
        let y = self.op("erf", y)?;
        let y = self.op("add", (y, 1))?;
        let y = self.op("mul", (wide, y))?;
        let y = self.op("mul", (y, 0.5))?;
        let y = self.linear(y)?;
        let x = self.op("add", (x, y))?;
        self.norm(x)
    }
}

/// How long it takes to saturate and price the e-graph, and then to extract the result from it.
fn halves(graph: &Graph) -> [Duration; 2] {
    let start = Instant::now();
    let priced = Arc::new(Mutex::new(start));
    let clock = priced.clone();
    // The last call of the cost function marks the end of pricing.
    let target = Target::cpu().cost(move |_, price| {
        *clock.lock().unwrap() = Instant::now();
        Some(price)
    });
    Optimizer::new().target(target).optimize(graph).unwrap();
    let priced = *priced.lock().unwrap();
    [priced - start, priced.elapsed()]
}

fn benchmarks(criterion: &mut Criterion) {
    for (family, layer) in FAMILIES {
        let mut group = criterion.benchmark_group(family);
        group.sample_size(10).sampling_mode(SamplingMode::Flat);
        for (half, name) in ["saturation", "extraction"].into_iter().enumerate() {
            group.bench_function(name, |bencher| {
                let graph = Network::build(layer, SIZES[0]).unwrap();
                bencher.iter_custom(|times| (0..times).map(|_| halves(&graph)[half]).sum());
            });
        }
        for nodes in SIZES {
            let graph = std::cell::LazyCell::new(|| Network::build(layer, nodes).unwrap());
            group.throughput(Throughput::Elements(nodes as u64));
            group.bench_function(BenchmarkId::new("optimize", nodes), |bencher| {
                let graph: &Graph = &graph;
                bencher.iter(|| Optimizer::new().optimize(graph).unwrap());
            });
        }
    }
}

/// Builds and optimizes one graph, and prints the seconds on the CPU and the peak megabytes.
fn once(family: &str, nodes: usize) {
    let layer = FAMILIES.iter().find(|known| known.0 == family).unwrap().1;
    let first_number = |text: &str| {
        text.split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let (_, report) = Optimizer::new()
        .optimize(&Network::build(layer, nodes).unwrap())
        .unwrap();
    assert_eq!(report.stop, eggshape::Stop::Saturated);
    let [times, status] = ["schedstat", "status"]
        .map(|file| std::fs::read_to_string(format!("/proc/self/{file}")).unwrap());
    println!(
        "{} {}",
        first_number(&times) / 1e9,
        first_number(status.split_once("VmHWM:").unwrap().1) / 1024.0
    );
}

fn ratios() {
    for (family, _) in FAMILIES {
        let mut before: Option<[f64; 2]> = None;
        for nodes in SIZES {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let output = command
                .args(["once", family, &nodes.to_string()])
                .output()
                .unwrap();
            assert!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            let text = String::from_utf8(output.stdout).unwrap();
            let [seconds, megabytes] =
                [0, 1].map(|at| text.split_whitespace().nth(at).unwrap().parse().unwrap());
            print!("{family:11} {nodes:6} nodes {seconds:7.2} s {megabytes:5.0} MB");
            if let Some([time, memory]) = before {
                print!("  x{:.1}  x{:.1}", seconds / time, megabytes / memory);
            }
            println!();
            before = Some([seconds, megabytes]);
        }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, family, nodes] if mode == "once" => once(family, nodes.parse().unwrap()),
        [mode, ..] if mode == "ratios" => ratios(),
        _ => benchmarks(&mut Criterion::default().configure_from_args()),
    }
}
