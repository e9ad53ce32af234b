# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Write cases at the edges of what ops and rules compute, with onnxruntime's outputs.

Usage: make_semantics.py OUT_DIR
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from make_edge import Array, run_onnxruntime

RNG = np.random.default_rng(0)
LOWEST = np.finfo(np.float32).min
DOMAINS = {"ms.": ("com.microsoft", 1), "ml.": ("ai.onnx.ml", 4)}


def real(*shape: int) -> Array:
    return RNG.standard_normal(shape).astype(np.float32)


def ramp(*shape: int) -> Array:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def f32(values: object) -> Array:
    return np.array(values, np.float32)


def i32(values: object) -> Array:
    return np.array(values, np.int32)


def i64(values: object) -> Array:
    return np.array(values, np.int64)


def write(name: str, inputs: str, body: str, *feeds: list[Array], **weights: Array) -> None:
    """Each result whose name starts with `y` is an output, and each feed makes a data set."""
    imports = '"": 21'
    for prefix, (domain, version) in DOMAINS.items():
        if prefix in body:
            body = body.replace(prefix, f"{domain}.")
            imports += f', "{domain}": {version}'
    header = f"<ir_version: 10, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} {name} ({inputs}) => () {{ {body} }}")
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    names = [out for node in graph.node for out in node.output if out.startswith("y")]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    for number, feed in enumerate(feeds):
        given = {info.name: array for info, array in zip(graph.input, feed, strict=True)}
        found = dict(zip(names, run_onnxruntime(model, given), strict=True))
        folder = Path(sys.argv[1]) / name / f"test_data_set_{number}"
        folder.mkdir(parents=True, exist_ok=True)
        for kind, arrays in ("input", given), ("output", found):
            for index, (key, array) in enumerate(arrays.items()):
                onnx.save_tensor(numpy_helper.from_array(array, key), folder / f"{kind}_{index}.pb")
    for info, array in zip(graph.output, found.values(), strict=True):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        info.type.CopyFrom(helper.make_tensor_type_proto(code, [None] * array.ndim))
    onnx.save(model, folder.parent / "model.onnx")


def rounding() -> None:
    body = """a = Div(x, seven)  y0 = Ceil(a)
        b = Mul(x, three)  c = Div(b, k)  y1 = Cast<to=6>(c)
        t = Transpose(x)  d = Div(t, k)  e = Floor(d)  y2 = Slice(e, zero, one)
        s = ReduceSum(x, one)  f = Div(s, k)  y3 = Floor(f)
        g = Div(x, fourteen)  h = Relu(g)  y4 = Round(h)
        m = Div(x, k)  y5 = GreaterOrEqual(m, unit)
        y6 = QuantizeLinear(b, fortytwo)"""
    numbers = {"three": 3, "seven": 7, "fourteen": 14, "k": 41, "fortytwo": 42, "unit": 1}
    x = f32([[41, 21, 168, 16], [82, 35, 49, 80], [0, 0, 0, 41]])
    weights = {name: f32(number) for name, number in numbers.items()}
    write("jumps", "float[N,4] x", body, [x], zero=i64([0]), one=i64([1]), **weights)

    body = """c = Not(never)  q = If(c) <
            then_branch = divided () => (float[N] a) { a = Div(x, seven) },
            else_branch = same () => (float[N] b) { b = Neg(x) }>
        y = Ceil(q)"""
    feed = [f32([21, 168]), np.array(False)]
    write("jump_after_branch", "float[N] x, bool never", body, feed, seven=f32(7))

    body = "r = Range(z, n, o)  c = Add(r, big)  d = Neg(c)  u = Add(x, c)  y = Add(u, d)"
    weights = {"z": f32(0), "n": f32(300), "o": f32(1), "big": f32(12582912)}
    write("computed_offsets", "float[300] x", body, [np.full(300, 1.3, "f4")], **weights)

    body = """p = MatMul(q, k)  s = Add(p, bias)
        a = Where(keep, s, lowest)  b = Softmax(a)  y0 = MatMul(b, v)
        c = Where(keep, bias, never)  y1 = Softmax(c)
        d = Mul(p, three)  e = Where(keep, d, never)  f = Softmax(e)  y2 = MatMul(f, v)"""
    inputs = "float[B,2,4] q, float[B,4,2] k, float[B,2,1] v, float[B,2,2] bias, bool[2,2] keep"
    operands = [real(1, 2, 4), real(1, 4, 2), real(1, 2, 1)]
    twice = [*operands, np.full((1, 2, 2), LOWEST), np.tri(2, dtype=bool)]
    hidden = [*operands, f32([[[np.inf, 1], [1, np.nan]]]), ~np.eye(2, dtype=bool)]
    weights = {"lowest": f32(LOWEST), "never": f32(-np.inf), "three": f32(3)}
    write("masks", inputs, body, twice, hidden, **weights)


def narrow_arithmetic() -> None:
    body = """z = Expand(zero, many)  s = Softmax(z)  t = ReduceMax(s)  y0 = Mul(t, large)
        y1 = Pow(x, odd)  y2 = Pow(x, exponents)"""
    feed = [np.array([-1, 1], "f2"), np.array([0], "f2"), i64([2049, 70001])]
    inputs = "float16[N] x, float16[1] zero, int64[N] exponents"
    weights = {"many": i64([70000]), "odd": i64(2049), "large": np.array(6e4, "f2")}
    write("halves", inputs, body, feed, **weights)

    body = """n = Shape<end=1>(x)  a = Mul(n, k)  y0 = Mod(a, p)  b = Add(n, most)  y1 = Div(b, p)
        m = Cast<to=6>(n)  c = Mul(m, j)  d = Mul(c, j)  y2 = Cast<to=7>(d)  y3 = Less(c, m)
        y4 = Trilu(x, most)  y5 = Trilu<upper=0>(x, least)"""
    weights = {"k": i64(6364136223846793005), "p": i64(1000), "j": i32(1103515245)}
    ends = {"most": i64(2**63 - 1), "least": i64(-(2**63))}
    write("wrapping", "float[N,2] x", body, [ramp(3, 2) + 1], **weights, **ends)


def narrow_dtypes() -> None:
    nodes = ["y0 = DequantizeLinear<axis=0>(nibbles, scales)", "y1 = DequantizeLinear(eighths, half)"]
    for code in 16, 17, 18, 19, 20:
        for saturate in 0, 1:
            attributes = f"to={code}" + f", saturate={saturate}" * (code != 16)
            name = f"{code}_{saturate}"
            nodes.append(f"c{name} = Cast<{attributes}>(x)  y{name} = Cast<to=1>(c{name})")
            nodes.append(f"e{name} = Equal(y{name}, x)  y{name}_kept = Not(e{name})")
    for code in 17, 21, 22:
        nodes.append(f"q{code} = QuantizeLinear(x, half, zero{code})")
        nodes.append(f"y{code} = DequantizeLinear(q{code}, half, zero{code})")

    def typed(code: int, values: object) -> Array:
        return np.array(values).astype(helper.tensor_dtype_to_np_dtype(code))

    weights = {f"zero{code}": typed(code, zero) for code, zero in [(17, 0), (21, 3), (22, -2)]}
    weights |= {"nibbles": typed(22, [[-8, 7, 1], [0, -1, 3], [2, 5, -4]]), "scales": real(3)}
    weights |= {"eighths": typed(17, [0.125, -448, 3]), "half": f32(0.5)}
    feeds = [[f32([0, 0.3, -1.0625, 1.1875, 2.75, -0.003, 5.25, 19])], [f32([250, -470, 1e5])]]
    write("narrow_dtypes", "float[N] x", " ".join(nodes), *feeds, **weights)


def sampling() -> None:
    transforms = ["half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    nodes = [
        f'r{i} = Resize<coordinate_transformation_mode="{t}", nearest_mode="{r}">(x, "", "", s)'
        for i, (t, r) in enumerate(itertools.product(transforms, roundings))
    ]
    parts = ", ".join(f"r{i}" for i in range(len(nodes)))
    body = f"s = Shape(like)  {' '.join(nodes)}  y = Concat<axis=0>({parts})"
    feeds = [[ramp(1, n), ramp(1, m)] for n, m in [(20, 6), (14, 42), (26, 64), (200, 60)]]
    write("nearest_ties", "float[1,N] x, float[1,M] like", body, *feeds)

    body = """y0 = RoiAlign<coordinate_transformation_mode="output_half_pixel">(x, boxes, images)
        y1 = RoiAlign<output_height=2, output_width=3>(x, boxes, images)"""
    starts = np.arange(-20, 70, dtype="f4") / 10
    boxes = np.concatenate([np.stack([starts, starts, starts + w, starts + w], 1) for w in (0.5, 3)])
    inputs = "float[1,1,8,8] x, float[R,4] boxes, int64[R] images"
    write("small_boxes", inputs, body, [real(1, 1, 8, 8), boxes, np.zeros(len(boxes), "i8")])


def little_room() -> None:
    crops = " ".join(f"t{i + 1} = Slice(t{i}, one, last)" for i in range(12))
    tails = " ".join(f"u{i + 1} = Slice(u{i}, back, most)" for i in range(12))
    body = f"""u0 = Identity(t0)  {crops}  {tails}  y0 = Neg(t12)  y1 = Neg(u12)
        y2 = Slice(t0, last, least, zero, least)  y3 = Slice(t0, back, least, zero, last)"""
    numbers = {"zero": 0, "one": 1, "last": -1, "back": -3, "most": 2**63 - 1, "least": -(2**63)}
    weights = {name: i64([number]) for name, number in numbers.items()}
    write("many_slices", "float[N] t0", body, [ramp(30)], [ramp(2)], **weights)

    write("nothing", "float[1,3,2,W] x", "y0 = Hardmax(x)  y1 = LRN<size=3>(x)", [real(1, 3, 2, 0)])

    body = """y0 = AveragePool<kernel_shape=[3], strides=[3]>(x)
        y1 = AveragePool<kernel_shape=[5], strides=[3], pads=[1,0], count_include_pad=1>(x)
        y2 = MaxPool<kernel_shape=[3], strides=[2]>(x)  y3 = MaxPool<kernel_shape=[5], strides=[2]>(x)
        y4 = MaxPool<kernel_shape=[3]>(z)"""
    write("large_windows", "float[1,1,2] x, float[1,1,W] z", body, [ramp(1, 1, 2) + 1] * 2)

    body = """y0 = LSTM<hidden_size=2, activations=["hardsigmoid","TANH","leakyrelu"],
        activation_alpha=[0.3,0.1], activation_beta=[0.4]>(x, w, w)"""
    write("activation_names", "float[T,1,2] x", body, [real(3, 1, 2)], w=real(1, 8, 2))


def microsoft() -> None:
    body = """y0 = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)
        y1 = ms.MultiHeadAttention<num_heads=2>(k, k, k, , ends)
        y2 = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=2, scale=2.0>(k, first, c, s)
        y3 = SimplifiedLayerNormalization<axis=1>(k, g)"""
    inputs = "float[B,S,8] q, float[B,4,8] k, int32[M] ends"
    ends = i32([4, 2, 0, 4, 8, 0, 4, 8])
    feeds = [[real(2, length, 8), real(2, 4, 8), ends] for length in (1, 3)]
    weights = {"first": i64([1]), "c": real(9, 2), "s": real(9, 2), "g": real(8)}
    write("cross_attention", inputs, body, *feeds, **weights)

    body = "y0 = ms.DecoderMaskedMultiHeadAttention<num_heads=2>(q, k, k)"
    write("decoder_step", "float[B,1,8] q, float[B,2,T,4] k", body, [real(2, 1, 8), real(2, 2, 3, 4)])

    op = "ms.GroupQueryAttention<num_heads=2, kv_num_heads=1"
    operands = "q, k, k, past, past, last, total"
    body = f"""y0, y1, a = {op}, qk_output=0, k_quant_type="NONE">({operands})
        y2, b, c = {op}, smooth_softmax=1>({operands})  y3, d, e = {op}, causal=0>({operands})
        y4, f, g = {op}, do_rotary=1>({operands}, cos, sin)
        y5, h, i = {op}>({operands}, , , , bias, sinks)"""
    inputs = """float[1,S,32] q, float[1,K,16] k, float[1,1,P,16] past, int32[1] last, int32 total,
        float[1,1,S,T] bias"""
    feeds = []
    for queries, keys in (2, 0), (1, 0), (2, 2):
        tensors = [real(1, queries, 32), real(1, keys, 16), real(1, 1, 3, 16)]
        feeds.append([*tensors, i32([2 + keys]), i32(3 + keys), real(1, 1, queries, 3 + keys)])
    write("shared_cache", inputs, body, *feeds, cos=real(8, 8), sin=real(8, 8), sinks=real(2))

    gemm = "ms.FusedGemm<activation="
    body = f"""y0 = ms.MatMulIntegerToFloat(a, a, columns, half)
        y1 = {gemm}"Softplus">(x, x)  y2 = {gemm}"Softsign">(x, x)
        y3 = {gemm}"Selu", activation_alpha=1.6, activation_gamma=1.05>(x, x)
        y4 = {gemm}"ThresholdedRelu", activation_alpha=0.5>(x, x)
        y5 = {gemm}"ScaledTanh", activation_alpha=0.5, activation_beta=2.0>(x, x)"""
    feed = [ramp(3, 3).astype("u1"), real(3, 3)]
    weights = {"columns": f32([1, 2, 3]), "half": f32(0.5)}
    write("fused_products", "uint8[3,3] a, float[3,3] x", body, feed, **weights)


def machine_learning() -> None:
    body = """y0 = ml.Scaler<offset=[1.0,2.0,3.0], scale=[2.0,3.0,0.5]>(x)
        y1 = ml.Normalizer<norm="MAX">(x)  y2 = ml.Normalizer<norm="L1">(x)
        y3 = ml.Normalizer<norm="L2">(codes)  y4 = ml.Binarizer<threshold=0.5>(x)
        root = Sqrt(x)  y5 = ml.Imputer<imputed_value_floats=[7.0], replaced_value_float=nan>(root)
        y6 = ml.Imputer<imputed_value_int64s=[7,8,9], replaced_value_int64=5>(codes)
        y7 = ml.ArrayFeatureExtractor(x, picks)  y8 = ml.OneHotEncoder<cats_int64s=[5,1]>(codes)
        y9 = ml.FeatureVectorizer<inputdimensions=[2,4]>(x, root)
        y10 = ml.LabelEncoder<keys_int64s=[5,1], values_floats=[0.5,2.0], default_float=9.0>(codes)
        y11 = ml.LabelEncoder<keys_floats=[1.0,nan], values_int64s=[3,4]>(root)"""
    feed = [f32([[-3, 1, 0.5], [0, 0, 0], [-1, -2, -4]]), i64([[1, 5, 2], [5, 5, 0], [0, 0, 0]])]
    write("preprocessing", "float[N,3] x, int64[N,3] codes", body, feed, picks=i64([[2], [0]]))

    three = "coefficients=[0.1,0.2,0.0,0.0,0.3,0.1], intercepts=[0.2,0.0,0.1]"
    one = "coefficients=[0.5,-1.0], intercepts=[0.1]"
    nodes = [f"y0 = ml.LinearRegressor<{one}>(x)", f"y1 = ml.LinearRegressor<{three}, targets=3>(x)"]
    for name in "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT":
        attributes = f'{three}, classlabels_ints=[5,7,9], post_transform="{name}"'
        nodes.append(f"y{name}, y{name}_scores = ml.LinearClassifier<{attributes}>(x)")
    for name in "NONE", "LOGISTIC":
        attributes = f'{one}, classlabels_ints=[5,7], post_transform="{name}"'
        nodes.append(f"y{name}2, y{name}2_scores = ml.LinearClassifier<{attributes}>(x)")
    vectors = "n_supports=3, support_vectors=[1.0,2.0,0.0,1.0,-1.0,0.5], coefficients=[1.0,-2.0,0.5]"
    for name in "LINEAR", "POLY", "RBF", "SIGMOID":
        attributes = f'{vectors}, rho=[0.3], kernel_type="{name}", kernel_params=[0.5,1.0,3.0]'
        nodes.append(f"y{name} = ml.SVMRegressor<{attributes}>(x)")
    write("linear_models", "float[N,2] x", " ".join(nodes), [f32([[1, 0.2], [0.1, 2], [2, 0.5]])])


if __name__ == "__main__":
    rounding()
    narrow_arithmetic()
    narrow_dtypes()
    sampling()
    little_room()
    microsoft()
    machine_learning()
