"""`simplify` and `slim`."""

import numpy as np
import onnx
import pytest

import eggshape
from eggshape import _peers
from models import dense, floats, parse
from test_optimize import ops, sizes


def normalized():
    """A convolution and a batch norm, whose scale is also an input, as older exporters write it."""
    text = """m (float[N, 2, H, W] x, float[2] s) => (float[N, 2, H, W] y, float[N, 2, H, W] extra) {
        c = Conv (x, w) y = BatchNormalization (c, s, b, b, v) extra = Exp (x) }"""
    return parse(text, w=floats(2, 2, 1, 1), s=floats(2), b=floats(2, seed=1), v=np.ones(2, np.float32))


@pytest.mark.parametrize(
    ("keywords", "wanted"),
    [
        ({}, {"Conv", "Exp"}),
        ({"unused_output": ["extra"]}, {"Conv"}),
        ({"skip_fuse_bn": True}, {"Conv", "BatchNormalization", "Exp"}),
        ({"perform_optimization": False}, {"Conv", "BatchNormalization", "Exp"}),
        ({"mutable_initializer": True}, {"Conv", "BatchNormalization", "Exp"}),
        ({"test_input_shapes": {"x": [1, 2, 3, 3]}, "dynamic_input_shape": True}, {"Conv", "Exp"}),
        ({"input_data": {"x": floats(1, 2, 3, 3)}, "skipped_optimizers": []}, {"Conv", "Exp"}),
    ],
)
def test_simplify_honours_its_arguments(keywords, wanted):
    model = normalized()
    lean, ok = eggshape.simplify(model, 3, **keywords)
    assert (set(ops(lean)), ok) == (wanted, True)
    assert sizes(lean.graph.input[0]) == ["N", 2, "H", "W"]
    assert model == normalized()


@pytest.mark.parametrize("key", ["x", None])
@pytest.mark.parametrize("keyword", ["overwrite_input_shapes", "input_shapes"])
def test_simplify_fixes_shapes(keyword, key):
    lean, _ = eggshape.simplify(normalized(), target_opset_version=13, **{keyword: {key: [1, 2, 8, 8]}})
    assert (sizes(lean.graph.output[0]), lean.opset_import[0].version) == ([1, 2, 8, 8], 13)


@pytest.mark.parametrize("input_data", [None, {"x": floats(2, 64)}])
def test_simplify_tells_when_its_check_fails(monkeypatch, input_data):
    monkeypatch.setattr(_peers, "optimize", lambda *args, **kwargs: (dense(seed=2)[0], None))
    with pytest.warns(UserWarning, match="differs"):
        assert eggshape.simplify(dense()[0], check_n=1, input_data=input_data)[1] is False


def test_slim_returns_a_model_or_writes_one(tmp_path, capsys):
    lean = eggshape.slim(normalized(), input_shapes=["x:1,2,8,8"], outputs=["y"], model_check=True)
    assert (ops(lean), sizes(lean.graph.output[0])) == (["Conv"], [1, 2, 8, 8])
    assert eggshape.slim(normalized(), str(tmp_path / "lean.onnx"), dtype=None) is None
    assert set(ops(onnx.load(tmp_path / "lean.onnx"))) == {"Conv", "Exp"}
    assert "BatchNormalization" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("function", "keyword", "value"),
    [
        (eggshape.simplify, "skipped_optimizers", ["fuse_bn_into_conv"]),
        (eggshape.simplify, "skip_constant_folding", True),
        (eggshape.simplify, "custom_lib", "ops.so"),
        (eggshape.simplify, "tensor_size_threshold", "1KB"),
        (eggshape.simplify, "initializers_as_constants", False),
        (eggshape.simplify, "target_opset_version", "latest"),
        (eggshape.slim, "dtype", "fp16"),
        (eggshape.slim, "outputs", ["y:fp16"]),
        (eggshape.slim, "skip_fusion_patterns", ["FusionGelu"]),
        (eggshape.slim, "misspelled", 1),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_named(function, keyword, value):
    with pytest.raises(eggshape.UnsupportedError, match=f"`{keyword}`"):
        function(normalized(), **{keyword: value})
