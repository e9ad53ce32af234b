//! eggshape inside a compiler that has an IR of its own, and a chip with one fused instruction.
//!
//! It converts a program to a graph, optimizes that for the chip, walks the result back into the IR,
//! and runs it with its own kernel for the fused instruction. Try `cargo run --example embed`.

use std::collections::HashMap;
use std::error::Error;

use eggshape::{
    Builder, Compiler, DType, Graph, Kernel, KernelCall, Optimizer, Rules, Target, Tensor,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// An instruction of the toy IR. Its operands are the numbers of earlier ones, and the last is the result.
#[derive(Debug, PartialEq)]
enum Instruction {
    Input {
        features: usize,
    },
    Weights(Tensor),
    Product(usize, usize),
    Add(usize, usize),
    Multiply(usize, usize),
    Exp(usize),
    Negate(usize),
    Divide(usize, usize),
    /// `silu(x w + b)`, which the chip has as one instruction.
    DenseSilu(usize, usize, usize),
}

/// The fused instruction's meaning, and where it can stand.
const RULES: &str = "
(op (dense-silu ?x ?w ?bias) => (silu (add (matmul ?x ?w) ?bias)))

(rule fuse-dense-silu (silu (add (matmul ?x ?w) ?bias)) => (dense-silu ?x ?w ?bias)
  (when (= (rank ?x) 2) (= (rank ?w) 2) (= (shape ?bias) (list (dim ?w 1))))
  (example ((x f32 N 3) (w f32 3 2) (b f32 2)) (silu (add (matmul x w) b)) => (dense-silu x w b)))
";

/// The chip. Its fused instruction needs weights that are known ahead.
fn chip() -> Target {
    Target::new("chip", |op| match op.name() {
        "dense-silu" if op.is_constant(1) => Some(10.0),
        "matmul" => Some(10.0),
        "add" | "mul" | "div" | "neg" | "exp" => Some(2.0),
        _ => None,
    })
}

/// A layer whose output is scaled, and whose activation is spelled out.
fn program() -> Result<Vec<Instruction>> {
    use Instruction::*;
    Ok(vec![
        Input { features: 3 },
        Weights(Tensor::new(
            &[3, 2],
            vec![0.5f32, -1.0, 2.0, 0.25, -0.75, 1.5],
        )?),
        Weights(Tensor::new(&[2], vec![0.1f32, -0.2])?),
        Weights(Tensor::scalar(0.5f32)),
        Weights(Tensor::scalar(1f32)),
        Product(0, 1),
        Multiply(5, 3),
        Add(6, 2),
        Negate(7),
        Exp(8),
        Add(9, 4),
        Divide(7, 10),
    ])
}

fn to_graph(program: &[Instruction], rules: &Rules) -> Result<Graph> {
    let mut builder = Builder::with_rules(rules);
    let mut ids = Vec::new();
    for (number, instruction) in program.iter().enumerate() {
        let name = format!("v{number}");
        let id = match *instruction {
            Instruction::Input { features } => {
                builder.input(&name, DType::F32, &["batch".into(), features.into()])?
            }
            Instruction::Weights(ref data) => builder.constant(data.clone())?,
            Instruction::Product(a, b) => builder.op("matmul", (ids[a], ids[b]))?,
            Instruction::Add(a, b) => builder.op("add", (ids[a], ids[b]))?,
            Instruction::Multiply(a, b) => builder.op("mul", (ids[a], ids[b]))?,
            Instruction::Divide(a, b) => builder.op("div", (ids[a], ids[b]))?,
            Instruction::Exp(x) => builder.op("exp", ids[x])?,
            Instruction::Negate(x) => builder.op("neg", ids[x])?,
            Instruction::DenseSilu(x, w, b) => {
                builder.op("dense-silu", (ids[x], ids[w], ids[b]))?
            }
        };
        builder.set_name(id, &name)?;
        ids.push(id);
    }
    builder.output("result", *ids.last().ok_or("the program is empty")?)?;
    Ok(builder.finish()?)
}

fn from_graph(graph: &Graph) -> Result<Vec<Instruction>> {
    let mut program = Vec::new();
    let mut numbers = HashMap::new();
    for node in graph.nodes() {
        let operands: Vec<usize> = node.operands().iter().map(|id| numbers[id]).collect();
        let instruction = match (node.op(), &operands[..], node.constant()) {
            ("input", ..) => {
                let features = node.ty().and_then(|ty| ty.shape.last()?.as_int());
                Instruction::Input {
                    features: features.ok_or("an input has no fixed width")?.try_into()?,
                }
            }
            (.., Some(data)) => Instruction::Weights(data.clone()),
            ("matmul", &[a, b], _) => Instruction::Product(a, b),
            ("add", &[a, b], _) => Instruction::Add(a, b),
            ("mul", &[a, b], _) => Instruction::Multiply(a, b),
            ("div", &[a, b], _) => Instruction::Divide(a, b),
            ("exp", &[x], _) => Instruction::Exp(x),
            ("neg", &[x], _) => Instruction::Negate(x),
            ("dense-silu", &[x, w, b], _) => Instruction::DenseSilu(x, w, b),
            (other, ..) => return Err(format!("the chip has no `{other}`").into()),
        };
        println!(
            "v{} = {instruction:?}, from {:?} by {:?}",
            program.len(),
            node.source_names(),
            node.rules()
        );
        numbers.insert(node.id(), program.len());
        program.push(instruction);
    }
    Ok(program)
}

fn dense_silu(call: &KernelCall) -> Result<Tensor> {
    let [x, weights, bias] = call.operands() else {
        return Err("expected three operands".into());
    };
    let depth = x.shape()[1];
    let x = x.as_slice::<f32>()?;
    let weights = weights.as_slice::<f32>()?;
    let bias = bias.as_slice::<f32>()?;
    let mut result = Vec::new();
    for row in 0..call.shape()[0] {
        for (column, &bias_term) in bias.iter().enumerate() {
            let term = |k: usize| x[row * depth + k] * weights[k * bias.len() + column];
            let sum = bias_term + (0..depth).map(term).sum::<f32>();
            result.push(sum / (1.0 + (-sum).exp()));
        }
    }
    Ok(Tensor::new(call.shape(), result)?)
}

/// Fails unless the program becomes one fused instruction that gives the same result.
pub fn main() -> Result<()> {
    let rules = Rules::builtin().with_text("chip.rules", RULES)?;
    assert!(rules.check().all(|finding| finding.passed()));

    let original = to_graph(&program()?, &rules)?;
    let (optimized, report) = Optimizer::new().target(chip()).optimize(&original)?;
    println!("cost {:.0} -> {:.0}", report.cost_before, report.cost_after);

    // The scale has gone into the weights, and all else into the fused instruction.
    let lowered = from_graph(&optimized)?;
    assert_eq!(lowered.last(), Some(&Instruction::DenseSilu(0, 1, 2)));

    let graph = to_graph(&lowered, &rules)?;
    let kernel = Kernel::new("dense-silu", dense_silu);
    kernel.check(&graph)?;
    let model = Compiler::new().kernel(kernel).plan(&graph)?;

    let inputs = original.sample_inputs(&[("batch", 5)], 0)?;
    let steps = model.profile(inputs.clone())?.steps();
    assert_eq!(
        Vec::from_iter(steps.iter().map(|step| &step.name)),
        ["dense-silu"]
    );
    let found = model.run(inputs.clone())?;
    let wanted = original.evaluate(inputs)?;
    assert_eq!(found[0].difference(&wanted[0])?, None);
    println!("{:?}", found[0]);
    Ok(())
}
