"""What goes into a run and what comes out."""

import gc
import sys

import numpy as np
import onnx
import pytest

import eggshape
from models import assert_close, counter, dense, floats, parse, session

TWICE = parse("m (float[A, B] x) => (float[A, B] y) { y = Add (x, x) }")
X = floats(4, 6)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "dense": X,
    "transposed": X.T,
    "stepped": X[::2, ::3],
    "reversed": X[::-1, ::-1],
    "broadcast": np.broadcast_to(X[0], (3, 6)),
    "read-only": read_only(X),
    "big-endian": X.astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(4, 6),
    "empty": X[:0],
    "list": X.tolist(),
    "list of integers": [[1, 2]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_input_may_have_any_layout(layout):
    x = LAYOUTS[layout]
    assert_close(session(TWICE).run(None, {"x": x})[0], 2 * np.asarray(x, np.float32))


@pytest.mark.parametrize("dtype", "?bhilqBHILQefdFD")
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_each_dtype_goes_in_and_comes_out(dtype, shape):
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    model = parse("m (float x) => (float y) { y = Transpose (x) }")
    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("x", code, shape))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", code, shape[::-1]))
    np.testing.assert_array_equal(session(model).run(None, {"x": x})[0], x.T, strict=True)


@pytest.mark.parametrize("trips", [3, np.int64(3), np.array(3)])
def test_a_scalar_may_be_a_number(trips):
    assert session(counter()).run(None, {"trips": trips, "x": [0.0], "left out": None})[0] == [3]


BAD_FEEDS = {
    "input `x` is missing": {},
    "there is no input `z`": {"x": X, "z": X},
    r"input `x` is f64, but must be f32": {"x": X.astype(np.float64)},
    "must have rank 2": {"x": X[0]},
    "input `x` has the dtype <U1": {"x": np.array([["a"]])},
    "input `x` has the dtype object": {"x": object()},
    "input `x` cannot be read as an array": {"x": [[1.0], [1.0, 2.0]]},
}


@pytest.mark.parametrize("message", BAD_FEEDS)
def test_a_bad_input_is_named(message):
    with pytest.raises(eggshape.InputError, match=message):
        session(TWICE).run(None, BAD_FEEDS[message])


def test_a_fraction_is_not_cut_to_an_integer():
    with pytest.raises(eggshape.InputError, match="must be i64"):
        session(counter()).run(None, {"trips": 2.5, "x": [0.0]})


def test_an_output_outlives_later_runs_and_its_session():
    model, w = dense()
    running = session(model)
    inputs = [floats(8, 64, seed=seed) for seed in range(4)]
    views = [running.run(None, {"x": x})[0][1:] for x in inputs]
    del running
    gc.collect()
    for x, view in zip(inputs, views, strict=True):
        assert_close(view, np.maximum(x @ w, 0)[1:])


def test_writing_to_an_output_changes_nothing_else():
    text = """m (float[4, 6] x) => (float[4, 6] same, float[4, 6] fixed, float[4, 6] y, float[6, 4] view) {
        same = Identity (x) fixed = Identity (w) y = Add (x, w) view = Reshape (y, shape) }"""
    running = session(parse(text, w=X, shape=np.array([6, 4])))
    x = X.copy()
    for _ in range(2):
        outputs = running.run(["same", "fixed", "y", "view", "y"], {"x": x})
        for output, wanted in zip(outputs, [X, X, 2 * X, 2 * X.reshape(6, 4), 2 * X], strict=True):
            assert_close(output, wanted)
            output[...] = 7
    assert_close(x, X)


def test_an_input_may_be_overwritten_between_runs():
    """The axes are known only during a run, so the runtime keeps what it has prepared for their values."""
    text = "m (float[4, 6] x, int64[1] axes) => (float[?] y) { y = ReduceSum <keepdims = 0> (x, axes) }"
    running = session(parse(text))
    axes = np.array([0])
    references = sys.getrefcount(axes)
    for axis in [0, 1, 0]:
        axes[0] = axis
        assert_close(running.run(None, {"x": X, "axes": axes})[0], X.sum(axis))
    assert sys.getrefcount(axes) == references


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_arrays_are_not_copied():
    def peak_megabytes():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

    running = session(TWICE, threads=1)
    x = np.ones((4096, 4096), np.float32)
    with open("/proc/self/clear_refs", "w") as control:
        control.write("5")  # Starts the peak again from what is resident now.
    before = peak_megabytes()
    (y,) = running.run(None, {"x": x})
    assert y[-1, -1] == 2
    assert peak_megabytes() - before < 1.5 * 64  # The output takes 64 MB, and so would each copy.
