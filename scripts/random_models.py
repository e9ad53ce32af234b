"""Grows a random ONNX model a step at a time, for differential.py.

onnxruntime evaluates every step at five sets of sizes, called worlds, and once more on a twin with
rounding noise. A step that is invalid or ill conditioned is dropped.
"""

import os
import random
from collections.abc import Callable, Sequence
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
DType = np.dtype[Any]
Dim = tuple[int, ...]
"""The size of an axis in each world."""
Values = dict[str, dict[int, Array]]
"""Each tensor in each world."""

F16, F32, F64, I32, I64, BOOL, I8, U8 = (
    np.dtype(name) for name in ("f2", "f4", "f8", "i4", "i8", "?", "i1", "u1")
)
END = 2**63 - 1
MOST = 300_000
"""The most elements of one tensor."""
code = helper.np_dtype_to_tensor_dtype


def ints(*values: Any) -> Array:
    return np.array(values, I64)


def declare(name: str, dtype: DType, dims: Any) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, code(dtype), dims)


def session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options)


def reads(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    inner = [a.g for node in nodes for a in node.attribute if a.HasField("g")]
    return {name for node in nodes for name in node.input}.union(*(reads(g.node) for g in inner))


def difference(got: Any, want: Array, tolerance: float) -> str | None:
    got = np.asarray(got)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"shape {got.dtype}{list(got.shape)}, expected {want.dtype}{list(want.shape)}"
    same = got == want
    if want.dtype.kind == "f":
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=1))
        same = np.isclose(got.astype(F64), want.astype(F64), tolerance, tolerance * scale, equal_nan=True)
    return (
        None
        if same.all()
        else f"values {np.sum(~same)} of {want.size}, as {got[~same][0]} for {want[~same][0]}"
    )


class Builder(random.Random):
    """A model under construction. A dim is a tuple of its sizes in each of the five worlds."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.randint(11, 23)
        self.count = 0
        self.float = self.of(*[F32] * 7, F16, F64)
        self.tolerance = 3e-2 if self.float == F16 else 5e-4
        self.symbols: dict[str, Dim] = {
            name: (
                self.randint(2, 9),
                self.of(12, 15, 16, 17, 24, 31, 33, 48, 65),
                self.of(1, 1, 1, 2),
                self.of(0, 0, 1, 3, 4),
                self.randint(1, 12),
            )
            for name in "ABC"
        }
        self.symbols["N"] = (2, self.of(1, 3), 1, self.of(0, 1, 2), self.of(1, 2, 5))
        self.live = [0, 1, 2, 3, 4]
        """The worlds in which every step so far is valid."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.inputs: dict[str, list[int | str]] = {}
        self.pool: list[str] = []
        """The tensors that later steps may read."""
        self.values: Values = {}
        self.twins: Values = {}

    def of(self, *options: Any) -> Any:
        return self.choice(options)

    def maybe(self, chance: float = 0.5) -> bool:
        return self.random() < chance

    def dtype(self, x: str) -> DType:
        return self.values[x][0].dtype

    def rank(self, x: str) -> int:
        return self.values[x][0].ndim

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def some(self, count: int, low: int, high: int) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def axes(self, rank: int) -> list[int]:
        return [a - rank * self.maybe(0.3) for a in self.sample(range(rank), self.randint(1, rank))]

    def dims(self, x: str) -> list[Any]:
        return [
            tuple(self.values[x][w if w in self.live else 0].shape[a] for w in range(5))
            for a in range(self.rank(x))
        ]

    def least(self, x: str, axis: int) -> int:
        return int(min(self.values[x][w].shape[axis] for w in self.live))

    def size(self, x: str, axis: int) -> int:
        return int(self.values[x][0].shape[axis])

    def dim(self) -> Any:
        return (
            self.choice(list(self.symbols.values())[:4])
            if self.maybe()
            else self.of(1, 1, 2, 2, 3, 4, 4, 6, 8, 17)
        )

    def width(self) -> Any:
        return self.of(1, 2, 3, 4, 5, 8, 15, 16, 17, 32, 33, 48, 64, 70)

    def like(self, x: str, value: Any) -> Array:
        return np.array(value).astype(self.dtype(x))

    def narrowed(self, dims: list[Any]) -> list[Any]:
        return [1 if self.maybe(0.3) else d for d in dims[self.of(0, self.randint(0, len(dims))) :]]

    def name(self, stem: str = "t") -> str:
        self.count += 1
        return f"{stem}{self.count}"

    def draw(self, shape: Sequence[int], dtype: DType, low: int = -2, high: int = 2) -> Array:
        if dtype.kind == "f":
            return np.asarray(self.numbers.integers(low * 8, high * 8 + 1, shape) / 8, dtype)
        low, high = (
            (0, 1) if dtype == BOOL else (low * 4, high * 4) if (low, high) == (-2, 2) else (low, high)
        )
        return np.asarray(self.numbers.integers(low, max(low, high) + 1, shape)).astype(dtype)

    def spell(self, dim: Dim) -> int | str:
        """An integer, or the name of a symbol; now and then a new one that only happens to be equal."""
        if len({dim[w] for w in self.live}) == 1:
            return dim[0]
        known = [name for name, sizes in self.symbols.items() if all(sizes[w] == dim[w] for w in self.live)]
        name = known[0] if known and self.maybe(0.9) else self.name("d")
        self.symbols.setdefault(name, dim)
        return name

    def given(
        self,
        dims: Sequence[Any],
        dtype: DType,
        *bounds: int,
        constant: float = 0.0,
        value: Array | None = None,
    ) -> Any:
        """A new input, or with that chance a constant if its dims allow one."""
        dims = [d if isinstance(d, tuple) else (d,) * 5 for d in dims]
        shapes = list(zip(*dims, strict=True)) or [()] * 5
        assert max(map(np.prod, shapes)) <= MOST
        if len({shapes[w] for w in self.live}) == 1 and self.maybe(constant):
            return self.like_weights(self.draw(shapes[0], dtype, *bounds))
        x = self.name("x")
        self.inputs[x] = [self.spell(d) for d in dims]
        self.values[x] = self.twins[x] = {
            w: self.draw(shapes[w], dtype, *bounds) if value is None else value for w in self.live
        }
        return x

    def like_weights(self, array: Array) -> Array:
        return (
            np.full_like(array, self.of(0, 1, 1, -1, 2))
            if array.dtype.kind == "f" and self.maybe(0.12)
            else array
        )

    def pick(self, kinds: str = "fiub", low: int = 1, high: int = 5) -> str:
        found = [x for x in self.pool if self.dtype(x).kind in kinds and low <= self.rank(x) <= high]
        if found and self.maybe(0.93):
            return found[-1] if self.maybe(0.65) else self.choice(found)
        dtype = self.choice(
            [d for d in [self.float] * 8 + [I64, I64, I32, I32, I8, U8, BOOL] if d.kind in kinds]
        )
        self.pool.append(
            self.given([self.dim() for _ in range(self.randint(low, min(high, max(low, 4))))], dtype)
        )
        return self.pool[-1]

    def peer(self, x: str, dtype: DType | None = None) -> Any:
        """An operand that should broadcast with `x`."""
        dtype = dtype or self.dtype(x)
        found = [y for y in self.pool if self.dtype(y) == dtype]
        if found and self.maybe(0.35):
            return self.choice(found[-5:])
        if self.maybe(0.3):
            return np.full(
                [1] * self.of(0, 0, 0, 1, self.rank(x) + 1), self.of(0, 1, -1, 2, 3, 0.5, -0.5, -3)
            ).astype(dtype)
        dims = [
            d if self.maybe(0.9) or isinstance(d, int) else tuple(self.of(1, n) for n in d)
            for d in self.narrowed(self.dims(x))
        ]
        return self.given(dims, dtype, constant=0.7)

    def operand(self, x: Any) -> str:
        if x is None or isinstance(x, str):
            return x or ""
        x = np.asarray(x)
        if x.dtype == I64 and x.size < 9 and self.maybe(0.02):
            return str(self.given(x.shape, I64, value=x))
        name = self.name("c")
        self.constants[name] = numpy_helper.from_array(x, name)
        return name

    def __call__(self, op: str, *operands: Any, outs: int = 1, **attributes: Any) -> Any:
        names = [self.name() for _ in range(outs)]
        self.nodes.append(helper.make_node(op, [self.operand(x) for x in operands], names, **attributes))
        return names[0] if outs == 1 else names

    def listed(self, op: str, x: str, axes: Sequence[int] | None, since: int = 13, **attributes: Any) -> Any:
        """An op whose axes were an attribute before `since`."""
        if self.opset < since or axes is None:
            return self(op, x, axes=axes, **attributes)
        return self(op, x, ints(*axes), **attributes)

    def mean(self, x: str, axes: Sequence[int]) -> Any:
        return self.listed("ReduceMean", x, axes, 18)

    def vector(self, parts: Sequence[int | str]) -> Any:
        return self(
            "Concat",
            *[ints(p) if isinstance(p, int) else self.listed("Unsqueeze", p, [0]) for p in parts],
            axis=0,
        )

    def measure(self, x: str, axis: int) -> Any:
        return self("Gather", self("Shape", x), np.int64(axis))

    def model(
        self, nodes: list[onnx.NodeProto], inputs: dict[str, Any], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        used = reads(nodes)
        graph = helper.make_graph(
            nodes,
            "g",
            [declare(x, self.dtype(x), d) for x, d in inputs.items() if x in used],
            outputs,
            [c for name, c in self.constants.items() if name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def feed(self, model: onnx.ModelProto, world: int, values: Values | None = None) -> dict[str, Array]:
        return {x.name: (values or self.values)[x.name][world] for x in model.graph.input}

    def grow(self, function: "Step") -> None:
        """Keeps a step only if it is valid and well conditioned in most worlds."""
        start = len(self.nodes)
        try:
            made = function(self)
            made = [made] if isinstance(made, str) else made
            nodes = self.nodes[start:]
            inputs = {x: [None] * self.rank(x) for x in reads(nodes) if x in self.values}
            model = self.model(nodes, inputs, [onnx.ValueInfoProto(name=y) for y in made])
            run = session(model).run
            results = {}
            for w in self.live:
                try:
                    clean = run(None, self.feed(model, w))
                    twin = run(None, self.feed(model, w, self.twins))
                except Exception:
                    continue
                if all(y.size <= MOST and y.ndim <= 6 and np.all(np.abs(y.astype(F64)) < 2e3) for y in clean):
                    assert not any(
                        difference(*pair, self.tolerance / 4) for pair in zip(twin, clean, strict=True)
                    )
                    results[w] = clean, twin
            assert 0 in results and (len(results) == len(self.live) or len(results) >= 3 and self.maybe(0.15))
            assert len({tuple(y.ndim for y in clean) for clean, _ in results.values()}) == 1
            assert all(y.size for y in results[0][0]) or self.maybe(0.1)
        except Exception:
            del self.nodes[start:]
            return
        self.live = list(results)
        for i, y in enumerate(made):
            self.values[y] = {w: clean[i] for w, (clean, _) in results.items()}
            self.twins[y] = {w: twin[i] for w, (_, twin) in results.items()}
            if self.dtype(y).kind == "f" and any(
                np.any(a * 64 % 1) or np.any(a != self.twins[y][w]) for w, a in self.values[y].items()
            ):
                noise = 1e-3 if self.dtype(y) == F16 else 1e-6
                self.twins[y] = {
                    w: np.asarray(a + noise * (abs(a) + 0.1) * self.numbers.normal(size=a.shape), a.dtype)
                    for w, a in self.twins[y].items()
                }
        self.pool += made

    def finish(self, outputs: Sequence[str], cut: Sequence[str] = ()) -> onnx.ModelProto:
        """The model that computes `outputs`, with the tensors of `cut` as inputs."""
        nodes: list[onnx.NodeProto] = []
        needed = set(outputs)
        for node in reversed(self.nodes):
            if needed & set(node.output) - set(cut):
                nodes.insert(0, node)
                needed |= reads([node])
        for x in cut:
            self.inputs.setdefault(f"cut {x}", [self.spell(d) for d in self.dims(x)])
        inputs = self.inputs | {
            x: self.inputs[f"cut {x}"] for x in cut if not any(x in n.output for n in nodes)
        }
        return self.model(nodes, inputs, [declare(y, self.dtype(y), [None] * self.rank(y)) for y in outputs])


Step = Callable[[Builder], Any]
"""Adds nodes to a model, and returns the name or the names of their results."""
