"""ONNX's own operator tests, through `eggshape.backend`.

Each must pass, or be refused by name and listed in `refused.txt`. `EGGSHAPE_UPDATE=1` rewrites that list.
"""

import os
import re
import unittest
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx.backend.test
import pytest
from onnx.backend.test.loader import load_model_tests

import eggshape
from eggshape import backend

REFUSED = Path(__file__).with_name("refused.txt")

# These expect NumPy's own draws, so only their dtypes and shapes are compared.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")

# These cast floats that the integers do not hold, which ONNX leaves undefined.
OUT_OF_RANGE = re.compile(r"test_cast(like)?_FLOAT(16)?_to_U?INT[24]")

# The error that is allowed in halves, as a share of the largest element.
SHARES = {"float16": 2e-3, "bfloat16": 1.6e-2}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        results = prepared.run([as_array(value) for value in inputs])
        for found, wanted in zip(results, map(as_array, outputs), strict=True):
            wanted = np.asarray(wanted)
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if RANDOM.match(case.name):
                continue
            dtype = wanted.dtype.name
            if OUT_OF_RANGE.match(case.name):
                limits = ml_dtypes.iinfo(wanted.dtype)
                source = as_array(inputs[0])
                is_defined = (limits.min <= source) & (source <= limits.max)
                assert is_defined.any()
                found, wanted = found[is_defined], wanted[is_defined]
            if wanted.dtype.kind not in "biufc" or "float8" in dtype:
                # NumPy's tests cannot take the dtypes of `ml_dtypes`.
                found, wanted = found.astype(np.float32), wanted.astype(np.float32)
            if wanted.dtype.kind not in "fc":
                np.testing.assert_array_equal(found, wanted)
                continue
            # A sum that cancels keeps the error of its terms, so ONNX's own tolerance is widened by
            # some roundings of the largest element, or of 0.01 if all are smaller.
            largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-2))
            share = SHARES.get(dtype, 2e-5)
            np.testing.assert_allclose(found, wanted, rtol=case.rtol, atol=case.atol + share * largest)


def test_each_case_passes_or_is_listed_as_refused(cases):
    refused = []
    wrong = {}
    for case in cases:
        try:
            check(case)
        except eggshape.UnsupportedError:
            refused.append(case.name.removeprefix("test_"))
        except (eggshape.Error, AssertionError) as error:
            wrong[case.name] = f"{type(error).__name__}: {error}"
    if os.environ.get("EGGSHAPE_UPDATE"):
        REFUSED.write_text("".join(f"{name}\n" for name in refused))
    assert not wrong, "\n".join(f"{name}: {fault}" for name, fault in wrong.items())
    changed = set(refused) ^ set(REFUSED.read_text().split())
    assert not changed, f"if these are meant to change, run again with EGGSHAPE_UPDATE=1: {sorted(changed)}"


def test_onnxs_runner_drives_the_backend(cases):
    runner = onnx.backend.test.BackendTest(backend).include(r"^test_(add_bcast|if|split_1d_uneven\w+)_cpu$")
    result = unittest.TestResult()
    runner.test_suite.run(result)
    assert result.wasSuccessful(), result.errors + result.failures
    assert result.testsRun - len(result.skipped) == 3


def test_one_node_runs_by_itself():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    outputs = backend.run_node(node, [np.array([1, 5], np.float32), np.float32(2)], opset_version=13)
    assert outputs["y"].tolist() == outputs[0].tolist() == [1, 2]
    assert not backend.supports_device("CUDA")
