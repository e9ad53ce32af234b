# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Write cases for the ops of rules/onnx/microsoft.rules, with onnxruntime's outputs.

Usage: make_microsoft.py OUT_DIR
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from make_edge import Array, run_onnxruntime

RNG = np.random.default_rng(0)


def real(*shape: int) -> Array:
    return RNG.standard_normal(shape).astype(np.float32)


def codes(*shape: int, dtype: str = "u1", low: int = 0, high: int = 256) -> Array:
    return RNG.integers(low, high, shape).astype(dtype)


def write(name: str, text: str, inputs: dict[str, Array], **weights: Array) -> None:
    """`ms.` is the domain. Each result whose name starts with `y` is an output."""
    body = text.replace("ms.", "com.microsoft.")
    header = '<ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} {name} () => () {{ {body} }}")
    for key, array in inputs.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        # Sizes of 2 and 5, the batch and the length, are dynamic.
        shape = [{2: "B", 5: "S"}.get(size, size) for size in array.shape]
        model.graph.input.append(onnx.helper.make_tensor_value_info(key, code, shape))
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    names = [out for node in model.graph.node for out in node.output if out.startswith("y")]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    outputs = dict(zip(names, run_onnxruntime(model, inputs), strict=True))
    for info, array in zip(model.graph.output, outputs.values(), strict=True):
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        info.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * array.ndim))
    folder = Path(sys.argv[1]) / name / "test_data_set_0"
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder.parent / "model.onnx")
    for kind, arrays in ("input", inputs), ("output", outputs):
        for index, (key, array) in enumerate(arrays.items()):
            onnx.save_tensor(numpy_helper.from_array(array, key), folder / f"{kind}_{index}.pb")


def floats() -> None:
    text = """y0 = ms.Gelu(x)  y1 = ms.BiasGelu(x, b)  y2 = ms.FastGelu(x)  y3 = ms.FastGelu(x, b)
        y4 = ms.QuickGelu(x)  y5 = ms.QuickGelu<alpha=1.0>(x)"""
    write("activations", text, {"x": real(2, 5, 8)}, b=real(8))

    text = """y0 = ms.FusedMatMul<alpha=0.5, transB=1>(x, x)  y1 = ms.FusedMatMul<transA=1>(x, x)
        y2 = ms.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x)
        y3 = ms.FusedMatMul<transB=1>(x, b)
        y4 = ms.FusedGemm<activation="Relu", transB=1, beta=2.0>(m, w, b)
        y5 = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transA=1, alpha=3.0>(m, m)
        y6 = ms.FusedGemm<activation="HardSigmoid", activation_alpha=0.2, activation_beta=0.4>(m, w)"""
    write("products", text, {"x": real(2, 5, 3, 4), "m": real(5, 4)}, w=real(4, 4), b=real(4))

    text = """y0 = ms.FusedConv<activation="Relu", pads=[1,1,1,1]>(x, w, b, x)
        y1 = ms.FusedConv<activation="Clip", activation_params=[0.0,6.0], strides=[2,2]>(x, w, b)
        y2 = ms.FusedConv<activation="Tanh", auto_pad="SAME_UPPER">(x, w)
        y3 = ms.FusedConv<activation="Sigmoid">(x, w)
        y4 = ms.FusedConv<activation="HardSwish">(x, w)"""
    write("convolutions", text, {"x": real(2, 3, 5, 6)}, w=real(3, 3, 3, 3), b=real(3))

    text = """y0, y1, y2, y3 = ms.SkipLayerNormalization<epsilon=0.1>(x, skip, g, b, c)
        y4 = ms.SkipLayerNormalization(x, skip, g)
        y5, y6, y7, y8 = ms.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, g, c)
        y9, y10 = SimplifiedLayerNormalization<epsilon=0.1>(x, g)"""
    inputs = {"x": real(2, 5, 8), "skip": real(2, 5, 8)}
    write("norms", text, inputs, g=real(8), b=real(8), c=real(8))

    text = """y0, y1, y2 = ms.EmbedLayerNormalization(ids, kinds, words, places, two, g, b, mask)
        y3, y4 = ms.EmbedLayerNormalization(ids, , words, places, , g, b, , ids)"""
    inputs = {
        "ids": codes(2, 5, dtype="i4", high=7),
        "kinds": codes(2, 5, dtype="i4", high=2),
        "mask": np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], "i4"),
    }
    tables = {"words": real(7, 8), "places": real(9, 8), "two": real(2, 8)}
    write("embedding", text, inputs, g=real(8), b=real(8), **tables)


def attention() -> None:
    masks = {
        "flags": np.array([[1, 0, 1, 1, 1], [1, 1, 1, 0, 0]], "i4"),
        "ends": np.array([5, 3], "i4"),
    }
    text = """y0 = ms.Attention<num_heads=3>(x, w, b, ends)
        y1 = ms.Attention<num_heads=3, scale=0.1, mask_filter_value=-3.0>(x, w, b, flags, , added)
        y2, y3 = ms.Attention<num_heads=3, unidirectional=1>(x, w, b, , past)
        spans = Concat<axis=0>(ends, starts)
        y4 = ms.Attention<num_heads=3, qkv_hidden_sizes=[9,9,18]>(x, w, b, spans)
        y5 = ms.Attention<num_heads=3, unidirectional=1>(x, w, b, square)"""
    inputs = {
        "x": real(2, 5, 8),
        "added": real(1, 3, 5, 5),
        "past": real(2, 2, 3, 3, 4),
        "starts": np.array([1, 0], "i4"),
        "square": codes(2, 5, 5, dtype="i4", high=2) | np.eye(5, dtype="i4"),
    }
    write("attention", text, inputs | masks, w=real(8, 36) / 3, b=real(36))

    text = """y0 = ms.MultiHeadAttention<num_heads=3>(q, k, v, b, flags)
        y1, y2, y3 = ms.MultiHeadAttention<num_heads=3, unidirectional=1>(q, k, v, , , , past, past)
        y4 = ms.MultiHeadAttention<num_heads=3, scale=0.3>(q, past, past, b)
        y5 = ms.MultiHeadAttention<num_heads=3>(q, k, v, , ends)"""
    inputs = {name: real(2, 5, 12) for name in "qkv"} | {"past": real(2, 3, 6, 4)}
    write("multi_head_attention", text, inputs | masks, b=real(36))

    text = """y0 = ms.RotaryEmbedding(x, places, cos, sin)
        y1 = ms.RotaryEmbedding<interleaved=1>(heads, first, cos, sin)
        y2 = ms.RotaryEmbedding<num_heads=1, rotary_embedding_dim=6>(x, places, cos, sin)"""
    inputs = {
        "x": real(2, 5, 12),
        "heads": real(2, 3, 5, 6),
        "places": codes(2, 5, dtype="i8", high=9),
        "first": np.array([3]),
    }
    write("rotary", text, inputs, cos=real(9, 3), sin=real(9, 3))


def grouped_attention() -> None:
    op = "ms.GroupQueryAttention<num_heads=4, kv_num_heads=2"
    text = f"""y0, y1, y2 = {op}>(q, k, v, past, past, last, total)
        packed = Concat<axis=2>(q, k, v)
        y3, y4, y5 = {op}, do_rotary=1, scale=0.1>(packed, , , past, past, last, total, cos, sin)
        y6, y7, y8 = {op}, local_window_size=2, softcap=1.5>(q, k, v, past, past, last, total)"""
    # The batch's lengths before the step, and the new tokens.
    steps = {"prompt": ([0, 0], 5), "token": ([6, 3], 1), "more": ([3], 5)}
    for name, (before, new) in steps.items():
        batch = len(before)
        inputs = {
            "q": real(batch, new, 64),
            "k": real(batch, new, 32),
            "v": real(batch, new, 32),
            "past": real(batch, 2, max(before), 16),
            "last": np.array(before, "i4") + new - 1,
            "total": np.array(max(before) + new, "i4"),
        }
        write(f"grouped_{name}", text, inputs, cos=real(9, 8), sin=real(9, 8))


def quantized() -> None:
    # Scales with no simple ratio keep results off the halves, where engines round differently.
    numbers: dict[str, Array] = {
        "s": np.array(0.0213, "f4"),
        "t": np.array(0.0377, "f4"),
        "z": np.array(120, "u1"),
    }
    text = """y0 = ms.QLinearAdd(a, s, z, b, t, z, t, z)  y1 = ms.QLinearMul(a, s, z, b, s, z, t, z)
        y2 = ms.QLinearSigmoid(a, s, z, s, z)  y3 = ms.QLinearLeakyRelu<alpha=0.3>(a, s, z, t, z)
        y4 = ms.QLinearGlobalAveragePool<channels_last=0>(a, s, z, t, z)
        y5 = ms.QLinearConcat<axis=-1>(t, z, a, s, z, a, t, z)
        y6 = ms.DequantizeLinear(a, s, z)  y7 = ms.QuantizeLinear(y6, t, z)"""
    write("quantized_maps", text, {"a": codes(2, 3, 5, 4), "b": codes(4)}, **numbers)

    text = """y0 = ms.MatMulIntegerToFloat(a, w, s, scales, z, , b)
        y1 = ms.DynamicQuantizeMatMul(x, w, scales, zeros, b)
        y2 = ms.QGemm<alpha=0.5>(a, s, z, w, scales, zeros, c)
        y3 = ms.QGemm<transB=1>(a, s, z, w, s, zero, c, wide, z)"""
    weights = {
        "w": codes(8, 8, dtype="i1", low=-60, high=60),
        "scales": abs(real(8)),
        "zeros": np.zeros(8, "i1"),
        "zero": np.array(0, "i1"),
        "wide": np.array(0.171, "f4"),
        "b": real(8),
        "c": codes(8, dtype="i4"),
    }
    write("quantized_products", text, {"a": codes(5, 8), "x": real(2, 5, 8)}, **numbers, **weights)

    text = """y0 = ms.MatMulNBits<K=40, N=4, bits=4, block_size=16>(x, four, scales)
        y1 = ms.MatMulNBits<K=40, N=4, bits=4, block_size=16>(x, four, scales, zeros, , b)
        y2 = ms.MatMulNBits<K=40, N=4, bits=4, block_size=16>(x, four, scales, scales)
        y3 = ms.MatMulNBits<K=40, N=4, bits=8, block_size=16>(x, eight, scales)"""
    weights = {"four": codes(4, 3, 8), "eight": codes(4, 3, 16), "zeros": codes(4, 2)}
    write("few_bits", text, {"x": real(2, 5, 40)}, scales=real(4, 3), b=real(4), **weights)


if __name__ == "__main__":
    floats()
    attention()
    grouped_attention()
    quantized()
