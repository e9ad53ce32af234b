"""`optimize`, `shapes` and `check`, beside the command that the package installs."""

import dataclasses
import inspect
import json
import re
import signal
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import eggshape
from models import ROOT, assert_close, counter, dense, floats, parse

WRONG = "(rule wrong (neg ?x) => ?x)"
RIGHT = "; Negation undoes itself.\n(rule mine (neg (neg ?x)) => ?x)"


def command(*arguments):
    program = Path(sysconfig.get_path("scripts"), "eggshape")
    return subprocess.run([program, *arguments], capture_output=True, text=True)


def ops(model):
    return [node.op_type for node in model.graph.node]


def sizes(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


@pytest.fixture
def path(tmp_path):
    onnx.save(dense()[0], tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes, onnx.load])
def test_a_model_may_come_in_any_form(path, form):
    lean, report = eggshape.optimize(form(path), opset=23, assume=["seq <= 512"], check=True)
    onnx.checker.check_model(lean, full_check=True)
    assert (ops(lean), report.opset) == (["MatMul", "Relu"], 23)
    assert (report.before, report.after) == ({"Neg": 2, "MatMul": 1, "Relu": 1}, {"MatMul": 1, "Relu": 1})
    assert report.saturated and report.rules and report.checked and report.cost_after < report.cost_before
    x = floats(3, 64)
    (y,) = onnxruntime.InferenceSession(lean.SerializeToString()).run(None, {"x": x})
    assert_close(y, np.maximum(x @ dense()[1], 0))


def test_a_target_may_be_a_file():
    model = parse("f (float[1, 8] x) => (float[1, 8] y) { y = Erf (x) }")
    lean, report = eggshape.optimize(model, target=ROOT / "examples" / "npu.rules")
    assert (report.opset, report.approximations) == (11, {"erf-by-tanh": 3e-4})
    assert "Tanh" in ops(lean) and "Erf" not in ops(lean)
    with pytest.raises(eggshape.UnsupportedError, match="not written as ONNX"):
        eggshape.optimize(model, rules="(target mine (has erf))", target="mine")


def test_a_value_and_a_cut_ask_for_less():
    text = """m (float[N, 3] x, int64 times) => (float[N, 3] y) {
        factor = Cast <to = 1> (times) hidden = Exp (x) y = Mul (hidden, factor) }"""
    keywords = {"value": {"times": 3}, "inputs": "hidden", "outputs": "y[-1]"}
    lean, _ = eggshape.optimize(parse(text), **keywords)
    assert [value.name for value in lean.graph.input] == ["hidden"]
    feed = {"hidden": floats(4, 3)}
    for running in [
        onnxruntime.InferenceSession(lean.SerializeToString()),
        eggshape.onnxruntime.InferenceSession(parse(text), **keywords),
    ]:
        assert_close(running.run(None, feed)[0], 3 * feed["hidden"][-1])


def test_without_onnx_a_model_is_bytes(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    lean, _ = eggshape.optimize(path)
    lean, ok = eggshape.simplify(lean, check_n=1, overwrite_input_shapes={"x": [1, 64]})
    assert ok and sizes(onnx.load_model_from_string(lean).graph.output[0]) == [1, 64]


OPTIONS = [
    ("", {}),
    ("--check --explain --why-not lift-unary", {"check": True, "explain": True, "why_not": "lift-unary"}),
    ("--opset 13 --dim seq=2 --exact", {"opset": 13, "dim": {"seq": 2}, "exact": True}),
    ("--input-shapes x:-1,64 --outputs hidden", {"input_shapes": {"x": [None, 64]}, "outputs": "hidden"}),
    ("--input-shapes n,64 --assume n<9", {"input_shapes": ["n", np.int64(64)], "assume": "n<9"}),
    ("--without Relu --no-optimize", {"without": ["Relu"], "no_optimize": True}),
    ("--target onnxruntime", {"target": "onnxruntime"}),
    ("--only MatMul,Relu --no-scalars", {"only": ["MatMul", "Relu"], "no_scalars": True}),
    ("--skip algebra --save-as-external-data", {"skip": "algebra", "save_as_external_data": True}),
]


@pytest.mark.parametrize(("flags", "keywords"), OPTIONS)
def test_it_writes_and_prints_what_the_command_does(path, flags, keywords):
    output = path.with_name("lean.onnx")
    done = command("optimize", path, output, *flags.split())
    assert done.returncode == 0, done.stderr
    wanted = output.read_bytes()
    output.unlink()
    result, report = eggshape.optimize(path, output, **keywords)
    assert (result, f"{report}\n", output.read_bytes()) == (None, done.stdout, wanted)


@pytest.mark.parametrize(
    ("function", "absent"),
    [
        (eggshape.optimize, {"threads", "ignore_padding"}),
        (
            eggshape.shapes,
            {"json", "exact", "no_optimize", "threads", "ignore_padding", "typical", "precision"},
        ),
        (eggshape.check, {"verbose"}),
    ],
)
def test_each_option_of_the_command_is_a_keyword(function, absent):
    flags = re.findall(r"^ +(?:-\w, )?--([\w-]+)", command(function.__name__, "--help").stdout, re.MULTILINE)
    keywords = {flag.replace("-", "_") for flag in flags}
    assert keywords - set(inspect.signature(function).parameters) == absent | {"help"}


def test_the_command_has_its_exit_statuses():
    statuses = [command(*line).returncode for line in (["--version"], ["run", "none.onnx"], ["run"])]
    assert statuses == [0, 1, 2]
    assert command("--version").stdout == f"eggshape {eggshape.__version__}\n"


def test_shapes_are_those_of_the_command(path):
    found = eggshape.shapes(path, assume="seq <= 8")
    assert found.tensors["hidden"] == eggshape.TensorType("f32", ["seq", 64])
    wanted = json.loads(command("shapes", path, "--json", "--assume", "seq <= 8").stdout)
    assert dataclasses.asdict(found) == {key: wanted[key] for key in ("tensors", "constraints")}


def test_rules_may_be_texts_files_or_folders(tmp_path):
    file = tmp_path / "(mine).rules"
    file.write_bytes(("\ufeff" + RIGHT).replace("\n", "\r\n").encode())
    for rules in [RIGHT, [RIGHT], file, [str(file)], tmp_path, file.read_bytes().decode()]:
        assert [(finding.name, finding.passed) for finding in eggshape.check(rules)] == [("mine", True)]
    assert eggshape.check("; Nothing yet.") == []
    assert command("check", file).stdout.startswith(str(eggshape.check(file)[0]))
    assert [finding.name for finding in eggshape.check(only="fold-reshapes")] == ["fold-reshapes"]


def test_rules_are_proved():
    (finding,) = eggshape.check("(rule mine (abs (neg ?x)) => (abs ?x) (when (is-float ?x)))", prove=True)
    assert (finding.proved, finding.proved_over_reals, finding.tested_only) == (True, False, None)
    (finding,) = eggshape.check("(rule mine (exp ?x) => (exp ?x) (within 0.1))", prove=True)
    assert finding.passed and not finding.proved and "approximates" in finding.tested_only


def test_a_wrong_rule_is_caught_by_both_checks(tmp_path):
    (finding,) = eggshape.check(WRONG)
    assert finding.failed and "(neg" in finding.counterexample
    model = parse("m (float[N] x) => (float[N] y) { e = Exp (x) y = Neg (e) }")
    with pytest.raises(eggshape.CheckError, match="differ"):
        eggshape.optimize(model, tmp_path / "lean.onnx", rules=WRONG, check=True)
    assert list(tmp_path.iterdir()) == []


def test_a_check_also_tries_the_inputs_that_it_is_given():
    text = "m (float[N] x) => (float[N] y) { small = Mul (x, scale) s = Sin (small) y = Asin (s) }"
    model = parse(text, scale=np.array(1e-9, np.float32))
    rule = "(rule undo (asin (sin ?x)) => ?x)"  # True only up to a quarter turn.
    assert eggshape.optimize(model, rules=rule, check={"x": [1.0]})[1].checked
    with pytest.raises(eggshape.CheckError, match="given inputs"):
        eggshape.optimize(model, rules=rule, check={"x": [3e9]})


def test_an_output_does_not_replace_the_weights_that_it_is_made_from(tmp_path):
    onnx.save(dense()[0], tmp_path / "m.onnx", save_as_external_data=True, location="weights.onnx")
    with pytest.raises(eggshape.FileError, match="would replace"):
        eggshape.optimize(tmp_path / "m.onnx", tmp_path / "weights.onnx")
    eggshape.optimize(tmp_path / "m.onnx", tmp_path / "m.onnx")
    assert ops(onnx.load(tmp_path / "m.onnx")) == ["MatMul", "Relu"]


def test_a_target_that_cannot_be_met_names_what_is_left(path):
    with pytest.raises(eggshape.UnsupportedError, match="MatMul"):
        eggshape.optimize(path, only=["Relu"])


def test_ctrl_c_stops_an_optimization(tmp_path):
    """The check would run the loop for ever."""
    model = counter()
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(2**62), "trips"))
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        eggshape.optimize(model, tmp_path / "lean.onnx", freeze_initializers=True, check=True)
    assert list(tmp_path.iterdir()) == []


def test_the_examples_of_the_manual_run(tmp_path):
    text = """m (float[batch, 3, seq, width] x) => (float[batch, 3, seq, width] y) {
        n = Neg (x) y = Abs (n) }"""
    onnx.save(parse(text), tmp_path / "model.onnx")
    (tmp_path / "mine.rules").write_text(RIGHT)
    for page in ["README.md", "docs/python.md"]:
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
        assert blocks
        program = "\n".join(["import numpy; x = numpy.ones((1, 3, 224, 224), 'f4')", *blocks])
        subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
