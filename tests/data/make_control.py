# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Write tiny ONNX models with subgraphs and sequences, in the format of make_edge.py.

Usage: make_control.py OUT_DIR

The expected outputs are onnxruntime's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

import numpy as np

from make_edge import Builder, Case, main

CASES: list[Builder] = []
YES, NO = np.array(True), np.array(False)


def case(builder: Builder) -> Callable[[], Case]:
    """Register a case. onnx.reference lacks much of what these models use."""
    CASES.append(wraps(builder)(lambda: replace(builder(), cross_check=False)))
    return builder


@case
def if_squeezes_or_not() -> Case:
    """PyTorch's squeeze: the branches differ in rank, and what follows runs after both."""
    text = """(float[N,4,T] x) => (float[N] y) <int64[1] last = {-1}, int64[1] one = {1}> {
        t = Shape<start=2>(x)
        unit = Equal(t, one)
        z = If(unit) <
            then_branch = a () => (float[] za) { za = Squeeze(x, last) },
            else_branch = b () => (float[] zb) { zb = Identity(x) }>
        s = Softmax<axis=-1>(z)
        m = Mul(s, z)
        f = Flatten(m)
        y = ReduceSum<keepdims=0>(f, one)
    }"""
    return Case(text, [[(2, 4, 1)], [(2, 4, 3)]])


@case
def if_must_squeeze() -> Case:
    """As in Silero's detector, what follows can run after only one branch."""
    text = """(float[N,4,T] x) => (float[N,3] y) <int64[1] last = {-1}, int64[1] one = {1}> {
        t = Shape<start=2>(x)
        unit = Equal(t, one)
        z = If(unit) <
            then_branch = a () => (float[] za) { za = Squeeze(x, last) },
            else_branch = b () => (float[] zb) { zb = Identity(x) }>
        y = Gemm(z, w)
    }"""
    return Case(text, [[(2, 4, 1)], [(5, 4, 1)]], {"w": (4, 3)})


@case
def if_guards_a_constraint() -> Case:
    """Each branch needs sizes that the other does not get, and one needs what no size gives."""
    text = """(float[N] a, float[M] b, bool c) => (float[?] y)
    <int64[2] pairs = {-1,2}, int64[1] one = {1}, int64[1] five = {5}, bool no = {0}> {
        y = If(c) <
            then_branch = t () => (float[?] yt) {
                r = Reshape(a, pairs)
                yt = ReduceSum<keepdims=0>(r, one)
            },
            else_branch = e () => (float[?] ye) { ye = Reshape(b, five) }>
    }"""
    return Case(text, [[(4,), (3,), YES], [(3,), (5,), NO]])


@case
def if_reads_outer_sizes() -> Case:
    """A branch reads the shape of a tensor that it does not read, and a size that depends on data."""
    text = """(float[N,M] x, float[K] v, bool c) => (float[?,?] y, float[K] unused_inside)
    <int64[1] zero = {0}> {
        shape = Shape(x)
        positive = Relu(v)
        places = NonZero(positive)
        found = Shape(places)
        y, unread = If(c) <
            then_branch = t () => (float[?,?] yt, float[K] ut) {
                yt = ConstantOfShape<value = float[1] {2}>(shape)
                ut = Exp(v)
            },
            else_branch = e () => (float[?,?] ye, float[K] ue) {
                ye = ConstantOfShape<value = float[1] {3}>(found)
                ue = Sin(v)
            }>
        unused_inside = Neg(v)
    }"""
    return Case(text, [[(2, 3), [1, -1, 2], YES], [(2, 3), [1, -1, 2, 5], NO]])


@case
def if_shares_weights() -> Case:
    """A merged decoder: both branches read one weight, and the first step has an empty cache."""
    text = """(float[N,20] x, float[N,20] past, bool cached) => (float[N,20] y) <float p = {3}> {
        y = If(cached) <
            then_branch = t () => (float[N,20] yt) {
                h = MatMul(x, w)
                yt = Add(h, past)
            },
            else_branch = e () => (float[N,20] ye) {
                g = MatMul(x, w)
                ye = Pow(g, p)
            }>
    }"""
    return Case(text, [[(2, 20), (2, 20), YES], [(3, 20), (3, 20), NO]], {"w": (20, 20)})


@case
def loop_grows_a_cache() -> Case:
    """One carried value grows and one does not; a result is stacked, even from no trips."""
    text = """(float[1,4] x, int64 n) => (float[?,4] cache, float[1,4] last, float[?,4] sums)
    <bool go = {1}, int64[1] zero = {0}> {
        cache, last, sums = Loop(n, go, x, x) <
            body = b (int64 i, bool c, float[?,4] s, float[1,4] h)
                => (bool d, float[?,4] s2, float[1,4] h2, float[4] sum) {
                d = Identity(c)
                m = MatMul(h, w)
                h2 = Tanh(m)
                s2 = Concat<axis=0>(s, h2)
                sum = ReduceSum<keepdims=0>(s2, zero)
            }>
    }"""
    return Case(text, [[(1, 4), np.array(n)] for n in (0, 1, 5)], {"w": (4, 4)})


@case
def loop_stops_on_data() -> Case:
    """No count; the body slices by the trip, and holds an If."""
    text = """(float[N] x) => (float[1] total, float[?,1] seen)
    <bool go = {1}, float[1] start = {0}, float[1] limit = {5}, int64[1] zero = {0}, int64[1] one = {1}> {
        total, seen = Loop("", go, start) <
            body = b (int64 i, bool c, float[1] t) => (bool d, float[1] t2, float[1] item) {
                from = Unsqueeze(i, zero)
                to = Add(from, one)
                item = Slice(x, from, to)
                negative = Less(item, start)
                t2 = If(negative) <
                    then_branch = p () => (float[1] kept) { kept = Identity(t) },
                    else_branch = q () => (float[1] more) { more = Add(t, item) }>
                under = Less(t2, limit)
                d = Squeeze(under)
            }>
    }"""
    return Case(text, [[[1, -2, 3, 4, 9]], [[7]]])


@case
def loops_of_fixed_count() -> Case:
    """The inner count is the outer trip, so it is known only once the outer loop is unrolled."""
    text = """(float[N,2] x) => (float[N,2] y, float[?,?,2] all) <int64 three = {3}, bool go = {1}> {
        y, all = Loop(three, go, x) <
            body = outer (int64 i, bool c, float[N,2] u) => (bool d, float[N,2] u2, float[N,2] each) {
                d = Identity(c)
                v = Loop(i, go, u) <
                    body = inner (int64 j, bool e, float[N,2] p) => (bool f, float[N,2] p2) {
                        f = Identity(e)
                        p2 = Add(p, x)
                    }>
                u2 = Sin(v)
                each = Neg(u2)
            }>
    }"""
    return Case(text, [[(1, 2)], [(3, 2)]])


@case
def loop_changes_rank() -> Case:
    """The carried value gains an axis on each trip, so it has no type."""
    text = """(float[2] x, int64 n) => (int64[?] shape) <bool go = {1}, int64[1] zero = {0}> {
        y = Loop(n, go, x) <
            body = b (int64 i, bool c, float[] s) => (bool d, float[] s2) {
                d = Identity(c)
                s2 = Unsqueeze(s, zero)
            }>
        r = Relu(y)
        shape = Shape(r)
    }"""
    return Case(text, [[(2,), np.array(n)] for n in (0, 3)])


@case
def scan_axes_and_directions() -> Case:
    """Two scanned inputs and two stacked outputs, along other axes and backward."""
    text = """(float[N] h, float[N,3] a, float[3,N] b) => (float[N] last, float[N,3] y, float[3,N] z) {
        last, y, z = Scan(h, a, b) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [-1, 0], scan_output_directions = [1, 0],
            body = s (float[N] p, float[N] u, float[N] v) => (float[N] q, float[N] r, float[N] t) {
                m = Mul(p, u)
                q = Add(m, v)
                r = Neg(q)
                t = Sub(u, v)
            }>
    }"""
    return Case(text, [[(2,), (2, 3), (3, 2)], [(4,), (4, 3), (3, 4)]])


@case
def scan_of_opset_8() -> Case:
    """Every operand has a batch axis first."""
    text = """(float[B,2] h, float[B,T,2] x) => (float[B,2] last, float[B,T,2] y) {
        last, y = Scan("", h, x) <
            num_scan_inputs = 1, directions = [1],
            body = s (float[2] p, float[2] u) => (float[2] q, float[2] r) {
                q = Add(p, u)
                r = Mul(q, w)
            }>
    }"""
    return Case(text, [[(1, 2), (1, 3, 2)], [(3, 2), (3, 4, 2)]], {"w": (2,)}, opset=8)


@case
def sequences_of_known_length() -> Case:
    """PyTorch's chunk and unbind, a list that is edited and stacked, and an optional."""
    text = """(float[N,7] x) => (float[2,N,3] y, float[N] z, int64 n, float[N,7] o, bool has)
    <int64 three = {3}, int64 first = {0}, int64 last = {-1}> {
        chunks = SplitToSequence<axis=1>(x, three)
        even = SequenceErase(chunks)
        a = SequenceAt(even, first)
        b = Neg(a)
        more = SequenceInsert(even, b, first)
        fewer = SequenceErase(more, last)
        y = ConcatFromSequence<axis=0, new_axis=1>(fewer)
        columns = SplitToSequence<axis=-1, keepdims=0>(x)
        z = SequenceAt(columns, last)
        n = SequenceLength(chunks)
        maybe = Optional(x)
        has = OptionalHasElement(maybe)
        o = OptionalGetElement(maybe)
    }"""
    return Case(text, [[(1, 7)], [(4, 7)]])


@case
def sequences_in_a_loop() -> Case:
    """A loop reads the rows of a sequence whose length is a size, and builds a list of uneven items."""
    text = """(float[N,2] x) => (float[?,2] y, float[?,2] twice) <bool go = {1}> {
        rows = SplitToSequence(x)
        n = SequenceLength(rows)
        empty = SequenceEmpty<dtype=1>()
        all, grown = Loop(n, go, empty, x) <
            body = b (int64 i, bool c, seq(float[?,2]) s, float[?,2] g)
                => (bool d, seq(float[?,2]) s2, float[?,2] g2) {
                d = Identity(c)
                row = SequenceAt(rows, i)
                g2 = Concat<axis=0>(g, row)
                s2 = SequenceInsert(s, g2)
            }>
        one = SequenceInsert(all, x)
        other = SequenceInsert(all, grown)
        joined = ConcatFromSequence<axis=0>(one)
        y = Relu(joined)
        twice = ConcatFromSequence<axis=0>(other)
    }"""
    return Case(text, [[(1, 2)], [(3, 2)]])


if __name__ == "__main__":
    main(CASES)
