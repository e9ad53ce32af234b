# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Write the models of tests/all/written.rs, in the form of make_edge.py, with onnxruntime's outputs.

Usage: make_written.py OUT_DIR
"""

import sys
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from make_edge import Builder, Case, main

CASES: list[Builder] = []
IMAGE = [[(1, 2, 4, 4)]]


def case(builder):
    CASES.append(builder)
    return builder


@case
def attributes_of_opset_7():
    """Pads, bounds, scales and counts that later opsets take as inputs."""
    text = """(float[N,2,4,4] x) => (float[N,2,?,?] y, int64[N,2,?,2] i) {
        p = Pad<pads=[0,0,1,0,0,0,0,2], value=1.5>(x)
        c = Clip<min=-0.5>(p)
        u = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(c)
        y, i = TopK<k=2>(u)
    }"""
    return Case(text, IMAGE, opset=7, cross_check=False)


@case
def defaults_of_opset_20():
    """Attributes at their defaults, negative axes, and inputs that earlier opsets take as attributes."""
    text = """(float[N,2,4,4] x) => (float[N,2,?,?] y, int64[N,2,?,1] i)
    <float[4] s = {1,1,2,2}, int64[1] a = {-1}> {
        r = Resize<mode="linear", antialias=0, keep_aspect_ratio_policy="stretch",
                   coordinate_transformation_mode="asymmetric">(x, , s)
        y = ReduceL1<noop_with_empty_axes=0>(r, a)
        i = ArgMax<axis=-1, select_last_index=0>(r)
    }"""
    return Case(text, IMAGE, opset=20, cross_check=False)


@case
def changed_defaults():
    """The same call would mean something else at a later opset."""
    text = """(float[1,2,4,4] x) => (float[1,2,1,1] y, float[1,2,4,4] z)
    <float[1,4] r = {0,0,2,3}, int64[1] b = {0}> {
        y = RoiAlign(x, r, b)
        z = Softmax(x)
    }"""
    return Case(text, IMAGE, opset=11, cross_check=False)


@case
def mixed_types():
    """Opset 11 wants one type for both operands of Pow, and has no arithmetic on bytes."""
    text = """(float[N] x, double[N] e, int8[N] b) => (float[N] y, int8[N] z) {
        y = Pow(x, e)
        z = Add(b, b)
    }"""
    return Case(text, [[[2.0, 3.0], [2.0, 0.5], [100, -7]]], cross_check=False)


@case
def computed_reshape():
    """The size of `z` copies that of `x` where it is 0, and is otherwise 2."""
    text = """(float[2,3] x, float[C] z) => (float[?,?] y) <int64[1] k = {3}> {
        s = Shape(z)
        t = Concat<axis=0>(s, k)
        y = Reshape(x, t)
    }"""
    return Case(text, [[(2, 3), (2,)]])


@case
def disputed():
    """onnxruntime gives other sizes than the spec here, and other values for the constant."""
    text = """(float[1,1,5] x) => (int64[3] a, int64[3] b, float[1,3] c)
    <int64[1] m = {-1}, int64[1] e = {9223372036854775807}, float[1,3] w = {0,1,2}, float[2] s = {1,1.25}> {
        p = MaxPool<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x)
        a = Shape(p)
        q = Slice(x, m, e, m, m)
        b = Shape(q)
        c = Resize<mode="linear">(w, , s)
    }"""
    return Case(text, [[(1, 1, 5)]], cross_check=False)


def parse(text, opset, domain=""):
    imports = f'"": {opset}' + (f', "{domain}": 1' if domain else "")
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {text}")


def annotated():
    """Every text that starts with `kept` must survive."""
    text = "(float[N,2] x) => (float[N,2] y) <float[2] w = {1,2}> { a = Add(x, w) y = Elu<alpha=0.5>(a) }"
    model = parse(text, 21)
    graph = model.graph
    graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, ["N", 2]))
    graph.initializer.append(helper.make_tensor("kept scale", TensorProto.FLOAT, [], [0.5]))
    annotation = graph.quantization_annotation.add(tensor_name="a")
    annotation.quant_parameter_tensor_names.add(key="kept quantization", value="kept scale")
    parts = {"node": graph.node[0], "weight": graph.initializer[0], "value": graph.value_info[0]}
    for name, part in parts.items():
        part.doc_string = f"kept {name} doc"
        part.metadata_props.add(key="key", value=f"kept {name} metadata")
    graph.node[1].attribute[0].doc_string = "kept attribute doc"
    graph.input[0].type.tensor_type.shape.dim[1].denotation = "kept input denotation"
    graph.output[0].type.tensor_type.shape.dim[0].denotation = "kept output denotation"
    return model


def unusual_types():
    """Weights of 4 bits, and an input of `bfloat16` that has a default."""
    text = """(float[4] x, bfloat16[4096] h) => (float[4] y, float[4096] z) <float s = {0.5}> {
        d = DequantizeLinear(w, s)
        y = Add(x, d)
        z = Cast<to=1>(h)
    }"""
    model = parse(text, 21)
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [4], [1, -8, 7, -2]))
    model.graph.initializer.append(
        helper.make_tensor("h", TensorProto.BFLOAT16, [4096], bytes(8192), raw=True)
    )
    return model


def unknown_ops():
    """An op that leaves out an output, and one that finds the input of its body by name."""
    text = """(float[N] x, float[N] v) => (float[N] y, float[?] u, float[?] z) <float[N] b> {
        a = Neg(x)
        b, "", u = acme.Three(a)
        y = Sin(b)
        z = acme.Search(v) <body = d (float[N] v) => (float[N] w) { w = Abs(v) }>
    }"""
    return parse(text, 21, "acme")


if __name__ == "__main__":
    main(CASES)
    for make in annotated, unusual_types, unknown_ops:
        onnx.save(make(), Path(sys.argv[1], f"{make.__name__}.onnx"))
