"""Narrow ops beside onnxruntime."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import eggshape
import eggshape.onnxruntime

Array = np.ndarray[Any, Any]
random = np.random.default_rng(0)


def floats(*shape: int, dtype: Any = np.float32) -> Array:
    return random.uniform(-1, 1, shape).astype(dtype)


def codes(*shape: int, dtype: Any = np.uint8) -> Array:
    return random.integers(0, 256, shape).astype(np.uint8).view(dtype)


def nibbles(*shape: int, kind: int) -> Array:
    least = -8 if kind == TensorProto.INT4 else 0
    return random.integers(least, least + 16, shape).astype(helper.tensor_dtype_to_np_dtype(kind))


class Net:
    """A model under construction, with an array for each of its inputs."""

    def __init__(self, **feed: Array) -> None:
        self.feed = feed
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def op(self, name: str, *operands: Any, **attributes: Any) -> str:
        """An operand is the name of a tensor, or else a constant."""
        inputs = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}"))
                operand = self.weights[-1].name
            inputs.append(operand)
        domain, _, name = name.rpartition(".")
        result = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(name, inputs, [result], domain=domain, **attributes))
        return result

    def pair(self, x: str, scale: float, zero: Any) -> str:
        quantized = self.op("QuantizeLinear", x, np.float32(scale), zero)
        return self.op("DequantizeLinear", quantized, np.float32(scale), zero)

    def model(self) -> bytes:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), ["N", *x.shape[1:]])
            for name, x in self.feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=self.nodes[-1].output[0])]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def one(name: str, x: Array, *operands: Any, **attributes: Any) -> Net:
    net = Net(x=x)
    net.op(name, "x", *operands, **attributes)
    return net


def block_products() -> Iterator[tuple[str, Net, float]]:
    name = "com.microsoft.MatMulNBits"
    for bits, depth, block in [(4, 96, 32), (4, 100, 64), (8, 48, 16), (2, 64, 32)]:
        blocks = -(-depth // block)
        weights = codes(40, blocks, block * bits // 8), floats(40, blocks) / 2**bits
        sizes = {"K": depth, "N": 40, "bits": bits, "block_size": block}
        zeros = codes(40, -(-blocks * bits // 8))
        yield f"{bits} bits in {block}", one(name, floats(1, depth), *weights, **sizes), 1e-5
        net = one(name, floats(2, 7, depth), *weights, zeros, "", floats(40), **sizes)
        yield f"{bits} bits in {block}, with zero points", net, 1e-5
        # Each engine rounds the activations to 8 bits in its own way.
        yield (
            f"{bits} bits in {block}, coarse",
            one(name, floats(5, depth), *weights, accuracy_level=4, **sizes),
            2e-2,
        )
    for kind, depth in [(0, 64), (1, 64), (1, 21)]:
        weights = codes((5 * depth + 1) // 2), floats(-(-5 * depth // 32))
        net = one(
            "com.microsoft.MatMulBnb4",
            floats(3, depth),
            *weights,
            K=depth,
            N=5,
            block_size=32,
            quant_type=kind,
        )
        yield f"bitsandbytes {kind} of {depth}", net, 1e-5
    for kind in (TensorProto.INT4, TensorProto.UINT4):
        net = Net(x=floats(3, 200))
        operands = nibbles(200, 150, kind=kind), floats(7, 150), nibbles(7, 150, kind=kind)
        net.op("MatMul", "x", net.op("DequantizeLinear", *operands, axis=0, block_size=32))
        yield f"dequantized blocks of {kind}", net, 1e-5
    net = Net(x=floats(3, 200))
    net.op(
        "Gemm", "x", net.op("DequantizeLinear", codes(150, 200, dtype=np.int8), floats(150), axis=0), transB=1
    )
    yield "dequantized rows", net, 1e-5


def block_gathers() -> Iterator[tuple[str, Net, float]]:
    tables: list[tuple[list[Array], dict[str, int]]] = [
        ([codes(9, 24), floats(9, 3)], {}),
        ([codes(9, 24), floats(9, 3), codes(9, 2)], {}),
        ([codes(9, 20), floats(9, 2)], {"bits": 8}),
        ([nibbles(9, 20, kind=TensorProto.UINT4), floats(9, 2)], {}),
        ([nibbles(20, 9, kind=TensorProto.INT4), floats(2, 9)], {"gather_axis": 1, "quantize_axis": 0}),
        (
            [nibbles(20, 4, kind=TensorProto.INT4), floats(2, 4), nibbles(2, 4, kind=TensorProto.INT4)],
            {"quantize_axis": 0},
        ),
    ]
    for index, ([data, *parameters], attributes) in enumerate(tables):
        net = Net(x=np.array([[8, 0, -2], [1, 1, 5]]))
        net.op("com.microsoft.GatherBlockQuantized", data, "x", *parameters, block_size=16, **attributes)
        yield f"gathered blocks {index}", net, 0


def static_layers() -> Iterator[tuple[str, Net, float]]:
    ends = np.float32(0.05), np.uint8(120), np.float32(0.04), np.uint8(100)
    name = "com.microsoft.QLinearAveragePool"
    # One step of the result, where a tie goes the other way.
    step = 1 / 128
    for index, attributes in enumerate(
        [{}, {"count_include_pad": 1}, {"channels_last": 1}, {"ceil_mode": 1}]
    ):
        net = one(
            name, codes(2, 6, 8, 6), *ends, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, **attributes
        )
        yield f"average pool {index}", net, step
    for opset in (11, 13):
        net = one(
            "com.microsoft.QLinearSoftmax",
            codes(2, 3, 4),
            *ends[:2],
            np.float32(1 / 256),
            np.uint8(0),
            axis=1,
            opset=opset,
        )
        yield f"softmax of {opset}", net, step
    yield (
        "ConvInteger",
        one("ConvInteger", codes(2, 5, 30), codes(7, 5, 3), np.uint8(3), np.uint8(99), pads=[2, 1]),
        0,
    )
    for zero in (np.uint8(110), np.int8(-9)):
        net = Net(x=floats(2, 16, 9, 9))
        x = net.pair("x", 0.01, zero)
        y = x
        for shape, groups in [((16, 16, 3, 3), 1), ((16, 1, 3, 3), 16)]:
            scales = (np.abs(floats(16)) + 0.5) / 1000
            weights = net.op("DequantizeLinear", codes(*shape, dtype=np.int8), scales, axis=0)
            y = net.pair(net.op("Conv", y, weights, floats(16), pads=[1] * 4, group=groups), 0.02, zero)
        y = net.pair(net.op("Relu", net.op("Add", x, y)), 0.02, zero)
        y = net.pair(net.op("Concat", y, x, axis=1), 0.02, zero)
        net.pair(net.op("MaxPool", y, kernel_shape=[3, 3], pads=[1] * 4), 0.02, zero)
        yield f"pairs of {zero.dtype}", net, step
    quantized = floats(2, 32) / 200, np.zeros((2, 32), np.int8)
    weights = codes(2, 6, 32, dtype=np.int8) // 2, codes(2, 8, 32, dtype=np.int8) // 2
    net = one(
        "com.microsoft.DynamicQuantizeLSTM",
        floats(5, 3, 6),
        *weights,
        floats(2, 64),
        *[""] * 4,
        *quantized,
        *quantized,
        hidden_size=8,
        direction="bidirectional",
    )
    # onnxruntime rounds the inputs and the states to 8 bits.
    yield "LSTM", net, 1e-2


CASES = [*block_products(), *block_gathers(), *static_layers()]


@pytest.mark.parametrize(("net", "tolerance"), [pytest.param(*case[1:], id=case[0]) for case in CASES])
def test_narrow_ops_agree_with_onnxruntime(net: Net, tolerance: float) -> None:
    """The tolerance is a share of the largest result."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (wanted,) = onnxruntime.InferenceSession(net.model(), options).run(None, net.feed)
    (found,) = eggshape.onnxruntime.InferenceSession(net.model()).run(None, net.feed)
    assert found.dtype == wanted.dtype
    np.testing.assert_allclose(
        found.astype(float), wanted.astype(float), rtol=0, atol=tolerance * np.abs(wanted).max()
    )


def test_a_cache_grows_in_place_and_keeps_its_earlier_states() -> None:
    past, new, present = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 3, length, 64])
        for name, length in [("past", "P"), ("new", "S"), ("present", "T")]
    )
    node = helper.make_node("Concat", ["past", "new"], ["present"], axis=2)
    model = helper.make_model(helper.make_graph([node], "cache", [past, new], [present]))
    session = eggshape.onnxruntime.InferenceSession(model.SerializeToString())

    def extend(cache: Array, entries: Array) -> Array:
        result: Array = session.run(None, {"past": cache, "new": entries})[0]
        return result

    tokens = floats(1, 3, 100, 64)
    states = [tokens[:, :, :30].copy()]
    for at in range(30, 100):
        states.append(extend(states[-1], tokens[:, :, at : at + 1]))
    fork = extend(states[-3], tokens[:, :, :1])
    cut = extend(states[-1][:, :, :50], tokens[:, :, 50:51])

    assert states[1].flags.writeable and not states[3].flags.writeable
    assert np.shares_memory(states[3], states[4])
    for state in [*states, cut]:
        np.testing.assert_array_equal(state, tokens[:, :, : state.shape[2]])
    np.testing.assert_array_equal(fork, np.concatenate([states[-3], tokens[:, :, :1]], 2))


def test_precision_and_typical_sizes_are_options() -> None:
    net = one("MatMul", floats(3, 64), floats(64, 64))
    (wanted,) = onnxruntime.InferenceSession(net.model()).run(None, net.feed)

    halved, report = eggshape.optimize(net.model(), precision="f16", typical={"N": 1})
    assert report.after == {"onnx.Cast": 2, "onnx.MatMul": 1}
    assert [weight.data_type for weight in halved.graph.initializer] == [TensorProto.FLOAT16]
    (found,) = onnxruntime.InferenceSession(halved.SerializeToString()).run(None, net.feed)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-2)

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        session = eggshape.onnxruntime.InferenceSession(net.model(), precision="bf16", typical={"N": 1})
    (found,) = session.run(None, net.feed)
    # It says that it stays in f32 just if it does.
    assert np.allclose(found, wanted, rtol=0, atol=1e-4) == bool(said)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=0.1)

    with pytest.raises(eggshape.Error, match="no input has a size `M`"):
        eggshape.onnxruntime.InferenceSession(net.model(), typical={"M": 1})
    with pytest.raises(ValueError, match="must be 'f32' or 'bf16'"):
        eggshape.onnxruntime.InferenceSession(net.model(), precision="f16")
