//! Typical sizes, `bf16` runs, and models that are written in `f16`.

use eggshape::{Builder, Compiler, DType, Graph, Optimizer, Precision, Target, Tensor};

fn weights(rows: usize, columns: usize, scale: f32) -> Tensor {
    let values = (0..rows * columns).map(|at| scale * ((at * 37 % 101) as f32 / 50.0 - 1.0));
    Tensor::new(&[rows, columns], values.collect()).unwrap()
}

/// Three layers as ONNX. The second gives about `gain`, and a huge mask comes before a softmax.
fn layers(gain: f32) -> eggshape::Result<Graph> {
    let mut builder = Builder::new();
    let x = builder.input("x", DType::F32, &["N".into(), 16.into()])?;
    let hidden = builder.input("hidden", DType::Bool, &[16.into()])?;
    let y = builder.op("matmul", (x, weights(16, 16, 0.3)))?;
    let y = builder.op("relu", y)?;
    let y = builder.op("matmul", (y, weights(16, 16, gain)))?;
    let y = builder.op("tanh", y)?;
    let lowest = builder.constant(Tensor::scalar(f32::MIN))?;
    let y = builder.op("where", (hidden, lowest, y))?;
    let y = builder.op("softmax", (y, 1))?;
    let y = builder.op("matmul", (y, weights(16, 4, 1.0)))?;
    builder.output("y", y)?;
    let optimizer = Optimizer::new().target(Target::onnx(17));
    optimizer.optimize(&builder.finish()?)?.0.through_onnx()
}

#[test]
fn a_model_in_f16_keeps_its_interface_and_what_would_overflow() {
    // The mask keeps Where and Softmax in f32. Large sums keep their product and Tanh too.
    for (gain, kept) in [(1.0, "2 of"), (3e4, "4 of")] {
        let model = layers(gain).unwrap();
        let halved = model.to_f16(&[]).unwrap();
        assert!(halved.notes[0].starts_with(kept), "{:?}", halved.notes);
        assert!(halved.graph.to_onnx().unwrap().len() < model.to_onnx().unwrap().len());

        let halved = halved.graph.through_onnx().unwrap();
        for hidden in [vec![true; 16], (0..16).map(|at| at % 3 == 0).collect()] {
            let inputs = [
                ("x", weights(3, 16, 1.0)),
                ("hidden", Tensor::new(&[16], hidden).unwrap()),
            ];
            let wanted = model.evaluate(inputs.clone()).unwrap().remove(0);
            let found = halved.evaluate(inputs).unwrap().remove(0);
            assert_eq!(found.dtype(), DType::F32);
            let [found, wanted] = [found, wanted].map(|y| y.cast(DType::F16).unwrap());
            assert_eq!(found.difference(&wanted), Ok(None), "at a gain of {gain}");
        }
    }
}

#[test]
fn given_inputs_show_overflows_that_made_up_ones_do_not() {
    let inputs = [
        ("x".to_owned(), weights(3, 16, 1e5)),
        (
            "hidden".to_owned(),
            Tensor::new(&[16], vec![false; 16]).unwrap(),
        ),
    ];
    let model = layers(1.0).unwrap();
    let has_nan = |given| {
        model
            .to_f16(given)
            .unwrap()
            .graph
            .evaluate(inputs.clone())
            .unwrap()[0]
            .has_nan()
    };
    assert!(has_nan(&[]) && !has_nan(&inputs));
}

#[test]
fn typical_sizes_set_the_price_and_must_exist() {
    let graph =
        Graph::parse("(graph 1) (input x f32 B S 4096) (let y (exp x)) (output y)").unwrap();
    let price = |optimizer: Optimizer| {
        optimizer
            .optimize(&graph)
            .map(|(_, report)| report.cost_after)
    };
    let one_token = price(Optimizer::new().typical_size("B", 1).typical_size("S", 1));
    assert!(100.0 * one_token.unwrap() < price(Optimizer::new()).unwrap());
    let error = price(Optimizer::new().typical_size("T", 1)).unwrap_err();
    assert!(
        error.to_string().contains("no input has a size `T`"),
        "{error}"
    );
}

#[test]
fn bf16_changes_results_just_where_the_cpu_has_it() {
    let model = layers(1.0).unwrap();
    let run = |compiler: Compiler| {
        let inputs = model.sample_inputs(&[("N", 5)], 1).unwrap();
        let hidden = (
            "hidden".to_owned(),
            Tensor::new(&[16], vec![false; 16]).unwrap(),
        );
        compiler
            .compile(&model)
            .unwrap()
            .run([inputs[0].clone(), hidden])
            .unwrap()
    };
    let is_changed = run(Compiler::new().precision(Precision::Bf16)) != run(Compiler::new());
    assert_eq!(is_changed, Precision::Bf16.is_available());
}
