//! A program that uses every public item of the release. Types are spelled out, so that a changed
//! signature fails to compile.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use eggshape::{
    Arguments, Builder, Candidate, Comparison, Compiler, Constraint, DType, Dim, Element, Error,
    ErrorKind, Finding, Graph, Input, Loader, Model, NodeId, Optimizer, Profile, Report, Result,
    RuleInfo, Rules, Saver, Stop, Target, Tensor, Type, Verdict, save_npz,
};

const MODEL: &str =
    "(graph 1) (input x f32 N 2) (input scale f32 (default (const f32 (list) (list 2.0))))
    (let hidden (neg (neg x))) (let y (mul hidden scale)) (output y)";

fn x() -> Result<[(&'static str, Tensor); 1]> {
    Ok([("x", Tensor::new(&[1, 2], vec![1f32, 2.0])?)])
}

/// Compiles only if each type has these traits.
macro_rules! implements {
    ($($type:ty),+ => $($traits:tt)+) => {
        const _: () = {
            const fn has<T: $($traits)+>() {}
            $(has::<$type>();)+
        };
    };
}

implements!(Arguments, Comparison, Compiler, Constraint, DType, Dim, Error, ErrorKind, Finding, Graph,
    Input, Loader, NodeId, Optimizer, Profile, Report, RuleInfo, Rules, Saver, Stop, Target, Tensor,
    Type, Verdict => Clone + Debug + Send + Sync + Unpin + 'static);
implements!(Model => Debug + Send + Sync + 'static);
implements!(Builder => Default + Send);
implements!(Arguments, Compiler, Dim, Loader, Optimizer, Rules, Saver, Target => Default);
implements!(DType, Dim, Error, Finding, Graph, Profile, Stop, Target, Tensor, Type => Display);
implements!(DType, Dim, ErrorKind, NodeId, Tensor, Type, Verdict => Eq + Hash);
implements!(Constraint, Error, Stop => Eq);
implements!(DType, ErrorKind, NodeId, Verdict => Copy);
implements!(DType, Dim, NodeId => Ord);
implements!(Error => std::error::Error);
implements!(f32, f64, i8, u8, i16, u16, i32, u32, i64, u64, bool => Element);

#[test]
fn tensors() -> Result<()> {
    let tensor: Tensor = Tensor::new::<i16>(&[2, 1], vec![1, -1])?;
    let shape: &[usize] = tensor.shape();
    let bytes: &[u8] = tensor.bytes();
    assert_eq!((shape, bytes), (&[2, 1][..], &[1, 0, 255, 255][..]));
    assert_eq!((tensor.len(), tensor.is_empty()), (2usize, false));
    assert_eq!(tensor.dtype(), <i16 as Element>::DTYPE);
    assert_eq!(
        Tensor::from_bytes(DType::I16, shape, bytes.to_vec())?,
        tensor
    );
    assert_eq!(tensor.cast(DType::F64)?.to_vec::<f64>()?, [1.0, -1.0]);

    let difference: Option<String> = Tensor::scalar(1f32).difference(&Tensor::scalar(2f32))?;
    assert!(difference.is_some());
    assert_eq!(
        Tensor::scalar(1f32).difference(&Tensor::scalar(1.0001f32))?,
        None
    );

    use DType::*;
    let dtypes = [
        F16, F32, F64, C64, C128, I8, U8, I16, U16, I32, U32, I64, U64, Bool,
    ];
    let names: [&'static str; 14] = dtypes.map(DType::name);
    assert_eq!(
        names.join(" "),
        "f16 f32 f64 c64 c128 i8 u8 i16 u16 i32 u32 i64 u64 bool"
    );
    assert_eq!(
        dtypes.map(DType::size),
        [2usize, 4, 8, 8, 16, 1, 1, 2, 2, 4, 4, 8, 8, 1]
    );
    Ok(())
}

#[test]
fn tensor_files() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let tensor = Tensor::scalar(true);
    save_npz(folder.path().join("a.npz"), [("flag", &tensor)])?;
    let file = std::fs::File::open(folder.path().join("a.npz")).unwrap();
    zip::ZipArchive::new(file)
        .unwrap()
        .extract(&folder)
        .unwrap();

    let path = folder.path().join("flag.npy");
    assert_eq!(Tensor::load(&path)?, tensor);
    let named: (Option<String>, Tensor) = Tensor::load_named(path)?;
    assert_eq!(named, (None, tensor));
    Ok(())
}

#[test]
fn dims() -> Result<()> {
    let n: Dim = Dim::symbol("n");
    let two = Dim::from(2i32);
    assert_eq!(
        [Dim::from("n"), Dim::from(2i64), Dim::from(2usize)],
        ["n".parse()?, two.clone(), two.clone()]
    );
    assert_eq!((two.as_int(), n.as_int()), (Some(2i64), None));
    let pair = [n.clone(), two.clone()];
    let dims: [Dim; 12] = [
        &n + &two,
        n.clone() - &two,
        &n * 3,
        n.clone() + "n",
        -&n,
        -n.clone(),
        pair.iter().sum(),
        pair.iter().product(),
        n.floor_div(&two),
        n.modulo(&two),
        n.minimum(&two),
        n.maximum(&two),
    ];
    let values = dims.map(|dim| dim.evaluate(&|_: &str| Some(7i64)).unwrap());
    assert_eq!(values, [9, 5, 21, 14, -7, -7, 9, 14, 3, 1, 2, 7]);
    Ok(())
}

#[test]
fn building() -> Result<()> {
    let rules = Rules::builtin().with_text("mine", "(op (twice ?x) => (add ?x ?x))")?;
    assert!(Builder::new().op("twice", (1.0,)).is_err());
    let mut builder = Builder::with_rules(&rules);
    let x: NodeId = builder.input("x", DType::F32, &["N".into(), 2.into()])?;
    builder.assume("N <= 4")?;
    let ten: NodeId = builder.constant(Tensor::scalar(10f32))?;
    let y = builder.op("twice", x)?;
    let y = builder.op("add", (y, ten))?;
    let y = builder.op("mul", Arguments::default().and(y).and(0.5f64))?;
    let y = builder.op("sub", (y, Tensor::scalar(1f32)))?;
    let y = builder.op("div", (y, 1f32))?;
    let y = builder.op("concat", (vec![y, y], 0usize))?;
    let y = builder.op("slice", (y, 0i32, 0i64, &Dim::from("N"), Dim::from(1)))?;
    let y = builder.op("transpose", (y, &[1, 0][..]))?;
    let y = builder.op("mean", (y, [0], false))?;
    let y = builder.op("cast", (y, DType::F64))?;
    builder.op("fft-r2c", (y, [0], "backward", true))?;
    let y = builder.op("neg", (y,))?;
    let ty: &Type = builder.type_of(y).unwrap();
    let fields: (DType, &Vec<Dim>) = (ty.dtype, &ty.shape);
    assert_eq!(fields, (DType::F64, &vec!["N".into()]));
    builder.output("y", y)?;
    let graph: Graph = builder.finish()?;
    assert_eq!(graph.evaluate(self::x()?)?[0].to_vec::<f64>()?, [-5.5]);
    Ok(())
}

#[test]
fn questions_about_a_graph() -> Result<()> {
    let graph: Graph = Loader::new().assume("N <= 8").parse(MODEL)?;
    let inputs: &[Input] = graph.inputs();
    let declared: (&str, Option<DType>, Option<&[Dim]>) =
        (inputs[1].name(), inputs[1].dtype(), inputs[1].shape());
    assert_eq!(declared, ("scale", Some(DType::F32), Some(&[][..])));
    assert_eq!(inputs[1].default(), Some(&Tensor::scalar(2f32)));

    let outputs: Vec<(&str, Option<&Type>)> = graph.outputs().collect();
    assert_eq!(graph.tensors().last(), Some(outputs[0]));
    assert_eq!((graph.outputs().len(), graph.tensors().len()), (1, 4));
    let counts: Vec<(String, usize)> = graph.op_counts();
    assert_eq!(counts, [("neg".into(), 2), ("mul".into(), 1)]);

    let constraints: &[Constraint] = graph.constraints();
    let check: String = constraints[0].check();
    let source: &str = constraints[0].source();
    assert!(check == "N <= 8" && source.contains("N <= 8"));
    let truth = |verdict: Verdict| match verdict {
        Verdict::Proved => Some(true),
        Verdict::Refuted => Some(false),
        Verdict::Unknown => None,
    };
    assert_eq!(truth(graph.holds("N < 9")?), Some(true));
    assert_eq!(graph.are_equal(&"N".into(), &9.into()).known(), Some(false));
    assert_eq!(
        [Verdict::from(true), !Verdict::Proved],
        [Verdict::Proved, Verdict::Refuted]
    );
    assert_eq!(graph.simplest(&"min(N, 9)".parse()?), "N".into());

    let samples: Vec<(String, Tensor)> = graph.sample_inputs(&[("N", 3usize)], 1u64)?;
    assert_eq!(samples[0].1.shape(), [3, 2]);
    Ok(())
}

#[test]
fn saving_and_loading() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let graph = Graph::parse(&Graph::parse(MODEL)?.to_string())?;
    graph.save(folder.path().join("m.graph"))?;
    let saver: Saver = Saver::new().external_data(true);
    let () = saver.save(&graph, folder.path().join("m.onnx"))?;
    for other in [
        Graph::load(folder.path().join("m.onnx"))?,
        graph.through_onnx()?,
    ] {
        assert_eq!(other.opset(), 18i64);
        let comparison: Comparison = graph.compare(&other)?;
        let found: (Option<String>, Vec<String>) = (comparison.difference, comparison.random);
        assert_eq!(found, (None, Vec::new()));
        assert!(comparison.runs > 0usize);
    }

    let loader: Loader = Loader::new()
        .rules(Rules::default())
        .input_shape("x", &["M".into(), 2.into()])
        .dim("M", 5usize)
        .freeze_initializers(true)
        .outputs(["hidden", "y"]);
    let changed = loader.load(folder.path().join("m.graph"))?;
    let (name, ty) = changed.outputs().next().unwrap();
    assert_eq!((name, &*ty.unwrap().to_string()), ("hidden", "f32[5, 2]"));
    assert_eq!(changed.inputs().len(), 1);
    Ok(())
}

#[test]
fn optimizing() -> Result<()> {
    let priced = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&priced);
    let cost = move |op: &Candidate, usual: f64| -> Option<f64> {
        if op.name() == "mul" {
            let operands: Vec<Option<&Type>> = op.operands().collect();
            let result: &Type = op.result()?;
            let shape: Vec<f64> = op.typical_shape(result);
            seen.fetch_or(
                operands.len() == 2 && shape.get(1) == Some(&2.0),
                Ordering::Relaxed,
            );
        }
        Some(usual)
    };
    let target: Target = Target::cpu()
        .without(["exp"])
        .only(["mul", "neg", "reshape"])
        .no_scalars()
        .cost(cost);
    let optimizer: Optimizer = Optimizer::new()
        .rules(Rules::builtin().with_text("mine", "(rule unused (sin (sin (sin ?x))) => ?x)")?)
        .target(target)
        .exact(true)
        .lower_only(false)
        .explain(true)
        .why_not("unused");
    let graph = Graph::parse(MODEL)?;
    let (result, report): (Graph, Report) = optimizer.optimize(&graph)?;
    assert!(priced.load(Ordering::Relaxed));
    assert!(result.op_counts().iter().all(|(op, _)| op != "neg"));

    assert!(
        !matches!(report.stop, Stop::NodeBudget(ref rule) | Stop::Iterations(ref rule) if !String::is_empty(rule))
    );
    assert_eq!(report.stop, Stop::Saturated);
    let sizes: [usize; 2] = [report.iterations, report.enodes];
    let costs: [f64; 2] = [report.cost_after, report.cost_before];
    let rules: Vec<(String, usize)> = report.rules;
    let texts: [Option<String>; 2] = [report.explanation, report.why_not];
    assert!(
        !sizes.contains(&0) && costs.is_sorted() && !rules.is_empty() && !texts.contains(&None)
    );

    let (portable, _) = Optimizer::new()
        .target(Target::onnx(13i64))
        .optimize(&graph)?;
    assert_eq!(portable.op_counts(), [("onnx.Mul".into(), 1)]);
    Ok(())
}

#[test]
fn running() -> Result<()> {
    let graph = Graph::parse(MODEL)?;
    let compiler: Compiler = Compiler::new().threads(2usize).exact(true).optimize(false);
    let models: [Model; 2] = [graph.compile()?, compiler.compile(&graph)?];
    for model in &models {
        let inputs: &[Input] = model.inputs();
        let names: &[String] = model.output_names();
        assert_eq!((inputs.len(), &*names[0]), (2, "y"));
        let outputs: Vec<Tensor> = model.run::<&str>(x()?)?;
        assert_eq!(outputs[0].to_vec::<f32>()?, [2.0, 4.0]);
    }
    let profile: Profile = models[0].profile(x()?)?;
    assert!(profile.to_string().contains("mul"));
    Ok(())
}

#[test]
fn rules() -> Result<()> {
    let text =
        "; Not so.\n(rule undo (exp (log ?x)) => ?x (rounds))\n(rule same (neg (neg ?x)) => ?x)";
    let rules: Rules = Rules::builtin()
        .with_files(Vec::<&Path>::new())?
        .with_text("mine.rules", text)?;
    assert!(rules.reference().contains("(matmul a b)"));

    let forms: Vec<RuleInfo> = rules.clone().skip("undo")?.list();
    let undo = forms.into_iter().rfind(|form| form.name == "undo").unwrap();
    let texts: [String; 3] = [undo.name, undo.file, undo.comment];
    assert_eq!(texts, ["undo", "mine.rules", "Not so."]);
    let fields: (&'static str, usize, bool, bool) =
        (undo.form, undo.line, undo.rounds, undo.skipped);
    assert_eq!(fields, ("rule", 2, true, true));

    let wrong: Finding = rules.check().next().unwrap();
    assert!(wrong.failed() && !wrong.passed());
    let counterexample: Option<String> = wrong.counterexample;
    Graph::parse(&counterexample.unwrap())?;
    let right: Finding = rules.check_only("same").next().unwrap();
    assert!(right.passed() && right.instances > 0usize);
    let fields: (String, String, Vec<String>) = (right.name, right.place, right.failures);
    assert_eq!(fields, ("same".into(), "mine.rules:3".into(), Vec::new()));
    Ok(())
}

#[test]
fn errors() -> Result<()> {
    fn kind<T>(result: Result<T, Error>) -> Option<ErrorKind> {
        result.err().map(|error| error.kind())
    }
    let graph = Graph::parse(MODEL)?;
    let parse = |body: &str| Graph::parse(&format!("(graph 1) (input x i32 2) {body} (output y)"));
    let zeros = [("x", Tensor::new(&[2], vec![0i32; 2])?)];
    let nothing_useful = Optimizer::new().target(Target::cpu().only(["exp"]));
    let cases = [
        (ErrorKind::Io, kind(Graph::load("missing.onnx"))),
        (
            ErrorKind::Model,
            kind(parse("(let y (transpose x (list 1 0)))")),
        ),
        (
            ErrorKind::Rules,
            kind(Rules::builtin().with_text("mine", "(rule")),
        ),
        (
            ErrorKind::Contradiction,
            kind(Loader::new().dim("N", 1).dim("N", 2).parse(MODEL)),
        ),
        (
            ErrorKind::Unsupported,
            kind(parse("(let y (vendor.Op x))")?.compile()),
        ),
        (ErrorKind::Target, kind(nothing_useful.optimize(&graph))),
        (ErrorKind::Input, kind(graph.compile()?.run(zeros.clone()))),
        (
            ErrorKind::Run,
            kind(parse("(let y (div 1 x))")?.compile()?.run(zeros)),
        ),
        (ErrorKind::Limit, kind(Tensor::new(&[1; 33], vec![0u8]))),
    ];
    for (wanted, found) in cases {
        assert_eq!(found, Some(wanted));
    }
    Ok(())
}
