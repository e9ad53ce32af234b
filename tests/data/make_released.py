# /// script
# dependencies = ["numpy==2.4.6", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Record what a release of eggshape offers, for the tests in `tests/released`.

Usage: make_released.py CHECKOUT OUT_DIR

CHECKOUT holds the release, built with `cargo build --release`. OUT_DIR gets:

flags.txt       each command with its options
signatures.txt  the call of each op and function
skippable.txt   each name that `--skip` takes
rules.zip       its built-in and example rule files
graphs.zip      a folder for each `.graph` file that it wrote, with `SET/input_I.pb` and `SET/output_I.pb`

The outputs come from ONNX's operator tests and from onnxruntime, not from eggshape.
"""

import os
import re
import subprocess
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases

COMMANDS = ["optimize", "run", "bench", "shapes", "check", "rules"]
HEADER = '<ir_version: 10, opset_import: ["" : 18]>'
RANDOM = re.compile("bernoulli|dropout|random")
MAX_CASE_BYTES = 8000

# Models with subgraphs, each with the inputs of its data sets.
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.standard_normal(shape).astype(np.float32)


SUBGRAPHS = {
    "if-with-weights": (
        """m (float[N, 4] x, bool c) => (float[N, ?] y) {
            y = If (c) <
                then_branch = a () => (float[N, 2] t) {
                    w = Constant <value = float[4, 2] {1, 2, 3, 4, 5, 6, 7, 8}> ()
                    t = MatMul (x, w) },
                else_branch = b () => (float[N, 4] e) { e = Softmax <axis = -1> (x) }>
        }""",
        [[floats(3, 4), np.array(True)], [floats(2, 4), np.array(False)]],
    ),
    "if-on-a-size": (
        """m (float[N, M] x) => (float[?] y) {
            s = Shape <end = 1> (x)
            one = Constant <value_ints = [1]> ()
            c = Equal (s, one)
            z = If (c) <
                then_branch = a () => (float[M] t) {
                    axes = Constant <value_ints = [0]> ()
                    t = Squeeze (x, axes) },
                else_branch = b () => (float[N, M] e) { e = Neg (x) }>
            flat = Constant <value_ints = [-1]> ()
            y = Reshape (z, flat)
        }""",
        [[floats(1, 3)], [floats(2, 3)]],
    ),
    "loop-that-grows": (
        """m (float[N] x, int64 trips) => (float[?] y, float[?] sums) {
            go = Constant <value = bool {1}> ()
            y, sums = Loop (trips, go, x) <body = b (int64 i, bool c, float[?] kept)
                    => (bool d, float[?] grown, float sum) {
                d = Identity (c)
                f = Cast <to = 1> (i)
                more = Mul (x, f)
                grown = Concat <axis = 0> (kept, more)
                sum = ReduceSum <keepdims = 0> (grown) }>
        }""",
        [[floats(2), np.array(3)], [floats(3), np.array(1)]],
    ),
    "if-within-while": (
        """m (int64 start) => (int64 last, int64[?] path) {
            one = Constant <value_int = 1> ()
            two = Constant <value_int = 2> ()
            go = Greater (start, one)
            last, path = Loop ("", go, start) <body = b (int64 i, bool c, int64 n)
                    => (bool d, int64 next, int64 seen) {
                rest = Mod (n, two)
                odd = Equal (rest, one)
                next = If (odd) <
                    then_branch = up () => (int64 t) { p = Add (n, n) q = Add (p, n) t = Add (q, one) },
                    else_branch = down () => (int64 e) { e = Div (n, two) }>
                seen = Identity (n)
                d = Greater (next, one) }>
        }""",
        [[np.array(6)], [np.array(27)]],
    ),
    "scan-backwards": (
        """m (float[2] first, float[2, T] x, float[2] gain) => (float[2] last, float[2, T] all) {
            last, all = Scan (first, x) <num_scan_inputs = 1, scan_input_axes = [1],
                    scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
                    body = b (float[2] state, float[2] item) => (float[2] next, float[2] out) {
                scaled = Mul (state, gain)
                next = Add (scaled, item)
                out = Tanh (next) }>
        }""",
        [[floats(2), floats(2, 5), floats(2)], [floats(2), floats(2, 1), floats(2)]],
    ),
}


def eggshape(*arguments, check=True):
    command = [CHECKOUT / "target/release/eggshape", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=check)


def add(archive, name, contents):
    archive.writestr(zipfile.ZipInfo(name), contents)  # With no date, so that it can be made again.


def write_lines(name, lines):
    (OUT / name).write_text("".join(f"{line}\n" for line in lines))


def record_names():
    flags = {c: re.findall(r"(?<= )--?[a-z][a-z-]*", eggshape(c, "--help").stdout) for c in COMMANDS}
    write_lines("flags.txt", (" ".join([c, *sorted(set(flags[c]))]) for c in COMMANDS))
    reference = eggshape("rules", "--reference").stdout
    write_lines("signatures.txt", re.findall(r"^\| `(\(.*?\))` \|", reference, re.MULTILINE))
    names = set()
    for row in eggshape("rules").stdout.splitlines()[1:]:
        _, name, place = row.split()[:3]
        file = Path(place.rsplit(":", 1)[0])
        names |= {name, file.as_posix(), file.name, file.stem}
    write_lines("skippable.txt", sorted(names))


def record_rules():
    with zipfile.ZipFile(OUT / "rules.zip", "w") as archive:
        for file in sorted([*CHECKOUT.glob("rules/**/*.rules"), *CHECKOUT.glob("examples/*.rules")]):
            add(archive, file.relative_to(CHECKOUT).as_posix(), file.read_bytes())


def subgraph_cases():
    for name, (text, input_sets) in SUBGRAPHS.items():
        model = onnx.parser.parse_model(HEADER + text)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        names = [value.name for value in model.graph.input]
        yield name, model, [(i, session.run(None, dict(zip(names, i, strict=True)))) for i in input_sets]
    # Weights of this size go to a side file.
    weights = onnx.numpy_helper.from_array(floats(32, 32), "w")
    model = onnx.parser.parse_model(HEADER + "m (float[N, 32] x) => (float[N, 32] y) { y = MatMul (x, w) }")
    model.graph.initializer.append(weights)
    x = floats(2, 32)
    yield "side-file", model, [([x], [x @ onnx.numpy_helper.to_array(weights)])]


def operator_cases():
    for case in sorted(collect_testcases(None), key=lambda case: case.name):
        arrays = [array for data_set in case.data_sets for side in data_set for array in side]
        plain = all(isinstance(a, np.ndarray | np.generic) and a.dtype.kind in "biufc" for a in arrays)
        if not plain or RANDOM.search(case.name) or "expanded" in case.name:
            continue
        if sum(array.nbytes for array in arrays) <= MAX_CASE_BYTES:
            yield case.name.removeprefix("test_"), case.model, case.data_sets


def record_graph(archive, name, model, data_sets, flags, seen):
    """Adds the graph if the release runs it, and it has a subgraph or an op that is not yet `seen`."""
    with tempfile.TemporaryDirectory() as scratch:
        source, graph = Path(scratch, "model.onnx"), Path(scratch, "model.graph")
        onnx.save(model, source)
        if eggshape("optimize", source, graph, *flags, check=False).returncode:
            return False
        ops = set(re.findall(r"\(([\w.-]+)[ )]", graph.read_text()))
        if ops <= seen and not ops & {"onnx.If", "onnx.Loop", "onnx.Scan"}:
            return False
        files = {file.name: file.read_bytes() for file in sorted(Path(scratch).glob("model.graph*"))}
        for number, data_set in enumerate(data_sets):
            for stem, arrays in zip(("input", "output"), data_set, strict=True):
                for index, array in enumerate(arrays):
                    tensor = onnx.numpy_helper.from_array(np.asarray(array))
                    files[f"{number}/{stem}_{index}.pb"] = tensor.SerializeToString()
        inputs = [Path(scratch, f"{index}.pb") for index in range(len(data_sets[0][0]))]
        for file in inputs:
            file.write_bytes(files[f"0/input_{file.name}"])
        if eggshape("run", graph, *inputs, check=False).returncode:
            return False
    seen |= ops
    for file, contents in files.items():
        add(archive, f"{name}/{file}", contents)
    return True


def record_graphs():
    seen = set()
    with zipfile.ZipFile(OUT / "graphs.zip", "w") as archive:
        for name, model, data_sets in subgraph_cases():
            for target, flags in {"cpu": [], "onnx": ["--opset=18"]}.items():
                assert record_graph(archive, f"{name}.{target}", model, data_sets, flags, set()), name
        for name, model, data_sets in operator_cases():
            record_graph(archive, name, model, data_sets, [], seen)


if __name__ == "__main__":
    CHECKOUT, OUT = map(Path, sys.argv[1:])
    warnings.simplefilter("ignore")
    OUT.mkdir(parents=True, exist_ok=True)
    record_names()
    record_rules()
    record_graphs()
