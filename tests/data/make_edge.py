# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Write tiny valid ONNX models on which a plausible rewrite gives a wrong answer.

Usage: make_edge.py OUT_DIR

Each case becomes OUT_DIR/NAME/model.onnx and test_data_set_N/{input,output}_I.pb.
Tensors carry their names; a data set may leave out an input that has a default.
Expected outputs come from onnxruntime with optimizations disabled and must agree
with onnx.reference, unless the case says why that evaluator cannot be used.

An optimized model must pass the checker, reproduce every data set (type, shape and
values; NaN equals NaN), keep its input and output names and its metadata_props,
and grow by less than 1 MiB.
"""

import argparse
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

Array = NDArray[Any]
Value = tuple[int, ...] | list[Any] | Array
"""A tuple is a shape to fill with random numbers; anything else is the data."""


@dataclass
class Case:
    """A graph in ONNX text syntax, and the inputs of each data set in graph order."""

    text: str
    data: Sequence[Sequence[Value]]
    weights: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    opset: int = 18
    domain: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    external: bool = False
    cross_check: bool = True


Builder = Callable[[], Case]
CASES: list[Builder] = []


def case(builder: Builder) -> Builder:
    """Register a case under its function's name."""
    CASES.append(builder)
    return builder


# Shapes


@case
def reshape_zero_in_chain() -> Case:
    """A 0 copies a dim of the Reshape's own input, so the first Reshape matters."""
    text = """(float[N,6,4] x) => (float[N,3,2,4] y)
    <int64[3] s1 = {0,3,8}, int64[4] s2 = {0,0,2,-1}> {
        a = Reshape(x, s1)
        b = Reshape(a, s2)
        y = Neg(b)
    }"""
    return Case(text, [[(1, 6, 4)], [(3, 6, 4)]])


@case
def reshape_allowzero() -> Case:
    """With allowzero a 0 is a real size; merged Reshapes must keep the attribute."""
    text = """(float[N,M] x, float[0,4,3] e) => (float[M,N] y, float[?,?] z)
    <int64[2] swap = {1,0}, int64[1] flat = {-1}, int64[2] wide = {5,0}> {
        s = Shape(x)
        t = Gather(s, swap)
        a = Reshape(x, flat)
        b = Reshape<allowzero=1>(a, t)
        y = Neg(b)
        c = Reshape(e, flat)
        d = Reshape<allowzero=1>(c, wide)
        z = Neg(d)
    }"""
    return Case(text, [[s, (0, 4, 3)] for s in [(2, 3), (0, 3), (3, 0)]])


@case
def reshape_minus_one_empty_batch() -> Case:
    """A computed dim cannot become -1 when another dim may be 0."""
    text = """(float[B,S,8] x) => (float[B,?,4] y)
    <int64[1] two = {2}, int64[1] four = {4}> {
        b = Shape<end=1>(x)
        s = Shape<start=1, end=2>(x)
        s2 = Mul(s, two)
        t = Concat<axis=0>(b, s2, four)
        r = Reshape(x, t)
        y = Neg(r)
    }"""
    return Case(text, [[(2, 3, 8)], [(0, 3, 8)], [(2, 0, 8)]])


@case
def flatten_edge_axes() -> Case:
    """Flatten gives a matrix for axis 0, axis -1 and axis = rank, also when empty."""
    text = """(float[N,3,M] x) => (float[1,?] a, float[?,1] b, float[?,M] c, float[N,?] d) {
        a = Flatten<axis=0>(x)
        b = Flatten<axis=3>(x)
        c = Flatten<axis=-1>(x)
        d = Flatten(x)
    }"""
    # onnx.reference cannot flatten an empty batch.
    return Case(text, [[(2, 3, 4)], [(1, 3, 1)], [(0, 3, 2)]], cross_check=False)


@case
def empty_dims() -> Case:
    """Sums and products over a size-0 dim are filled tensors, not empty ones."""
    text = """(float[N,K] x, float[K,3] w)
        => (float[N,3] m, float[N,1] s, float[N,1] p, float[N,?] c)
    <int64[1] last = {1}> {
        m = MatMul(x, w)
        s = ReduceSum(x, last)
        p = ReduceProd(x, last)
        c = Concat<axis=1>(x, m, x)
    }"""
    return Case(text, [[(2, 4), (4, 3)], [(2, 0), (0, 3)], [(0, 2), (2, 3)]])


@case
def gather_scalar_or_vector() -> Case:
    """A scalar index drops the axis and a one-element vector keeps it."""
    text = """(float[N,2,3] x) => (float[N,3] a, float[N,1,3] b, int64 c, int64[1] d)
    <int64 i = {0}, int64[1] j = {1}, int64 k = {-1}, int64[1] l = {-1}> {
        p = Gather<axis=1>(x, i)
        q = Gather<axis=1>(x, j)
        a = Neg(p)
        b = Neg(q)
        s = Shape(x)
        c = Gather(s, k)
        d = Gather(s, l)
    }"""
    return Case(text, [[(1, 2, 3)], [(4, 2, 3)]])


@case
def squeeze_without_axes() -> Case:
    """Squeeze without axes also drops dynamic dims that are 1 at run time."""
    text = """(float[N,1,M] x) => (int64[?] shape, int64 rank) {
        a = Squeeze(x)
        shape = Shape(a)
        rank = Size(shape)
    }"""
    return Case(text, [[(2, 1, 3)], [(1, 1, 3)], [(1, 1, 1)]])


@case
def squeeze_chain_negative_axes() -> Case:
    """Each negative axis in a Squeeze or Unsqueeze chain counts from its own rank."""
    text = """(float[1,N,1,1] x) => (float[1,N] y, float[1,1,N,1] z)
    <int64[1] m1 = {-1}, int64[1] m3 = {-3}> {
        a = Squeeze(x, m1)
        b = Squeeze(a, m1)
        y = Neg(b)
        c = Unsqueeze(y, m1)
        d = Unsqueeze(c, m3)
        z = Neg(d)
    }"""
    return Case(text, [[(1, 1, 1, 1)], [(1, 5, 1, 1)]])


@case
def shape_start_end() -> Case:
    """Folding Shape must honor start and end, negative or out of range."""
    text = """(float[N,3,4,5] x, float[2,3,4] f) => (int64[1] a, int64[2] b, int64[0] c, int64[2] d)
    <int64[1] first = {0}> {
        s = Shape<start=-2>(x)
        a = Gather(s, first)
        b = Shape<start=-9, end=-2>(x)
        c = Shape<start=2, end=1>(f)
        d = Shape<start=1, end=9>(f)
    }"""
    return Case(text, [[(n, 3, 4, 5), (2, 3, 4)] for n in (1, 2)])


@case
def slice_negative_step() -> Case:
    """A reversing Slice keeps the shape but is no identity; an end of -1 is no sentinel."""
    text = """(float[N,3] x) => (float[N,3] y, int64[2] odd, int64[2] none)
    <int64[1] m1 = {-1}, int64[1] m2 = {-2}, int64[1] ax = {0},
     int64[1] low = {-9223372036854775808}, int64[1] high = {9223372036854775807}> {
        a = Slice(x, m1, low, ax, m1)
        y = Neg(a)
        b = Slice(x, high, low, ax, m2)
        odd = Shape(b)
        c = Slice(x, high, m1, ax, m1)
        none = Shape(c)
    }"""
    return Case(text, [[(1, 3)], [(4, 3)], [(5, 3)]])


@case
def slice_clamps_dynamic_dim() -> Case:
    """x[:3] may be shorter than 3, x[2:] never below 0, and unnamed dims are not equal."""
    text = """(float[?,2] x) => (float[?,2] y, int64[2] head, int64[2] tail, float[?,2] even)
    <int64[1] zero = {0}, int64[1] two = {2}, int64[1] three = {3}, int64[1] one = {1},
     int64[1] high = {9223372036854775807}> {
        a = Slice(x, zero, three, zero, one)
        y = Neg(a)
        head = Shape(a)
        b = Slice(x, two, high, zero, one)
        tail = Shape(b)
        c = Slice(x, zero, high, zero, two)
        even = Neg(c)
    }"""
    return Case(text, [[(3, 2)], [(6, 2)], [(1, 2)]])


@case
def broadcast_dynamic_one() -> Case:
    """Dynamic dims that meet in an Add need not be equal: either may be 1."""
    text = """(float[N,2] a, float[M,2] b)
        => (float[?,2] y, float[?,2] z, int64[2] sa, int64[2] sb) {
        c = Add(a, b)
        s = Shape(c)
        ea = Expand(a, s)
        eb = Expand(b, s)
        y = Neg(ea)
        z = Neg(eb)
        sa = Shape(a)
        sb = Shape(b)
    }"""
    return Case(text, [[(3, 2), (3, 2)], [(1, 2), (4, 2)], [(0, 2), (1, 2)]])


@case
def expand_both_ways() -> Case:
    """Expand's result is not its shape operand, and a later Add does not redo its work."""
    text = """(float[N,1] x, float[3] v) => (int64[2] s, float[1,N,1] y, float[2,N,3] z)
    <int64[2] row = {1,3}, int64[3] ones = {1,1,1}, int64[3] deep = {2,1,3}> {
        a = Expand(x, row)
        s = Shape(a)
        b = Expand(x, ones)
        y = Neg(b)
        c = Expand(x, deep)
        z = Add(c, v)
    }"""
    return Case(text, [[(1, 1), (3,)], [(4, 1), (3,)]])


# Arithmetic


@case
def neutral_operand_broadcasts() -> Case:
    """x*1 and x+0 are not no-ops when the constant widens a dim or raises the rank."""
    text = """(float[N] x) => (float[3] a, float[1,N] b, float[2,N] c)
    <float[3] ones = {1,1,1}, float[1,1] zero = {0}, float[2,1] column = {1,1}> {
        t = Tanh(x)
        p = Mul(t, ones)
        q = Add(zero, t)
        r = Div(t, column)
        a = Neg(p)
        b = Neg(q)
        c = Neg(r)
    }"""
    return Case(text, [[(3,)], [(1,)]])


@case
def nearly_neutral_constant() -> Case:
    """A tiny epsilon is not 0: without it the quotient is NaN and the log infinite."""
    text = """(float[N] x) => (float[N] y, float[N] z) <float eps = {1e-12}> {
        a = Abs(x)
        b = Add(a, eps)
        y = Div(x, b)
        z = Log(b)
    }"""
    return Case(text, [[(4,)], [[0.0, 1e-12, -2.0]]])


@case
def identities_with_nan() -> Case:
    """x*0, x-x, x/x, x==x and not(x<0) have no simpler form for NaN, infinity or 0."""
    text = """(float[N] x) => (float[N] a, float[N] b, float[N] c, bool[N] d, bool[N] e)
    <float zero = {0}> {
        p = Mul(x, zero)
        q = Sub(x, x)
        r = Div(x, x)
        a = Cos(p)
        b = Cos(q)
        c = Neg(r)
        d = Equal(x, x)
        less = Less(x, zero)
        e = Not(less)
    }"""
    return Case(text, [[(3,)], [[np.nan, np.inf, -np.inf, 0.0, 2.0]]])


@case
def cast_chains() -> Case:
    """The middle type of a Cast chain truncates, rounds or wraps."""
    text = """(float[N] x, int64[N] i)
        => (float[N] whole, bool[N] flag, float[N] lost, int64[N] byte) {
        a = Cast<to=6>(x)
        whole = Cast<to=1>(a)
        b = Cast<to=7>(x)
        flag = Cast<to=9>(b)
        c = Cast<to=10>(x)
        d = Cast<to=1>(c)
        lost = Sub(x, d)
        e = Cast<to=2>(i)
        byte = Cast<to=7>(e)
    }"""
    return Case(text, [[[1.0, 2.0], [1, 2]], [[0.75, -1.5, 4099.0], [-1, 300, 1 << 33]]])


@case
def integer_div_mod() -> Case:
    """Integer Div truncates and Mod floors: at run time, in folding and in shape math."""
    text = """(int64[N] x) => (int64[N] q, int64[N] m, int64[2,4] folded, float[2] f, int64[1] dim)
    <int64 k = {3}, int64[1,4] a = {7,-7,7,-7}, int64[1,4] b = {2,2,-2,-2}, int64[1] five = {5},
     float[2] fa = {-7.5,7.5}, float[2] fb = {2,-2}> {
        d = Div(x, k)
        q = Mul(d, k)
        m = Mod(x, k)
        cq = Div(a, b)
        cm = Mod(a, b)
        folded = Concat<axis=0>(cq, cm)
        f = Mod<fmod=1>(fa, fb)
        n = Shape(x)
        short = Sub(n, five)
        dim = Div(short, k)
    }"""
    return Case(text, [[[0, 3, 6, 9, 12]], [[-7, -1, 1, 8]]])


@case
def reduce_empty_axes() -> Case:
    """Empty axes reduce everything, or nothing with noop_with_empty_axes (which still squares)."""
    text = """(float[N,3] x) => (float all, float[N,3] same, float[N,3] absent, float[N,3] square)
    <int64[0] none = {}> {
        all = ReduceMean<keepdims=0>(x, none)
        same = ReduceMean<keepdims=0, noop_with_empty_axes=1>(x, none)
        absent = ReduceSum<noop_with_empty_axes=1>(x)
        a = ReduceSumSquare<noop_with_empty_axes=1>(x, none)
        square = Neg(a)
    }"""
    return Case(text, [[(1, 3)], [(4, 3)]])


@case
def reduce_mean_integer() -> Case:
    """An integer mean divides once: not a product with 1/n, nor a mean of means."""
    text = """(int32[N,3] x) => (int32[N] rows, int32 twice, int32 once)
    <int64[1] last = {-1}> {
        rows = ReduceMean<keepdims=0>(x, last)
        a = ReduceMean<keepdims=0>(x, last)
        twice = ReduceMean<keepdims=0>(a, last)
        once = ReduceMean<keepdims=0>(x)
    }"""
    # The specification names no rounding; both evaluators truncate, like Div.
    return Case(text, [[[[3, 6, 9]]], [[[1, 2, 2], [2, 3, 3]]], [[[-1, -2, -2]] * 3]])


# Fusions


@case
def pad_then_maxpool() -> Case:
    """Zero padding wins over negative values, but MaxPool's own padding never does."""
    text = """(float[N,1,H,W] x) => (float[N,1,H,W] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        p = Pad(x, pads)
        y = MaxPool<kernel_shape=[3,3]>(p)
    }"""
    negative = -np.arange(1.0, 25.0).reshape(2, 1, 3, 4)
    return Case(text, [[(1, 1, 4, 4)], [negative]])


@case
def conv_bn_shared_weights() -> Case:
    """Folding BatchNorm into a grouped Conv must not change weights that others read."""
    text = """(float[N,4,H,H] x, float[N,4,H,H] u) => (float[N,4,?,?] y, float[N,4,?,?] z)
    <float[4] var = {0.5,1,2,0.01}> {
        a = Conv<group=2>(x, w, bias)
        y = BatchNormalization<epsilon=0.1>(a, g1, shift, mean, var)
        b = Conv<group=2>(u, w, bias)
        z = BatchNormalization(b, g2, shift, mean, var)
    }"""
    vectors = dict.fromkeys(["bias", "g1", "g2", "shift", "mean"], (4,))
    data = [[(1, 4, 3, 3)] * 2, [(2, 4, 5, 5)] * 2]
    return Case(text, data, weights={"w": (4, 2, 3, 3), **vectors})


@case
def transpose_into_matmul() -> Case:
    """Only a swap of the last two axes is a MatMul transpose flag; vectors have none."""
    text = """(float[N,3,3] x, float[3] v, float[3,3] m)
        => (float[N,3] a, float[N,3] b, float[3,N,3] c, float[3,3] d, float[3,N,3] e) {
        xt = Transpose<perm=[0,2,1]>(x)
        a = MatMul(xt, v)
        vt = Transpose(v)
        b = MatMul(vt, x)
        rotated = Transpose<perm=[2,0,1]>(x)
        c = MatMul(rotated, w)
        same = Transpose<perm=[0,1]>(m)
        p = MatMul(same, w)
        d = Add(p, v)
        once = Transpose<perm=[1,2,0]>(x)
        again = Transpose<perm=[1,2,0]>(once)
        e = Neg(again)
    }"""
    return Case(text, [[(n, 3, 3), (3,), (3, 3)] for n in (3, 2)], {"w": (3, 3)})


@case
def matmul_add_wide_bias() -> Case:
    """MatMul + Add is no Gemm when the addend broadcasts the product up."""
    text = """(float[N,4] x) => (float[2,N,3] y, float[5,3] z) {
        a = MatMul(x, w1)
        y = Add(a, deep)
        b = MatMul(x, w2)
        z = Add(b, tall)
    }"""
    weights = {"w1": (4, 3), "w2": (4, 3), "deep": (2, 1, 3), "tall": (5, 3)}
    return Case(text, [[(5, 4)], [(1, 4)]], weights)


@case
def layernorm_other_axis() -> Case:
    """Normalizing axis 1 alone is no LayerNormalization, which takes all axes from 1 on."""
    text = """(float[N,4,4] x) => (float[N,4,4] y)
    <int64[1] axis = {1}, float two = {2}, float eps = {1e-5}> {
        mean = ReduceMean(x, axis)
        d = Sub(x, mean)
        sq = Pow(d, two)
        var = ReduceMean(sq, axis)
        ve = Add(var, eps)
        sd = Sqrt(ve)
        n = Div(d, sd)
        scaled = Mul(n, gamma)
        y = Add(scaled, beta)
    }"""
    return Case(text, [[(1, 4, 4)], [(3, 4, 4)]], {"gamma": (4,), "beta": (4,)})


@case
def gelu_lookalikes() -> Case:
    """One GELU pattern has another constant; the true one exposes its Erf as an output."""
    text = """(float[N,4] x) => (float[N,4] y, float[N,4] z, float[N,4] erf)
    <float other = {1.5}, float root2 = {1.4142135}, float one = {1}, float half = {0.5}> {
        a = Div(x, other)
        b = Erf(a)
        c = Add(b, one)
        d = Mul(x, c)
        y = Mul(d, half)
        e = Div(x, root2)
        erf = Erf(e)
        f = Add(erf, one)
        g = Mul(x, f)
        z = Mul(g, half)
    }"""
    return Case(text, [[(1, 4)], [(5, 4)]], opset=20)


@case
def attention_lookalikes() -> Case:
    """One attention normalizes over queries; the other has its own scale and exposed weights."""
    text = """(float[B,2,S,4] q, float[B,2,S,4] k, float[B,2,S,4] v)
        => (float[B,2,S,4] y, float[B,2,S,4] z, float[B,2,S,S] probs)
    <float usual = {0.5}, float other = {3}> {
        kt = Transpose<perm=[0,1,3,2]>(k)
        qk = MatMul(q, kt)
        a = Mul(qk, usual)
        p = Softmax<axis=2>(a)
        y = MatMul(p, v)
        qt = Transpose<perm=[0,1,3,2]>(q)
        kq = MatMul(k, qt)
        b = Div(kq, other)
        probs = Softmax(b)
        z = MatMul(probs, v)
    }"""
    return Case(text, [[(1, 2, 4, 4)] * 3, [(2, 2, 3, 4)] * 3])


@case
def attention_fully_masked_row() -> Case:
    """A fully masked row is uniform under a finite mask, and zero under -inf with a NaN guard."""
    text = """(float[B,2,S,4] q, float[B,2,S,4] k, float[B,2,S,4] v, bool[B,1,1,S] keep)
        => (float[B,2,S,4] y, float[B,2,S,4] z)
    <float zero = {0}, float lowest = {-3.4028234e38}> {
        kt = Transpose<perm=[0,1,3,2]>(k)
        qk = MatMul(q, kt)
        finite = Where(keep, zero, lowest)
        a = Add(qk, finite)
        p = Softmax(a)
        y = MatMul(p, v)
        minus_infinity = Log(zero)
        infinite = Where(keep, zero, minus_infinity)
        qt = Transpose<perm=[0,1,3,2]>(q)
        kq = MatMul(k, qt)
        b = Add(kq, infinite)
        r = Softmax(b)
        undefined = IsNaN(r)
        guarded = Where(undefined, zero, r)
        z = MatMul(guarded, v)
    }"""
    keep = [[[[True, True, False]]], [[[False, False, False]]]]
    return Case(text, [[*[(2, 2, 3, 4)] * 3, keep], [*[(1, 2, 1, 4)] * 3, [[[[True]]]]]])


@case
def softmax_opset11() -> Case:
    """Before opset 13 Softmax covers all axes from `axis` (default 1) on, also when folded."""
    text = """(float[N,3,4] x) => (float[N,3,4] y, float[N,3,4] z, float[N,3,4] folded) {
        y = Softmax(x)
        a = Softmax<axis=0>(x)
        z = Log(a)
        b = Softmax<axis=1>(c)
        folded = Add(x, b)
    }"""
    # onnx.reference applies the opset 13 meaning to every opset.
    data = [[(1, 3, 4)], [(2, 3, 4)]]
    return Case(text, data, {"c": (1, 3, 4)}, opset=11, cross_check=False)


# Graph structure


@case
def overridable_initializer() -> Case:
    """An initializer that is also an input is only a default, never a constant."""
    text = """(float[N,2] x, float gain, float[2] bias) => (float[N,2] y)
    <float gain = {1}, float[2] bias = {0.5,-2}> {
        a = Mul(x, gain)
        b = Neg(bias)
        y = Add(a, b)
    }"""
    return Case(text, [[(2, 2)], [(3, 2), np.array(4.0), [7.0, 9.0]]])


@case
def output_aliases() -> Case:
    """Unused inputs and outputs that alias an input, a constant or each other keep their names."""
    text = """(float[N] x, float[N] unused)
        => (float[N] x, float[N] copy, float[N] a, float[N] b, float[N] c, float[2] k, float[2] k2)
    <float[2] k = {1,2}> {
        copy = Identity(x)
        a = Relu(x)
        b = Relu(x)
        c = Identity(a)
        k2 = Identity(k)
    }"""
    return Case(text, [[(1,), (1,)], [(4,), (4,)]])


@case
def random_draws_differ() -> Case:
    """Two unseeded random nodes with equal inputs are two draws, so both outputs are true."""
    text = """(float[N,16] x) => (bool like, bool plain) <float zero = {0}> {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        ab = Sub(a, b)
        gap1 = ReduceL1<keepdims=0>(ab)
        like = Greater(gap1, zero)
        c = RandomNormal<shape=[16]>()
        d = RandomNormal<shape=[16]>()
        cd = Sub(c, d)
        gap2 = ReduceL1<keepdims=0>(cd)
        plain = Greater(gap2, zero)
    }"""
    return Case(text, [[(1, 16)], [(3, 16)]])


@case
def huge_constants() -> Case:
    """Folding ConstantOfShape, Expand or Tile here would write 16 MiB each into the file."""
    text = """(int64[N,2] at) => (float[N] a, float[N] b, float[N] c)
    <int64[2] size = {2048,2048}, int64[2] times = {2048,1024},
     float seven = {7}, float[1,2] pair = {3,4}> {
        filled = ConstantOfShape<value = float[1] {2}>(size)
        spread = Expand(seven, size)
        tiled = Tile(pair, times)
        a = GatherND(filled, at)
        b = GatherND(spread, at)
        c = GatherND(tiled, at)
    }"""
    return Case(text, [[[[0, 0]]], [[[2047, 2047], [5, 1000], [9, 1]]]])


@case
def if_captures_outer() -> Case:
    """Values read only inside nested branches are alive and must follow every renaming."""
    text = """(float[N] x, bool p, bool q) => (float[N] y) <float k = {3}> {
        nop = Cast<to=1>(x)
        first = Exp(x)
        twin = Exp(x)
        k2 = Mul(k, k)
        y = If(p) <
            then_branch = t () => (float[N] o1) { o1 = Add(nop, first) },
            else_branch = e () => (float[N] o2) {
                o2 = If(q) <
                    then_branch = et () => (float[N] o3) { o3 = Mul(twin, k2) },
                    else_branch = ee () => (float[N] o4) { o4 = Identity(nop) }
                >
            }
        >
    }"""
    yes, no = np.array(True), np.array(False)
    return Case(text, [[(2,), yes, no], [(3,), no, yes], [(1,), no, no]])


@case
def loop_captures_outer() -> Case:
    """A carried value is not its constant start, captures stay alive, and 0 trips is legal."""
    text = """(float[N] x, int64 trips) => (float[N] y, float scale)
    <bool go = {1}, float one = {1}, float two = {2}> {
        step = Identity(x)
        y, scale = Loop(trips, go, x, one) <
            body = b (int64 i, bool c, float[N] acc, float s)
                => (bool c2, float[N] acc2, float s2) {
                c2 = Identity(c)
                d = Mul(step, s)
                acc2 = Add(acc, d)
                s2 = Mul(s, two)
            }
        >
    }"""
    return Case(text, [[(n,), np.array(t)] for n, t in [(2, 1), (3, 4), (1, 0)]])


@case
def local_functions() -> Case:
    """Inlining must rename locals, forward attributes by reference and apply defaults."""
    text = """(float[N] x) => (float[N] y, float[N] z) {
        t = local.Twice<slope=0.5>(x)
        y = Add(t, x)
        z = local.Leak(x)
    }
    <domain: "local", opset_import: ["": 18]>
    Leak <rate: float = 0.25> (x) => (y) {
        t = LeakyRelu<alpha: float = @rate>(x)
        y = Neg(t)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Twice <slope> (y) => (x) {
        t = local.Leak<rate: float = @slope>(y)
        x = local.Leak<rate: float = @slope>(t)
    }"""
    # onnx.reference fails on these attribute references.
    return Case(text, [[[-2.0, 4.0]], [(5,)]], domain="local", cross_check=False)


@case
def external_data() -> Case:
    """Weights at offsets in a side file must be read for folding and survive saving elsewhere."""
    text = """(float[N,32] x) => (float[N,32] y) {
        t = Transpose(w1)
        a = MatMul(x, t)
        b = Relu(a)
        y = MatMul(b, w2)
    }"""
    weights = {"w1": (16, 32), "w2": (16, 32)}
    return Case(text, [[(1, 32)], [(3, 32)]], weights, external=True)


@case
def custom_domain_op() -> Case:
    """An unknown op passes through, and nothing may be assumed about its output's shape."""
    text = """(float[N,3] x) => (float[?,?,?] y, int64[?] s) <int32 axis = {1}> {
        a = Identity(x)
        b = com.microsoft.ExpandDims(a, axis)
        c = com.microsoft.ExpandDims(row, axis)
        y = Add(b, c)
        s = Shape(b)
    }"""
    return Case(text, [[(1, 3)], [(2, 3)]], {"row": (1, 3)}, domain="com.microsoft")


@case
def metadata_kept() -> Case:
    """Applications read labels and settings from metadata_props, so a rewrite keeps them."""
    text = """(float[N,2] x) => (float[N,2] y) {
        a = Identity(x)
        y = Softmax(a)
    }"""
    metadata = {"labels": "chat\n猫", "stride": "32", "blank": ""}
    return Case(text, [[(1, 2)], [(3, 2)]], metadata=metadata)


# Writing


class ExpandDims(OpRun):
    """The custom op of `custom_domain_op`, for the reference evaluator."""

    op_domain = "com.microsoft"

    def _run(self, x: Array, axis: Array) -> tuple[Array]:
        return (np.expand_dims(x, int(axis)),)


def build(spec: Case, name: str, rng: np.random.Generator) -> onnx.ModelProto:
    """Parse a case and add its random weights and its metadata."""
    imports = f'"": {spec.opset}' + (f', "{spec.domain}": 1' if spec.domain else "")
    header = f"<ir_version: 10, opset_import: [{imports}]>"
    model = onnx.parser.parse_model(f"{header} {name} {spec.text}")
    for weight, shape in spec.weights.items():
        values = rng.standard_normal(shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, weight))
    onnx.helper.set_model_props(model, spec.metadata)
    return model


def make_input(info: onnx.ValueInfoProto, value: Value, rng: np.random.Generator) -> Array:
    """Turn a shape or literal data into an array of the input's type."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
    data = rng.standard_normal(value) if isinstance(value, tuple) else value
    return np.asarray(data, dtype)


def run_onnxruntime(model: onnx.ModelProto, feeds: dict[str, Array]) -> list[Array]:
    """Run on one thread with every graph optimization disabled."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(model.SerializeToString(), options)
    return [np.asarray(output) for output in session.run(None, feeds)]


def run_reference(model: onnx.ModelProto, feeds: dict[str, Array]) -> list[Array]:
    """Run with the evaluator that ships with onnx."""
    with np.errstate(all="ignore"):
        outputs = ReferenceEvaluator(model, new_ops=[ExpandDims]).run(None, feeds)
    return [np.asarray(output) for output in outputs]


def same(a: Array, b: Array) -> bool:
    """Compare type, shape and values; only floats get a tolerance."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.dtype.kind == "f":
        return np.allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=True)
    return np.array_equal(a, b)


def expected(spec: Case, model: onnx.ModelProto, feeds: dict[str, Array]) -> dict[str, Array]:
    """Compute the outputs by name, and raise if the two evaluators disagree."""
    names = [output.name for output in model.graph.output]
    outputs = dict(zip(names, run_onnxruntime(model, feeds), strict=True))
    if spec.cross_check:
        for name, other in zip(names, run_reference(model, feeds), strict=True):
            if not same(outputs[name], other):
                message = f"{model.graph.name}.{name}: {outputs[name]!r} != {other!r}"
                raise ValueError(message)
    return outputs


def write(builder: Builder, root: Path) -> None:
    """Write one case's model and data sets."""
    spec, name = builder(), builder.__name__
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    model = build(spec, name, rng)
    model.doc_string = builder.__doc__ or ""
    for number, values in enumerate(spec.data):
        pairs = zip(model.graph.input, values, strict=False)
        feeds = {info.name: make_input(info, value, rng) for info, value in pairs}
        folder = root / name / f"test_data_set_{number}"
        folder.mkdir(parents=True, exist_ok=True)
        for kind, arrays in ("input", feeds), ("output", expected(spec, model, feeds)):
            for index, (key, array) in enumerate(arrays.items()):
                tensor = numpy_helper.from_array(array, key)
                onnx.save_tensor(tensor, folder / f"{kind}_{index}.pb")
    path = root / name / "model.onnx"
    side = path.with_name("weights.bin")
    side.unlink(missing_ok=True)  # onnx appends to an existing side file
    onnx.save(model, path, save_as_external_data=spec.external, location=side.name)
    onnx.checker.check_model(path, full_check=True)


def main(cases: Sequence[Builder]) -> None:
    """Write the cases to the folder named on the command line."""
    parser = argparse.ArgumentParser(description="Write the edge-case models.")
    parser.add_argument("out_dir", type=Path)
    root = parser.parse_args().out_dir
    for builder in cases:
        write(builder, root)
    print(f"wrote {len(cases)} cases to {root}")


if __name__ == "__main__":
    main(CASES)
