"""The steps that random models are made of, each a family of ONNX ops as exporters write them.

`b.of(lambda: ..., ...)()` draws one of several ways, and builds only that one.
"""

# Each lambda is called at once, so none outlives the loop whose variables it reads.
# ruff: noqa: B023

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from random_models import BOOL, END, F32, F64, I8, I32, I64, U8, Builder, DType, Step, code, declare, ints

Outputs = list[tuple[str, DType]]
STEPS: list[Step] = []
UNARY = """
Neg Abs Relu Sign Sigmoid Tanh Erf Exp Log Sqrt Floor Ceil Round Sin Cos Reciprocal Softplus
Softsign HardSwish Mish Gelu IsNaN IsInf BitwiseNot Identity Dropout Shrink LeakyRelu Elu Selu Celu
HardSigmoid ThresholdedRelu
"""
BINARY = """
Add Add Add Sub Sub Mul Mul Mul Div Div Pow Mod Max Min Sum Mean PRelu Less Greater Equal
LessOrEqual GreaterOrEqual BitwiseAnd BitwiseXor
"""


def step(weight: int) -> Callable[[Step], Step]:
    """Register a step, which is drawn in proportion to `weight`."""

    def register(function: Step) -> Step:
        STEPS.extend([function] * weight)
        return function

    return register


@step(5)
def unary(b: Builder) -> Any:
    x = b.pick(low=0)
    op = b.choice(["Not", "Identity"] if b.dtype(x) == BOOL else UNARY.split())
    return b(
        op,
        x,
        alpha=b.of(None, 0.25, 1.5, -0.5)
        if op[-3:] in ("elu", "Elu", "oid") and op not in ("Relu", "Gelu", "Sigmoid")
        else None,
    )


@step(9)
def binary(b: Builder) -> Any:
    x = b.pick(low=0)
    op = b.choice(["And", "Or", "Xor", "Equal"] if b.dtype(x) == BOOL else BINARY.split())
    y = b.peer(x)
    if op in ("Div", "Mod") and b.dtype(x).kind != "f":
        y = b.like(x, b.of(2, 3, -2, -3, 1, 5))
    return b(
        op,
        *(b.of((x, y), (x, y), (y, x)) if isinstance(y, str) or op not in ("Div", "Mod") else (x, y)),
        fmod=b.of(0, 1) if op == "Mod" else None,
    )


@step(5)
def choose(b: Builder) -> Any:
    x = b.pick(low=0)

    def bound() -> Any:
        return b.of(None, b.like(x, b.of(-1, 0, 0.5, 1, 6)))

    target = b.of(b.float, b.float, F32, I64, I32, BOOL, *[I8, U8] * (b.dtype(x).kind != "f"))
    return b.of(
        lambda: b("Where", b.peer(x, BOOL), *b.sample([x, b.peer(x)], 2)),
        lambda: b("Clip", x, bound(), bound()),
        lambda: b("Cast", x, to=code(target)),
        lambda: b("Cast", b("Cast", x, to=code(target)), to=code(b.dtype(x))),
    )()


@step(12)
def view(b: Builder) -> Any:
    x = b.pick()
    r = b.rank(x)
    a = b.axis(b.rank(x))

    def edge() -> Any:
        return b.of(0, 0, 1, 2, 3, -1, -2, -3, 7, -9, END, -END, 2**31 - 1)

    axes = b.of(b.axes(r), [a])
    k = b.of(2, 3)
    steps = [
        b.of(1, 1, 2, 3, -1, -2) for _ in axes
    ]  # Going backward, onnxruntime reads the largest end as "to the start".

    def others() -> Any:
        return b.given(
            [b.of(0, 1, 3, b.dim()) if i == a % r else d for i, d in enumerate(b.dims(x))],
            b.dtype(x),
            constant=0.5,
        )

    return b.of(
        lambda: b("Transpose", x, perm=b.sample(range(r), r)),
        lambda: b("Transpose", x, perm=b.of(None, b.sample(range(r), r))),
        lambda: b(
            "Reshape",
            x,
            ints(
                *[0] * b.randrange(r),
                *b.sample([-1, *b.some(b.of(0, 1), 1, 2)], 1),
                *b.of([], [1], [2], [b.size(x, -1)]),
            ),
        ),
        lambda: b("Flatten", x, axis=b.randint(-r, r)),
        lambda: b.listed("Unsqueeze", x, b.axes(r + 1)[:1] + b.of([], [], [r + 1])),
        lambda: b.listed("Squeeze", x, b.of(None, [a], [a], [a])),
        lambda: b("Tile", x, ints(*[b.of(1, 1, 1, 2, 3) for _ in range(r)])),
        *[
            lambda: b(
                "Slice",
                x,
                ints(*[edge() for _ in axes]),
                ints(*[min(edge(), END if s > 0 else 99) for s in steps]),
                ints(*axes),
                ints(*steps),
            )
        ]
        * 2,
        lambda: b("Slice", x, ints(b.of(0, -1, 1)), ints(b.of(1, 2, END)), ints(a)),
        lambda: b(
            "Concat",
            *[b.of(x, b.pick(), others(), others()) for _ in range(b.randint(0, 2))],
            x,
            axis=a,
        ),
        lambda: b("Split", x, outs=k, axis=a, num_outputs=k if b.opset >= 18 else None),
        lambda: b(
            "Expand",
            x,
            b.of(b("Shape", b.pick()), ints(*[b.of(1, 1, 1, 3) for _ in range(b.randint(1, r + 1))])),
        ),
        lambda: b(
            "Pad",
            x,
            ints(*[b.of(0, 0, 0, 1, 2, -1) for _ in range(2 * r)]),
            b.of(None, b.like(x, 1)),
            mode=b.of("constant", "constant", "edge", "reflect", *["wrap"] * (b.opset > 18)),
        ),
        lambda: b(
            "Pad",
            x,
            ints(*b.some(2, -1, 3)),
            None,
            ints(a),
            mode=b.of("constant", "edge", "reflect"),
        ),
        lambda: b("Trilu", x, b.of(None, np.int64(b.randint(-3, 3))), upper=b.of(0, 1)),
        lambda: b("CenterCropPad", x, ints(b.randint(1, 9)), axes=[a]),
        lambda: b("DepthToSpace", x, blocksize=2, mode=b.of("DCR", "CRD")),
        lambda: b("SpaceToDepth", x, blocksize=2),
    )()


@step(7)
def sizes(b: Builder) -> Any:
    """Arithmetic on sizes, as exporters write it."""
    x = b.pick()
    source = b.pick()
    r = b.rank(x)
    a = b.axis(b.rank(x))
    i64 = np.int64

    def number(depth: int) -> Any:
        if depth == 0:
            y = b.of(x, source)
            return b.of(
                *[lambda: b.measure(y, b.axis(b.rank(y)))] * 6,
                lambda: b("Size", y),
                lambda: b("ReduceProd", b("Shape", y), keepdims=0),
            )()
        n = number(depth - 1)
        c = i64(b.of(1, 2, 2, 3, 4, 7, -1, -2, -3))
        through = b.of(F32, F32, F64, I32, BOOL)

        def real() -> Any:
            return b(b.of("Mul", "Div"), b("Cast", n, to=1), np.float32(b.of(0.5, 2, 1.5, -2, 4, 7)))

        return b.of(
            lambda: b(b.of("Add", "Sub", "Mul", "Max", "Min"), *b.sample([n, b.of(c, c, number(0))], 2)),
            lambda: b("Sub", n, i64(b.randint(1, 9))),
            lambda: b("Div", n, c),
            lambda: b("Mod", n, c, fmod=b.of(0, 1)),
            lambda: b(b.of("Neg", "Abs", "Sign"), n),
            lambda: b(b.of("Div", "Mod"), n, b("Add", number(0), i64(1))),
            lambda: b("Cast", b("Cast", n, to=code(through)), to=7),
            lambda: b("Cast", b(b.of("Floor", "Ceil", "Round", "Identity"), real()), to=7),
            lambda: b(
                "Where",
                b(b.of("Less", "Equal", "Greater"), n, b.of(c, number(0))),
                b.of(c, number(0)),
                n,
            ),
        )()

    def n() -> Any:
        return number(b.randint(0, 3))

    own = [b.measure(x, i) for i in range(r)]
    cut = b.randrange(r)
    merged = (
        own[:cut] + [b("Mul", own[cut], own[cut + 1])] + own[cut + 2 :]
        if cut + 1 < r
        else own[:cut] + [b("Div", own[cut], i64(2)), 2]
    )
    wanted = b.of(merged, merged, b.sample(own, r), own[:cut] + [1] + own[cut:], [n(), -1])
    wanted = [-1 if i == b.of(0, 1, 2, 9, 9) and -1 not in wanted else p for i, p in enumerate(wanted)]

    def legacy(shape: Any) -> Any:
        return b(
            "Where",
            b("Equal", shape, i64(-1)),
            b("ConstantOfShape", b("Shape", shape), value=numpy_helper.from_array(ints(1))),
            shape,
        )

    return b.of(
        n,
        lambda: b("Add", x, b("Cast", n(), to=code(b.dtype(x)))),
        *[
            lambda: b(
                "Reshape",
                x,
                b.vector(wanted),
                allowzero=b.of(0, 1) if b.opset > 13 and -1 not in wanted else None,
            )
        ]
        * 3,
        lambda: b("Range", b.of(i64(0), n()), n(), i64(b.of(1, 1, 2, -1, -3))),
        lambda: b("Expand", x, legacy(b.vector([n()] + [-1] * r))),
        lambda: b("Range", *[b("Cast", v, to=1) for v in (n(), n())], np.float32(b.of(1, 0.5, -1.5))),
        *[
            lambda: b(
                "Slice",
                x,
                b.vector([b.of(0, n())]),
                b.vector([b.of(999, n(), n())]),
                ints(a),
                ints(b.of(1, 1, 2, -1)),
            )
        ]
        * 2,
        lambda: b(
            "ConstantOfShape",
            b.vector([n(), b.of(2, own[0])]),
            value=numpy_helper.from_array(b.like(x, [1])),
        ),
        lambda: b("Gather", x, b.of(n(), b("Range", i64(0), n(), i64(1))), axis=a),
        lambda: b("Tile", x, b.vector([n()] + [1] * (r - 1))),
        lambda: b("Pad", x, b.vector([n() if i % r == a % r else 0 for i in range(2 * r)])),
        lambda: b("Shape", x, start=b.randint(-5, 3), end=b.randint(-3, 6)),
        lambda: b(
            "Split",
            x,
            b.vector([half := b("Div", own[a], i64(2)), b("Sub", own[a], half)]),
            outs=2,
            axis=a,
        ),
    )()


@step(5)
def index(b: Builder) -> Any:
    x = b.pick()
    r = b.rank(x)
    a = b.axis(b.rank(x))
    dims = b.dims(x)
    dtype = b.dtype(x)
    n = max(1, b.least(x, a))
    how = b.of("add", "mul", "max", "min")

    def at(shape: Any, kind: Any = I64) -> Any:
        return b.given(shape, kind, -n, n - 1, constant=0.6)

    picked = [b.of(1, 2) if i == a % r else b.of(d, d, 1) for i, d in enumerate(dims)]
    depth = b.randint(1, r)
    shared = b.of(0, 0, 1)

    def tuples(lead: Any, count: Any) -> Any:
        return b.given([*lead, count], I64, -1, 0, constant=0.6)

    return b.of(
        *[
            lambda: b(
                "Gather",
                x,
                at([b.dim() for _ in range(b.of(0, 0, 1, 1, 2))], b.of(I64, I32)),
                axis=a,
            )
        ]
        * 3,
        lambda: b("GatherElements", x, at(picked), axis=a),
        lambda: b("ScatterElements", x, at(picked), b.given(picked, dtype), axis=a, reduction=how),
        lambda: b(
            "ScatterElements",
            x,
            at(one := [1 if i == a % r else d for i, d in enumerate(picked)]),
            b.given(one, dtype),
            axis=a,
        ),
        lambda: b(
            "GatherND",
            x,
            tuples(dims[:shared] + [b.dim()], max(1, depth - shared)),
            batch_dims=shared or None,
        ),
        lambda: b(
            "ScatterND",
            x,
            tuples([1], depth),
            b.given([1, *dims[depth:]], dtype),
            reduction=b.of(None, how),
        ),
        lambda: b("TopK", x, ints(b.randint(1, n)), outs=2, axis=a, largest=b.of(0, 1)),
        lambda: b("NonZero", x),
        lambda: b("Compress", x, b.given([dims[a]], BOOL), axis=a),
        lambda: b("CumSum", x, np.int64(a), exclusive=b.of(0, 1), reverse=b.of(0, 1)),
        lambda: b("OneHot", at(dims[:2]), np.int64(n), np.array([0, 1], F32), axis=b.of(0, 1, -1)),
    )()


@step(5)
def reduce(b: Builder) -> Any:
    x = b.pick("fi")
    op = "Reduce" + b.choice(
        ["Sum", "Sum", "Mean", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    )
    r = b.rank(x)
    filled = all(b.least(x, a) for a in range(r))
    # The mean of nothing, and its largest entry, are not defined.
    assert filled or op != "ReduceMean"
    return b.of(
        *[
            lambda: b.listed(
                op,
                x,
                b.of(None, b.axes(r), b.axes(r), [-1]),
                13 if op == "ReduceSum" else 18,
                keepdims=b.of(0, 1),
            )
        ]
        * 5,
        lambda: b(op, x, ints(), noop_with_empty_axes=b.of(0, 1)),
        *[lambda: b(b.of("Softmax", "LogSoftmax", "Hardmax"), x, axis=b.axis(r))] * 2,
        *[
            lambda: b(
                b.of("ArgMax", "ArgMin"),
                x,
                axis=b.axis(r),
                keepdims=b.of(0, 1),
                select_last_index=b.of(None, 1),
            )
        ]
        * filled,
    )()


def finished(b: Builder, y: Any, x: str, channels: list[int]) -> Any:
    """The scales, biases and activations that follow a product or a convolution."""
    for _ in range(b.randint(0, 3)):
        c = b.draw(b.of([], [1], channels, channels), b.dtype(x))
        y = b.of(
            lambda: b(b.of("Add", "Mul", "Sub"), *b.sample([y, c], 2)),
            lambda: b("Div", y, abs(c) + b.like(x, 1)),
            lambda: b(b.of("Relu", "Tanh", "Neg"), y),
        )()
    return y


@step(5)
def product(b: Builder) -> Any:
    x = (
        b.pick("ffi")
        if b.maybe(0.6)
        else b.given(
            [b.dim() for _ in range(b.randint(0, 2))] + [b.of(b.dim(), 130), b.of(b.width(), 300)],
            b.float,
        )
    )
    dims = b.dims(x)
    n = b.of(b.width(), b.width(), 150)
    r = b.rank(x)
    flip = b.of(0, 1)

    def w(*shape: Any) -> Any:
        return b.given(shape, b.dtype(x), -1, 1, constant=0.6)

    letters = "abcde"[:r]
    other = b.sample(letters + "yz", b.randint(1, 3))
    out = "".join(b.sample(sorted({*letters, *other}), b.randint(0, len({*letters, *other}))))
    return b.of(
        *[lambda: finished(b, b("MatMul", x, w(*b.of([], b.narrowed(dims[:-2])), dims[-1], n)), x, [n])] * 3,
        lambda: b("MatMul", x, w(dims[-1])),
        lambda: b("MatMul", w(*b.of([], [n], [2, n]), dims[-min(r, 2)]), x),
        lambda: b(
            "Gemm",
            x,
            w(*[dims[1 - flip], n][:: 1 - 2 * (t := b.of(0, 1))]),
            b.of(None, w(*b.narrowed([dims[flip], n]))),
            transA=flip,
            transB=t,
            alpha=b.of(1.0, 0.5, 0.0),
            beta=b.of(1.0, -2.0, 0.0),
        ),
        lambda: b(
            "Einsum",
            x,
            w(*[dims[letters.index(c)] if c in letters else 3 for c in other]),
            equation=f"{letters},{''.join(other)}" + b.of("", "->" + out, "->" + out),
        ),
        lambda: b("Einsum", x, equation=b.of("...i->...", "...ii->...i", "i...->...i", "...ij->...ji")),
    )()


@step(8)
def window(b: Builder) -> Any:
    x = (
        b.pick("f", 3)
        if b.maybe()
        else b.given(
            [b.of(1, b.symbols["N"]), b.width()]
            + [b.of(b.dim(), b.symbols["A"], b.randint(5, 30)) for _ in range(b.of(1, 2, 2, 2, 3))],
            b.float,
        )
    )
    n = b.rank(x) - 2
    c = b.size(x, 1)
    plain = b.maybe(0.35)
    dtype = b.dtype(x)
    k = [b.of(1, 3, 3, 3, 5)] * n if plain else b.some(n, 1, 4)
    auto = b.of(*[None] * 5, "SAME_UPPER", "SAME_LOWER", "VALID")
    dilations = None if plain or b.maybe(0.6) else b.some(n, 1, 3)
    shared = dict(
        kernel_shape=k,
        strides=[b.of(1, 1, 2)] * n if plain else b.some(n, 1, 3),
        auto_pad=auto,
        dilations=dilations,
        pads=None if auto else [size // 2 if plain else b.randrange(size) for size in k + k],
    )
    g = b.choice([1, 1] + [d for d in (2, 3, 4, c) if c % d == 0])
    m = g * (b.width() if g == 1 else b.of(1, 1, 2, 5))

    def w(*shape: Any) -> Any:
        return b.given(shape, dtype, -1, 1, constant=0.85)

    def bias() -> Any:
        return b.of(None, b.draw([m], dtype))

    def padded() -> Any:
        return b("Pad", x, ints(0, 0, *b.some(n, 0, 2), 0, 0, *b.some(n, 0, 2))) if b.maybe(0.2) else x

    return b.of(
        *[
            lambda: finished(
                b,
                b("Conv", padded(), w(m, c // g, *k), bias(), group=g, **shared),
                x,
                [m] + [1] * n,
            )
        ]
        * 4,
        lambda: b(
            "ConvTranspose",
            x,
            w(c, m // g, *k),
            bias(),
            group=g,
            output_padding=b.of(None, [b.randrange(s) for s in shared["strides"]]),
            **shared,
        ),
        lambda: b(
            "ConvTranspose",
            x,
            w(c, m // g, *k),
            group=g,
            output_shape=[b.size(x, i + 2) * s for i, s in enumerate(shared["strides"])],
            **shared,
        ),
        lambda: b(
            "MaxPool",
            padded(),
            outs=b.of(1, 1, 2),
            ceil_mode=b.of(0, 1),
            storage_order=b.of(0, 1),
            **shared,
        ),
        lambda: b(
            "AveragePool",
            padded(),
            ceil_mode=0 if dilations else b.of(0, 1),
            count_include_pad=b.of(0, 1),
            **shared,
        ),
        lambda: b("LpPool", x, p=b.of(1, 2, 3), ceil_mode=b.of(None, 1), **shared),
        lambda: b(b.of("GlobalAveragePool", "GlobalMaxPool"), x),
    )()


@step(3)
def resize(b: Builder) -> Any:
    x = b.pick("fu", 4, 4)
    mode = b.of("nearest", "nearest", "linear", "linear", "cubic")
    how = b.of(
        None,
        "asymmetric",
        "align_corners",
        "pytorch_half_pixel",
        "tf_crop_and_resize",
        *["half_pixel_symmetric"] * (b.opset > 18),
    )
    nothing = np.array([], F32) if b.opset < 13 else None
    axes = [2, 3] if b.opset > 17 and b.maybe(0.3) else None
    roi = (
        np.array([0, 0, 0.25, -0.125, 1, 1, 0.75, 1.25], F32).reshape(2, 4)[:, 2 * bool(axes) :].ravel()
        if how == "tf_crop_and_resize"
        else nothing
    )
    scales = np.array([1, 1] * (not axes) + [b.of(0.5, 0.75, 1, 1.5, 2, 2, 3, 0.6, 1.7) for _ in "hw"], F32)
    wanted = b.some(2, 1, 12)
    target = b.of(
        [scales],
        [nothing, ints(*wanted) if axes else b.vector([b.measure(x, 0), b.measure(x, 1), *wanted])],
    )
    return b(
        "Resize",
        x,
        roi,
        *target,
        mode=mode,
        coordinate_transformation_mode=how,
        axes=axes,
        nearest_mode=b.of(None, "floor", "ceil", "round_prefer_ceil"),
        antialias=b.of(None, None, 1) if b.opset > 17 and mode != "nearest" else None,
        cubic_coeff_a=b.of(None, -0.5),
        exclude_outside=b.of(0, 1) if mode == "cubic" else None,
        extrapolation_value=b.of(None, 3.0),
        keep_aspect_ratio_policy=b.of(None, "not_larger", "not_smaller")
        if axes and len(target) == 2
        else None,
    )


@step(5)
def norm(b: Builder) -> Any:
    """Norms and activations: as ops, spelled out, and nearly so."""
    x = b.pick("f", 2)
    dims = b.dims(x)
    a = b.of(-1, -1, b.axis(b.rank(x)))

    def c(value: Any) -> Any:
        return b.like(x, value if b.maybe(0.9) else value * 1.1)

    def w(shape: Any, low: Any = -2) -> Any:
        return b.given(shape, b.dtype(x), low, 2, constant=0.8)

    eps = b.of(1e-05, 0.01, 0.5)

    def axes() -> Any:
        return [a] if b.maybe(0.9) else b.axes(len(dims))

    def row() -> Any:
        return w(b.of(dims[a:], dims[-1:], b.narrowed(dims)))

    def spelled() -> Any:
        y = b("Sub", x, b.mean(x, axes())) if b.maybe(0.7) else x
        root = b(
            "Sqrt",
            b("Add", b.mean(b.of(b("Pow", y, b.like(x, 2)), b("Mul", y, y)), axes()), c(eps)),
        )
        y = b("Mul", b.of(b("Div", y, root), b("Mul", y, b("Reciprocal", root))), row())
        return b.of(y, b("Add", y, row()))

    def shifted() -> Any:
        return b("Exp", b("Sub", x, b.listed("ReduceMax", x, axes(), 18)))

    def gated(curve: Any) -> Any:
        return b("Mul", b("Mul", x, c(0.5)), b("Add", curve, c(1.0)))

    return b.of(
        spelled,
        spelled,
        spelled,
        lambda: b(
            "LayerNormalization",
            x,
            row(),
            b.of(None, row()),
            axis=a,
            epsilon=eps,
            outs=b.of(1, 1, 3),
        ),
        lambda: b("RMSNormalization", x, row(), axis=a, epsilon=eps),
        lambda: b("InstanceNormalization", x, w(dims[1:2]), w(dims[1:2]), epsilon=eps),
        lambda: b("BatchNormalization", x, *[w(dims[1:2]) for _ in "sbm"], w(dims[1:2], 1), epsilon=eps),
        lambda: b("LpNormalization", x, axis=a, p=b.of(1, 2)),
        lambda: b("GroupNormalization", x, w(dims[1:2]), w(dims[1:2]), num_groups=b.of(1, 2), epsilon=eps),
        lambda: b("LRN", x, size=b.of(1, 3, 5), alpha=0.5),
        lambda: b("Div", e := shifted(), b.listed("ReduceSum", e, axes())),
        lambda: gated(b("Erf", b("Div", x, c(2**0.5)))),
        lambda: gated(
            b(
                "Tanh",
                b(
                    "Mul",
                    b("Add", x, b("Mul", b("Pow", x, b.like(x, 3)), c(0.044715))),
                    c(0.7978846),
                ),
            )
        ),
        lambda: b("Mul", x, b("Sigmoid", x)),
    )()


@step(4)
def attention(b: Builder) -> Any:
    lead = b.of([], [b.dim()], *[[b.of(1, b.symbols["N"]), b.of(1, 2, 4)]] * 3)
    s = b.of(b.dim(), b.symbols["A"], 70)
    d = b.width()
    e = b.width()
    t = b.of(s, s, b.symbols["B"], 130)

    def part(*dims: Any) -> Any:
        return b.given([*(lead if b.maybe(0.8) else b.narrowed(lead)), *dims], b.float, -1, 1, constant=0.1)

    q = b.given([*lead, s, d], b.float)
    k = b.given([*(own := b.of(lead, lead, b.narrowed(lead))), t, d], b.float)
    v = part(t, e)
    r = len(own) + 2
    f = b.float.type

    def mask(dtype: Any) -> Any:
        return b.given(b.narrowed([*lead, s, t]), dtype, constant=0.2)

    if b.opset == 23 and len(lead) == 2 and b.maybe():
        return b(
            "Attention",
            q,
            k,
            v,
            b.of(None, b.given([s, t], b.float)),
            is_causal=b.of(0, 1),
            scale=b.of(None, 0.5),
            softcap=b.of(None, 2.0),
        )
    y = b(
        "MatMul",
        b.of(q, b("Mul", q, f(0.5))),
        b("Transpose", k, perm=[*range(r - 2), r - 1, r - 2]),
    )
    fill = f(b.of(-np.inf, np.finfo(b.float).min, -1e4))
    for _ in range(b.randint(0, 3)):
        y = b.of(
            lambda: b(b.of("Mul", "Div"), y, f(b.of(0.25, 2, -1.5))),
            lambda: b("Add", y, mask(b.float)),
            lambda: b("Where", mask(BOOL), *b.sample([y, fill], 2)),
            lambda: b("Add", y, b("Where", mask(BOOL), f(0), fill)),
        )()
    y = b("Softmax", y, axis=b.of(-1, -1, -1, -1, -2))
    return b("MatMul", b.of(y, b("Where", b("IsNaN", y), f(0), y)), v)


@step(3)
def quantized(b: Builder) -> Any:
    x = b.pick("f", 2)
    kind = b.of(I8, U8)
    n = b.width()
    a = b.axis(b.rank(x))

    def full(shape: Any, dtype: Any) -> Any:
        return b.draw(shape, dtype, np.iinfo(dtype).min // 2, np.iinfo(dtype).max // 2)

    shape = b.of([], [], [b.size(x, a)])
    scale = b.like(x, 2.0 ** (-b.draw(shape, I64, 2, 6)))
    zero = full(shape, kind)
    axis = a if shape else None

    def q() -> Any:
        return b("QuantizeLinear", x, np.float32(1 / 16), np.uint8(100))

    def weights(*dims: Any) -> Any:
        return full(dims, kind)

    def requantized(op: Any, w: Any, **more: Any) -> Any:
        return b(
            "Cast",
            b(
                op,
                q(),
                np.float32(1 / 16),
                np.uint8(100),
                w,
                np.float32(1 / 64),
                full([], kind),
                np.float32(0.5),
                np.uint8(128),
                **more,
            ),
            to=1,
        )

    return b.of(
        *[
            lambda: b(
                "DequantizeLinear",
                b("QuantizeLinear", x, scale, zero, axis=axis),
                scale,
                zero,
                axis=axis,
            )
        ]
        * 2,
        lambda: b(
            "MatMul",
            x,
            b(
                "DequantizeLinear",
                weights(b.size(x, -1), n),
                b.like(x, [1 / 64] * n),
                full([n], kind),
                axis=1,
            ),
        ),
        lambda: b(
            "Mul",
            b(
                "Cast",
                b(
                    "MatMulInteger",
                    q(),
                    weights(b.size(x, -1), n),
                    np.uint8(100),
                    full(b.of([], [n]), kind),
                ),
                to=1,
            ),
            np.float32(2**-10),
        ),
        lambda: b(
            "Div",
            b(
                "ConvInteger",
                q(),
                weights(n, b.size(x, 1), *b.some(b.rank(x) - 2, 1, 3)),
                np.uint8(100),
                auto_pad="SAME_UPPER",
            ),
            np.int32(64),
        ),
        lambda: requantized("QLinearMatMul", weights(b.size(x, -1), n)),
        lambda: requantized(
            "QLinearConv", weights(n, b.size(x, 1), *[3] * (b.rank(x) - 2)), auto_pad="SAME_LOWER"
        ),
    )()


@step(3)
def control(b: Builder) -> Any:
    x = b.pick("fi")
    dtype = b.dtype(x)
    r = b.rank(x)
    a = b.axis(b.rank(x))
    i64 = np.int64

    def body(inputs: list[onnx.ValueInfoProto], make: Callable[[], Outputs]) -> onnx.GraphProto:
        start = len(b.nodes)
        outputs = make()
        nodes, b.nodes[start:] = b.nodes[start:], []
        return helper.make_graph(nodes, b.name("g"), inputs, [declare(y, kind, None) for y, kind in outputs])

    def branch() -> Outputs:
        y = b.of(
            lambda: b("Neg", x),
            lambda: b("Add", x, b.peer(x)),
            lambda: b("Gather", x, ints(b.of(1, 2, -3)), axis=a),
            lambda: b("Concat", x, x, axis=a),
            lambda: b("Reshape", x, ints(*[1] * (r - 1), -1)),
            lambda: b.listed("ReduceSum", x, [a]),
            lambda: b("Transpose", x),
        )()
        return [(y, dtype)]

    def trip() -> Outputs:
        y = b.of(
            lambda: b("Add", state, b.peer(x)),
            lambda: b("Sub", b("Cast", i, to=code(dtype)), state),
            lambda: b("Concat", state, x, axis=a),
            lambda: b("Slice", state, ints(1), ints(END), ints(a)),
            lambda: b("Add", state, b("Gather", x, b.listed("Unsqueeze", i, [0]), axis=a)),
        )()
        return [
            (b.of(b("Identity", go), b("Less", i, i64(2))), BOOL),
            (y, dtype),
            (b("ReduceSum", y, keepdims=0), dtype),
        ]

    if b.maybe():
        test = b.of(
            b(b.of("Greater", "Equal"), b.measure(x, a), i64(b.randint(0, 3))),
            b.given([], BOOL, constant=0.3),
        )
        return b("If", test, then_branch=body([], branch), else_branch=body([], branch))
    i = b.name("i")
    go = b.name("go")
    state = b.name("s")
    inputs = [declare(i, I64, []), declare(go, BOOL, []), declare(state, dtype, [None] * r)]
    return b(
        "Loop",
        b.of(i64(b.randint(0, 4)), b.measure(x, a)),
        np.bool_(True),
        x,
        outs=2,
        body=body(inputs, trip),
    )
