//! What a program that embeds the library needs: bytes for files, its own memory, and a way to stop.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use eggshape::{
    DeclaredDim, ErrorKind, Graph, Loader, Optimizer, Result, Rules, Tensor, cancellable,
};

use crate::support::data;

#[test]
fn a_model_goes_through_bytes_with_its_metadata() -> Result<()> {
    let path = data("edge/metadata_kept/model.onnx");
    let from_file = Graph::load(&path)?;
    let from_bytes = Loader::new().decode_onnx(std::fs::read(&path).unwrap())?;
    let again = Loader::new().decode_onnx(from_bytes.to_onnx()?)?;
    assert_eq!(from_file.compare(&again)?.difference, None);

    let metadata = again.metadata();
    assert!(!metadata.properties.is_empty());
    assert_eq!(metadata.properties, from_file.metadata().properties);
    let declared = metadata.declared_shape(again.inputs()[0].name()).unwrap();
    assert!(matches!(declared[0], DeclaredDim::Named(_)), "{declared:?}");
    Ok(())
}

#[test]
fn bytes_that_are_not_a_whole_model_are_refused() {
    let external = std::fs::read(data("edge/external_data/model.onnx")).unwrap();
    let cases = [
        (Vec::new(), "empty"),
        (b"<HTML>".to_vec(), "web page"),
        (external[..40].to_vec(), "cut short"),
        (external, "its own file"),
    ];
    for (bytes, message) in cases {
        let error = Loader::new().decode_onnx(bytes).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn a_run_borrows_its_inputs_and_hands_over_its_outputs() -> Result<()> {
    let model =
        Graph::parse("(graph 1) (input x f32 N) (let y (neg x)) (output x y)")?.compile()?;
    let samples: Arc<[f32]> = Arc::new([1.0, 2.0]);
    let x = Tensor::from_owner(&[2], Arc::clone(&samples))?;
    let [same, negated] = model.run([("x", x)])?.try_into().unwrap();
    assert_eq!(same.as_slice::<f32>()?.as_ptr(), samples.as_ptr());
    assert_eq!(*negated.as_slice::<f32>()?, [-1.0, -2.0]);
    assert!(negated.as_slice::<i32>().is_err());

    let address = negated.bytes().as_ptr();
    assert_eq!(negated.into_bytes()?.as_ptr(), address);
    same.into_bytes()?.fill(0);
    assert_eq!(*samples, [1.0, 2.0]);
    assert_eq!(Arc::strong_count(&samples), 1);
    Ok(())
}

/// Does `work`, and says to stop when it is asked for the `last` time.
fn stopped_at<T>(last: usize, work: impl FnOnce() -> Result<T>) -> Option<ErrorKind> {
    let asked = Rc::new(Cell::new(0));
    let count = Rc::clone(&asked);
    let should_stop = move || count.replace(count.get() + 1) + 1 == last;
    let outcome = cancellable(should_stop, work);
    assert!(asked.get() <= last, "asked again after it said to stop");
    outcome.err().map(|error| error.kind())
}

#[test]
fn an_optimization_can_be_cancelled_at_any_point() -> Result<()> {
    let rules =
        Rules::builtin().with_text("mine", "(rule grow (sin ?x) => (neg (sin (neg ?x))))")?;
    let graph = Graph::parse(
        "(graph 1) (input x f32 N 3) (let y (sin (mean x (list 1) false))) (output y)",
    )?;
    let optimizer = Optimizer::new().rules(rules);
    let mut last = 1;
    while let Some(kind) = stopped_at(last, || optimizer.optimize(&graph)) {
        assert_eq!(kind, ErrorKind::Cancelled);
        last += last.div_ceil(2);
    }
    assert!(last > 10, "it asked only {last} times");
    Ok(())
}

#[test]
fn an_endless_loop_can_be_cancelled_and_its_model_runs_again() -> Result<()> {
    let graph = Graph::load(data("edge/loop_captures_outer/model.onnx"))?;
    let model = graph.compile()?;
    let inputs = |trips: i64| {
        let x = Tensor::new(&[1], vec![1f32]).unwrap();
        [("x", x), ("trips", Tensor::scalar(trips))]
    };
    for last in [1, 2, 3, 100] {
        let cancelled = Some(ErrorKind::Cancelled);
        assert_eq!(stopped_at(last, || model.run(inputs(i64::MAX))), cancelled);
        assert_eq!(
            stopped_at(last, || graph.evaluate(inputs(i64::MAX))),
            cancelled
        );
        assert_eq!(model.run(inputs(2))?, graph.evaluate(inputs(2))?);
    }
    Ok(())
}
