"""Threads, signals, `fork`, pickling and Dask."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import eggshape
from eggshape import onnxruntime as ort
from models import ROOT, assert_close, counter, dense, floats, session

FOR_EVER = {"trips": 2**62, "x": [0.0]}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def workers():
    """How many threads this process has beside Python's own and NumPy's."""
    count = 0
    for task in os.listdir("/proc/self/task"):
        with open(f"/proc/self/task/{task}/comm") as name:
            count += name.read().startswith("eggshape-")
    return count


def run_script(path, *arguments):
    done = subprocess.run([sys.executable, path, *arguments], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_threads_share_a_session():
    model, w = dense(256)
    running = session(model, threads=2)
    inputs = [floats(rows, 256, seed=rows) for rows in range(1, 60)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: running.run(None, {"x": x})[0], inputs))
    for x, y in zip(inputs, outputs, strict=True):
        assert_close(y, np.maximum(x @ w, 0))


def test_another_thread_can_terminate_a_run():
    """The timer can act only if the run has let go of the GIL."""
    running = session(counter())
    options = ort.RunOptions()
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    for _ in range(2):
        with pytest.raises(eggshape.RunError, match="cancelled"):
            running.run(None, FOR_EVER, options)
    assert running.run(None, {"trips": 2, "x": [0.0]})[0] == [2]


def test_ctrl_c_stops_a_loop():
    running = session(counter())
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        running.run(None, FOR_EVER)
    assert running.run(None, {"trips": 2, "x": [0.0]})[0] == [2]


@linux
def test_sessions_share_one_pool_and_a_forked_child_starts_its_own():
    model, w = dense(256)
    x = floats(256, 256)
    sessions = [session(model, threads=2) for _ in range(os.cpu_count() + 2)]
    for running in sessions:
        (y,) = running.run(None, {"x": x})
    assert_close(y, np.maximum(x @ w, 0))
    assert workers() <= max(os.cpu_count() - 1, 1)

    def in_child():
        assert workers() == 0
        np.testing.assert_array_equal(sessions[0].run(None, {"x": x})[0], y)
        while workers() == 0:  # A new thread takes its name once it runs.
            os.sched_yield()

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def saved_whole(folder):
    onnx.save(dense()[0], folder / "m.onnx")
    return folder / "m.onnx", {}


def saved_with_a_side_file(folder):
    (folder / "weights").mkdir()
    onnx.save(dense()[0], folder / "m.onnx", save_as_external_data=True, location="weights/w.bin")
    return folder / "m.onnx", {}


def saved_as_a_graph(folder):
    eggshape.optimize(dense()[0], folder / "m.graph")
    return folder / "m.graph", {}


def saved_by_paddle(folder):
    return shutil.copytree(ROOT / "tests/data/paddle/cases/model_mlp", folder / "mlp"), {}


def saved_with_rules(folder):
    shutil.copy(ROOT / "examples/expand_dims.rules", folder)
    model = shutil.copy(ROOT / "tests/data/edge/custom_domain_op/model.onnx", folder)
    return model, {"rules": folder}


@pytest.mark.parametrize(
    "save", [saved_whole, saved_with_a_side_file, saved_as_a_graph, saved_by_paddle, saved_with_rules]
)
def test_a_pickled_session_needs_no_files(tmp_path, save):
    path, keywords = save(tmp_path)
    running = session(path, threads=3, **keywords)
    shutil.rmtree(tmp_path)
    restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(running))))
    assert restored.get_session_options().intra_op_num_threads == 3
    feed = {
        value.name: floats(*(size if isinstance(size, int) else 2 for size in value.shape))
        for value in restored.get_inputs()
    }
    for found, wanted in zip(restored.run(None, feed), running.run(None, feed), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_spawned_worker_gets_a_session_and_returns_an_error():
    model, w = dense()
    running = session(model)
    x = floats(3, 64)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_close(pool.apply(running.run, (None, {"x": x}))[0], np.maximum(x @ w, 0))
        with pytest.raises(eggshape.InputError, match="missing"):
            pool.apply(running.run, (None, {}))


def test_the_dask_example_runs_on_a_local_cluster(tmp_path):
    model, w = dense()
    onnx.save(model, tmp_path / "m.onnx")
    x = floats(100, 64)
    np.save(tmp_path / "x.npy", x)
    files = [tmp_path / name for name in ("m.onnx", "x.npy", "y.npy")]
    run_script(ROOT / "examples/dask_inference.py", *files, "--batch=16", "--workers=2")
    assert_close(np.load(tmp_path / "y.npy"), np.maximum(x @ w, 0))
