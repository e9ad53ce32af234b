//! Plans against the plain evaluation.

mod cases;
mod fusion;
mod images;
mod narrow;
mod padding;
mod quantized;
mod sequences;
mod signals;

use super::*;
use crate::error::error;
use crate::random::Random;
use crate::{Builder, DType, Dim, Optimizer, Report, Rules};

fn refuse() -> Arc<Resolver> {
    Arc::new(|op, _| Err(error!(Unsupported, "{}", op.name)))
}

fn plan(graph: &Graph, threads: usize) -> Plan {
    Plan::new(
        graph,
        Settings {
            threads,
            exact: false,
            bf16: false,
        },
        refuse(),
    )
    .unwrap()
}

/// The graph with its fusions and layouts selected, but for the rules that are `skipped`, and no other rewrite.
fn selected(graph: &Graph, skipped: &[&str]) -> (Graph, Report) {
    let mut rules = Rules::builtin();
    let rewrites = [
        "algebra",
        "compose",
        "linear-maps",
        "motion",
        "views",
        "weights",
    ];
    for name in rewrites.iter().chain(skipped) {
        rules = rules.skip(name).unwrap();
    }
    Optimizer::new().rules(rules).optimize(graph).unwrap()
}

/// The names of a plan's steps, views aside.
fn kernel_names(plan: &Plan) -> Vec<String> {
    let mut names = Vec::new();
    for memory::Scheduled { step, .. } in &plan.schedule.steps {
        match step.action {
            step::Action::View(_) | Action::Pick(_) => {}
            step::Action::Run(_) | Action::Search(_) | step::Action::Control(_) => {
                names.push(step.name.clone())
            }
            step::Action::Plain(_) => names.push(format!("plain:{}", step.name)),
        }
    }
    names
}

fn noise(shape: &[usize], random: &mut Random) -> Tensor {
    let values = (0..shape.iter().product()).map(|_| random.unit() as f32 - 0.5);
    Tensor::new(shape, values.collect()).unwrap()
}

#[track_caller]
fn assert_agree(found: &[Tensor], expected: &[Tensor], case: impl std::fmt::Debug) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(
            (found.dtype(), found.shape()),
            (expected.dtype(), expected.shape()),
            "{case:?}"
        );
        if found.dtype() != DType::F32 {
            // The bits of a NaN may differ.
            let numbers = |tensor: &Tensor| format!("{:?}", tensor.widen::<f64>());
            let is_same = found == expected
                || (found.dtype().is_float() && numbers(found) == numbers(expected));
            assert!(is_same, "{case:?}: {found}, not {expected}");
            continue;
        }
        for (found, expected) in found.values::<f32>().iter().zip(&*expected.values::<f32>()) {
            // Sums of up to a few hundred terms, rounded in another order.
            let near =
                expected.is_finite() && (found - expected).abs() <= 2e-5 * (1.0 + expected.abs());
            let same = found == expected || found.is_nan() && expected.is_nan();
            assert!(near || same, "{case:?}: {found}, not {expected}");
        }
    }
}

/// The plan must give the outputs of the plain evaluation, or its error.
#[track_caller]
fn check(graph: &Graph, plan: &Plan, inputs: &[Tensor], case: impl std::fmt::Debug) {
    match (plan.run(inputs), graph.evaluate_plainly(inputs, &*refuse())) {
        (Ok(found), Ok(expected)) => assert_agree(&found, &expected, case),
        (found, expected) => assert_eq!(found, expected, "{case:?}"),
    }
}

/// One layer of a transformer, 24 wide, with 2 heads.
fn transformer() -> Result<Graph> {
    let (mut builder, mut random) = (Builder::new(), Random::new(1));
    let x = builder.input("x", DType::F32, &["B".into(), "S".into(), 24.into()])?;
    let mask = builder.input("mask", DType::F32, &["S".into()])?;
    let mut linear = |builder: &mut Builder, x| {
        let product = builder.op("matmul", (x, noise(&[24, 24], &mut random)))?;
        builder.op("add", (product, noise(&[24], &mut random)))
    };
    let mut heads = Vec::new();
    for _ in 0..3 {
        let projected = linear(&mut builder, x)?;
        let split = builder.op(
            "reshape",
            (projected, [Dim::from("B"), "S".into(), 2.into(), 12.into()]),
        )?;
        heads.push(builder.op("transpose", (split, [0, 2, 1, 3]))?);
    }
    let mixed = builder.op(
        "attention",
        (heads[0], heads[1], heads[2], mask, 0.3, false),
    )?;
    let mixed = builder.op("transpose", (mixed, [0, 2, 1, 3]))?;
    let mixed = builder.op("reshape", (mixed, [Dim::from("B"), "S".into(), 24.into()]))?;
    let projected = linear(&mut builder, mixed)?;
    let sum = builder.op("add", (x, projected))?;
    let vector = noise(&[24], &mut Random::new(2));
    let normal = builder.op("layer-norm", (sum, vector.clone(), vector, 1e-5))?;
    let hidden = linear(&mut builder, normal)?;
    let y = builder.op("gelu", hidden)?;
    builder.output("y", y)?;
    builder.finish()
}

#[test]
fn a_transformer_layer_takes_five_kernels() {
    let (chosen, _) = selected(&transformer().unwrap(), &[]);
    assert_eq!(
        kernel_names(&plan(&chosen, 1)),
        [
            "matmul+bias",
            "attention",
            "matmul+bias+residual",
            "layer-norm",
            "matmul+bias+gelu"
        ]
    );
}

#[test]
fn callers_on_several_threads_share_a_plan_at_any_sizes() {
    let graph = transformer().unwrap();
    let plan = plan(&selected(&graph, &[]).0, 2);
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let (graph, plan) = (&graph, &plan);
            scope.spawn(move || {
                let mut random = Random::new(seed);
                // Outputs are compared only at the end, so a later run must not have written to one.
                let run = |[batch, length]: [usize; 2]| {
                    let inputs = [
                        noise(&[batch, length, 24], &mut random),
                        noise(&[length], &mut random),
                    ];
                    (plan.run(&inputs).unwrap(), inputs)
                };
                for (found, inputs) in [[1, 1], [2, 70], [0, 3], [3, 0], [2, 70], [3, 7]].map(run) {
                    assert_agree(
                        &found,
                        &graph.evaluate_plainly(&inputs, &*refuse()).unwrap(),
                        inputs[0].shape(),
                    );
                }
            });
        }
    });
}

#[test]
fn every_elementwise_op_agrees_in_every_dtype() {
    let numbers = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        2.5,
        -7.0,
        63.0,
        200.0,
        -1e19,
        1e19,
        f64::INFINITY,
        f64::NAN,
    ];
    let ops = crate::op::PRIMITIVES
        .values()
        .filter(|op| op.kind == crate::op::Kind::Elementwise);
    for (op, dtype) in ops.flat_map(|op| DType::ALL.map(|dtype| (op, dtype))) {
        let column = Tensor::narrow(dtype, &[numbers.len(), 1], &numbers).unwrap();
        let row = Tensor::narrow(dtype, &[5], &[1.0, -3.0, 0.5f64.exp(), 7.0, 65.0]).unwrap();
        let inputs = [column, row];
        let mut builder = Builder::new();
        let [a, b] = [("a", &inputs[0]), ("b", &inputs[1])].map(|(name, input)| {
            builder
                .input(name, dtype, &crate::Type::of(input).shape)
                .unwrap()
        });
        let results = match (op.name, op.params.len()) {
            ("cast", _) => DType::ALL.map(|to| builder.op("cast", (a, to))).into(),
            ("where", _) => {
                vec![
                    builder
                        .op("cast", (a, DType::Bool))
                        .and_then(|c| builder.op("where", (c, b, a))),
                ]
            }
            (_, 1) => vec![builder.op(op.name, a)],
            _ => vec![builder.op(op.name, (a, b))],
        };
        // An op refuses the dtypes that it does not take.
        for (index, result) in results.into_iter().flatten().enumerate() {
            builder.output(&format!("y{index}"), result).ok();
        }
        let graph = builder.finish().unwrap();
        check(&graph, &plan(&graph, 1), &inputs, (op.name, dtype));
    }
}
