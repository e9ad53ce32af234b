"""Small models for the tests."""

from pathlib import Path

import numpy as np
import onnx

from eggshape import onnxruntime as ort

ROOT = Path(__file__).parents[2]


def parse(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18, "vendor": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def session(model, threads=0, **keywords):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(model, options, **keywords)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def dense(width=64, seed=1):
    """`y = relu(x @ w)`, with two negations for an optimizer to remove, and its weights."""
    w = floats(width, width, seed=seed)
    text = f"""dense (float[seq, {width}] x) => (float[seq, {width}] y) {{
        a = Neg (x) b = Neg (a) hidden = MatMul (b, w) y = Relu (hidden) }}"""
    return parse(text, w=w), w


def counter():
    """Adds 1 to `x`, `trips` times."""
    return parse("""counter (int64 trips, float[N] x) => (float[N] y) {
        y = Loop (trips, "", x) <body = b (int64 i, bool c, float[N] s) => (bool d, float[N] t) {
            d = Identity (c) one = Constant <value_float = 1.0> () t = Add (s, one) }> }""")


def assert_close(found, wanted):
    # Sums of up to 512 terms near 1, in f32 and in any order.
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4, strict=True)
