"""`eggshape.onnxruntime`, beside onnxruntime itself."""

import queue
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import eggshape
from eggshape import onnxruntime as ort
from eggshape.onnxruntime import _source
from models import ROOT, assert_close, dense, floats, parse, session


def described():
    text = """main (float["batch size", ?, 3] x, int64[N] index, float[3] bias)
            => (float["batch size", ?, ?] y, int64[1, count] found, bool[N] positive) {
        y = Add (x, bias) found = NonZero (index) zero = Constant <value_int = 0> ()
        positive = Greater (index, zero) }"""
    model = parse(text, bias=floats(3))
    model.producer_name, model.domain, model.model_version = "a tool", "org.example", 7
    model.doc_string, model.graph.doc_string = "About the modèle.", "About the graph."
    onnx.helper.set_model_props(model, {"character": "a\n字", "stride": "32"})
    return model.SerializeToString()


@pytest.mark.parametrize("fixed", [{}, {"batch size": 2, "absent": 1}])
def test_it_describes_a_model_as_onnxruntime_does(fixed):
    def describe(module):
        options = module.SessionOptions()
        for name, size in fixed.items():
            options.add_free_dimension_override_by_name(name, size)
        running = module.InferenceSession(described(), options, providers=["CPUExecutionProvider"])
        groups = [running.get_inputs(), running.get_outputs(), running.get_overridable_initializers()]
        metadata = running.get_modelmeta()
        return (
            [[(value.name, value.type, value.shape) for value in group] for group in groups],
            {key: getattr(metadata, key) for key in ort.ModelMetadata.__dataclass_fields__},
            running.get_providers(),
            running.get_provider_options(),
        )

    assert describe(ort) == describe(onnxruntime)


@pytest.mark.parametrize("names", [None, [], ["positive", "y"], ("found",)])
@pytest.mark.parametrize("extra", [{}, {"bias": floats(3, seed=5)}])
def test_it_runs_a_model_as_onnxruntime_does(names, extra):
    feed = {"x": floats(2, 4, 3), "index": np.array([0, 5, -1]), **extra}
    found, wanted = (module.InferenceSession(described()).run(names, feed) for module in (ort, onnxruntime))
    assert isinstance(found, list)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_its_options_and_enums_are_those_of_onnxruntime():
    for name in ["SessionOptions", "RunOptions"]:
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for key in dir(theirs):
            default = getattr(theirs, key)
            if not key.startswith("_") and not callable(default):
                assert getattr(ours, key) == getattr(default, "value", default), key
        with pytest.raises(AttributeError):
            ours.intra_op_threads = 1
    for name in ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"]:
        members = getattr(onnxruntime, name).__members__
        assert getattr(ort, name).__members__ == {key: member.value for key, member in members.items()}
    assert [name for name in ort.__all__ if not hasattr(onnxruntime, name)] == []


def test_another_provider_warns_and_the_cpu_stands_in():
    with pytest.warns(UserWarning, match="'CUDAExecutionProvider' is not in available"):
        running = ort.InferenceSession(described(), providers=[("CUDAExecutionProvider", {"device_id": 0})])
    assert running.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


def test_it_stands_in_under_onnxruntimes_name(tmp_path):
    program = """if True:
        import sys, eggshape
        assert "numpy" not in sys.modules
        sys.modules["onnxruntime"] = eggshape.onnxruntime
        from onnxruntime import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        try:
            InferenceSession("missing.onnx")
        except NoSuchFile as error:
            print(error)"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.startswith("missing.onnx: "), done.stderr


def test_bindings_and_values():
    model, w = dense()
    running = session(model)
    x = floats(2, 64)
    wanted = np.maximum(x @ w, 0)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    (y,) = running.run_with_ort_values(["y"], {"x": value})
    assert (y.shape(), y.data_type()) == ([2, 64], "tensor(float)")
    assert_close(y.numpy(), wanted)

    binding = running.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    running.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu()[0], wanted)
    target = np.zeros_like(x)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(target))
    running.run_with_iobinding(binding)
    assert_close(target, wanted)

    answers = queue.Queue()
    running.run_async(None, {"x": x}, lambda outputs, data, error: data.put((outputs, error)), answers)
    assert_close(answers.get()[0][0], wanted)
    running.run_async(None, {}, lambda outputs, data, error: data.put((outputs, error)), answers)
    assert answers.get() == ([], "input `x` is missing")


@pytest.mark.parametrize("name", ["m.onnx", "modèle", "m.onnx.bin"])
def test_a_small_file_may_have_any_name_and_be_overwritten(tmp_path, name):
    model, w = dense()
    (tmp_path / name).write_bytes(model.SerializeToString())
    running = ort.InferenceSession(tmp_path / name)
    (tmp_path / name).write_bytes(b"")
    x = floats(2, 64)
    assert_close(running.run(None, {"x": x})[0], np.maximum(x @ w, 0))


def test_overwriting_a_mapped_file_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(_source, "MAX_READ", 0)
    onnx.save(dense()[0], tmp_path / "m.onnx")
    running = ort.InferenceSession(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"")
    with pytest.raises(eggshape.FileError, match="m.onnx: the file was overwritten"):
        running.run(None, {"x": floats(2, 64)})


def test_it_writes_the_optimized_model(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "lean.onnx")
    ort.InferenceSession(dense()[0], options)
    assert [node.op_type for node in onnx.load(tmp_path / "lean.onnx").graph.node] == ["MatMul", "Relu"]


def test_errors_have_their_class_and_say_where(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(described()[:100])
    gather = parse("m (float[2] x, int64 i) => (float y) { y = Gather (x, i) }")
    custom = ROOT / "tests/data/edge/custom_domain_op/model.onnx"
    assuming = session(dense()[0], assume="seq <= 1")
    cases = [
        (eggshape.FileError, "none.onnx", lambda: session(tmp_path / "none.onnx")),
        (eggshape.ModelError, "cut.onnx: the file is cut short", lambda: session(tmp_path / "cut.onnx")),
        (eggshape.ModelError, "web page", lambda: session(b"<!DOCTYPE html>")),
        (eggshape.UnsupportedError, "ExpandDims", lambda: session(custom)),
        (eggshape.RulesError, "<text 1>:1:1", lambda: session(gather, rules="(rule")),
        (eggshape.InputError, "no output `z`", lambda: session(gather).run(["z"], {})),
        (eggshape.InputError, "seq <= 1", lambda: assuming.run(None, {"x": floats(2, 64)})),
        (eggshape.RunError, "5", lambda: session(gather).run(None, {"x": floats(2), "i": 5})),
        (eggshape.UnsupportedError, "add_initializer", lambda: ort.SessionOptions().add_initializer("w", 0)),
        (TypeError, "not int", lambda: session(3)),
    ]
    for exception, message, attempt in cases:
        with pytest.raises(exception, match=message):
            attempt()
