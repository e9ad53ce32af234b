//! Whether all the ways to run a graph give what its plain evaluation does.

use eggshape::{Compiler, DType, ErrorKind, Graph, Loader, Optimizer, Rules, Stop, Target, Tensor};

use super::program::{Program, Sizes, rounding, size_at};
use crate::support::{Random, Scratch};

pub type Inputs = Vec<(String, Tensor)>;

/// One way to get the outputs of a graph.
pub struct Way {
    pub name: &'static str,
    /// Whether it uses the rules that change rounding, and how far a NaN or an infinity spreads.
    rounds: bool,
    pub run: Box<dyn Fn(Inputs) -> eggshape::Result<Vec<Tensor>>>,
}

/// What was compared.
#[derive(Debug, Default)]
pub struct Tally {
    pub runs: usize,
    /// Runs that differed only where the plain evaluation is unstable.
    pub excused: usize,
    /// Graphs that fail at every size that was tried.
    pub never_ran: usize,
    pub exported: usize,
    pub rules: std::collections::BTreeSet<String>,
}

/// The ways to run `graph`. `seed` picks among the settings.
pub fn ways(
    graph: &Graph,
    rules: &Rules,
    seed: u64,
    tally: &mut Tally,
) -> Result<Vec<Way>, String> {
    let failed = |way: &'static str| move |error: eggshape::Error| format!("{way}: {error}");
    let plainly = |name, rounds, graph: Graph| Way {
        name,
        rounds,
        run: Box::new(move |inputs| graph.evaluate(inputs)),
    };
    let compiled = |name, rounds: bool, compiler: Compiler| {
        let model = compiler
            .exact(!rounds)
            .compile(graph)
            .map_err(failed(name))?;
        Ok::<_, String>(Way {
            name,
            rounds,
            run: Box::new(move |inputs| model.run(inputs)),
        })
    };
    let mut optimized = |name, optimizer: Optimizer| match optimizer.optimize(graph) {
        Ok((_, report)) if report.stop != Stop::Saturated => {
            Err(format!("{name}: {}", report.stop))
        }
        Ok((optimized, report)) => {
            tally
                .rules
                .extend(report.rules.into_iter().map(|rule| rule.0));
            Ok(Some(optimized))
        }
        Err(error) if name == "ONNX" && error.kind() == ErrorKind::Target => Ok(None),
        Err(error) => Err(failed(name)(error)),
    };
    let reread = |name, graph: &Graph| {
        Loader::new()
            .rules(rules.clone())
            .parse(&graph.to_string())
            .map_err(failed(name))
    };
    let exact = seed.is_multiple_of(2);

    let mut ways = vec![plainly("evaluation", false, graph.clone())];
    let for_cpu = optimized("optimized text", Optimizer::new().exact(exact))?;
    ways.push(compiled("1 thread", exact, Compiler::new().threads(1))?);
    ways.push(compiled(
        "2 threads",
        !exact,
        Compiler::new().threads(2).optimize(!seed.is_multiple_of(3)),
    )?);
    ways.push(plainly("text", false, reread("text", graph)?));
    ways.push(plainly(
        "optimized text",
        !exact,
        reread("optimized text", &for_cpu.unwrap())?,
    ));
    let target = Target::onnx([13, 17, 18, 21, 23][(seed % 5) as usize]);
    if let Some(exportable) = optimized("ONNX", Optimizer::new().target(target).exact(exact))? {
        let scratch = Scratch::new();
        exportable
            .save(scratch.path("a.onnx"))
            .map_err(failed("ONNX"))?;
        ways.push(plainly(
            "ONNX",
            !exact,
            Graph::load(scratch.path("a.onnx")).map_err(failed("ONNX"))?,
        ));
        tally.exported += 1;
    }
    Ok(ways)
}

/// Compares every way with the program built at fixed sizes, and says how the first one differs.
pub fn check(program: &Program, rules: &Rules, seed: u64, tally: &mut Tally) -> Result<(), String> {
    let random = &mut Random(seed);
    let mut draw = |from: &[i64]| [(); 3].map(|()| random.pick(from));
    let mut tried = vec![
        [1; 3],
        draw(&[0, 0, 1, 2]),
        draw(&[2, 3, 4, 5]),
        [2, 3, 4],
        draw(&[1, 2, 3]),
        [3; 3],
    ];
    tried[3][(seed % 3) as usize] = [9, 17, 6, 33][(seed / 3 % 4) as usize];
    let reference = |sizes| {
        let inputs = program.inputs(sizes)?;
        Some((
            sizes,
            program
                .fixed(sizes, None)
                .ok()?
                .evaluate(inputs.clone())
                .ok()?,
            inputs,
        ))
    };
    let references: Vec<_> = tried.into_iter().filter_map(reference).take(4).collect();
    if references.is_empty() {
        tally.never_ran += 1;
        return Ok(());
    }
    let graph = program
        .graph(rules)
        .map_err(|error| format!("building: {error}"))?;
    let ways = ways(&graph, rules, seed, tally)?;
    for (sizes, wanted, inputs) in references {
        for ((name, ty), real) in graph.outputs().zip(&wanted) {
            let sizes_agree =
                |(dim, &size)| size_at(dim, sizes).is_none_or(|inferred| inferred == size as i64);
            if !ty.is_some_and(|ty| {
                ty.dtype == real.dtype() && ty.shape.iter().zip(real.shape()).all(sizes_agree)
            }) {
                return Err(format!(
                    "inference: {name} is {:?}, not {ty:?}, at {sizes:?}",
                    real.shape()
                ));
            }
        }
        for way in &ways {
            let found = (way.run)(inputs.clone())
                .map_err(|error| format!("{}: {error}, at {sizes:?}", way.name))?;
            tally.runs += 1;
            let Some(first) = difference(&found, &wanted, &[]) else {
                continue;
            };
            let stands = match noisy_runs(program, sizes, &inputs, &wanted) {
                _ if first.starts_with("type") => Some(first),
                Some(noisy)
                    if !((way.rounds || has_complex(program))
                        && overflows(program, sizes, &inputs)) =>
                {
                    difference(&found, &wanted, &noisy)
                }
                _ => None,
            };
            stands.map_or(Ok(()), |difference| {
                Err(format!("{}: {difference}, at {sizes:?}", way.name))
            })?;
            tally.excused += 1;
        }
    }
    Ok(())
}

/// The outputs under other roundings, unless those change a shape or make the run fail.
fn noisy_runs(
    program: &Program,
    sizes: Sizes,
    inputs: &Inputs,
    wanted: &[Tensor],
) -> Option<Vec<Vec<Tensor>>> {
    let run = |seed| {
        program
            .fixed(sizes, Some(&mut Random(seed)))
            .ok()?
            .evaluate(inputs.clone())
            .ok()
    };
    let same_shapes = |found: &Vec<Tensor>| {
        found
            .iter()
            .zip(wanted)
            .all(|(a, b)| a.shape() == b.shape())
    };
    (0..16).map(|seed| run(seed).filter(same_shapes)).collect()
}

/// Which part of a complex number a NaN reaches depends on the formula, or on the kind of transform.
fn has_complex(program: &Program) -> bool {
    let mut live = program
        .steps
        .iter()
        .zip(program.live())
        .filter(|step| step.1);
    live.any(|(step, _)| matches!(step.dtype, DType::C64 | DType::C128))
}

/// Whether any step gives a NaN or an infinity, other than the `-inf` of a mask.
fn overflows(program: &Program, sizes: Sizes, inputs: &Inputs) -> bool {
    let live = program.live();
    let outputs = (0..live.len()).filter(|&at| live[at]).collect();
    let all = Program {
        outputs,
        ..program.clone()
    }
    .fixed(sizes, None)
    .and_then(|all| all.evaluate(inputs.clone()));
    all.unwrap()
        .iter()
        .flat_map(numbers)
        .any(|number| number.is_nan() || number == f64::INFINITY)
}

/// The elements, or the parts of complex ones.
fn numbers(tensor: &Tensor) -> Vec<f64> {
    let wide = if matches!(tensor.dtype(), DType::C64 | DType::C128) {
        DType::C128
    } else {
        DType::F64
    };
    tensor
        .cast(wide)
        .unwrap()
        .bytes()
        .as_chunks()
        .0
        .iter()
        .map(|bytes| f64::from_le_bytes(*bytes))
        .collect()
}

/// The first element that is further from `wanted` than rounding, and than the `noisy` runs explain.
pub fn difference(found: &[Tensor], wanted: &[Tensor], noisy: &[Vec<Tensor>]) -> Option<String> {
    let types = |tensors: &[Tensor]| {
        tensors
            .iter()
            .map(|x| (x.dtype(), x.shape().to_vec()))
            .collect::<Vec<_>>()
    };
    if types(found) != types(wanted) {
        return Some(format!(
            "types {:?} in place of {:?}",
            types(found),
            types(wanted)
        ));
    }
    let distance = |a: f64, b: f64| match (a - b).abs() {
        _ if a == b || (a.is_nan() && b.is_nan()) => 0.0,
        distance => {
            if distance.is_nan() {
                f64::INFINITY
            } else {
                distance
            }
        }
    };
    for (output, (found, wanted)) in found
        .iter()
        .zip(wanted)
        .enumerate()
        .filter(|(_, (a, b))| a != b)
    {
        let (unit, width) = (rounding(wanted.dtype()), wanted.dtype().size());
        let noisy: Vec<_> = noisy.iter().map(|run| numbers(&run[output])).collect();
        // A sum that cancels keeps the error of its terms, which are like the other sums. Masks do not count.
        let typical = numbers(wanted)
            .iter()
            .map(|x| x.abs() / 8.0)
            .filter(|&x| x < 1e4)
            .fold(1.0, f64::max);
        for (at, (a, b)) in numbers(found).into_iter().zip(numbers(wanted)).enumerate() {
            let spread = noisy
                .iter()
                .map(|run| distance(run[at], b))
                .fold(0.0, f64::max);
            let agrees = match unit {
                // Vector functions and long sums are good to a few dozen roundings; halves are computed in `f32`.
                Some(unit) => {
                    let scale = if b.is_finite() {
                        b.abs().max(typical)
                    } else {
                        0.0
                    };
                    distance(a, b) <= (64.0 * unit).min(4e-3) * scale + 8.0 * spread
                }
                None => {
                    spread > 0.0
                        || found.bytes()[at * width..][..width]
                            == wanted.bytes()[at * width..][..width]
                }
            };
            if !agrees {
                return Some(format!(
                    "number {at} of output {output} is {a:e} in place of {b:e}"
                ));
            }
        }
    }
    None
}
