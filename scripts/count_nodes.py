# /// script
# dependencies = ["numpy", "onnx==1.24.0", "onnxruntime==1.32.0", "onnxsim==0.8.1", "onnxslim==0.1.98"]
# ///
"""Optimize each model with eggshape, onnxsim and onnxslim; print the nodes left and the time taken.

The last columns are how fast onnxruntime runs eggshape's results for the default target and for
`--target onnxruntime`, over how fast it runs the original.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime as ort

ROUNDS = 9


def nodes(model: Path) -> int:
    """The number of nodes in the main graph."""
    return len(onnx.load(model, load_external_data=False).graph.node)


def speedup(original: Path, result: Path) -> float:
    """Best times on the second input set and one thread, with onnxruntime's own optimizations on."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    sessions = [ort.InferenceSession(model, options) for model in (original, result)]
    tensors = map(onnx.load_tensor, (original.parent / "test_data_set_1").glob("input_*.pb"))
    feed = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
    times: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for session, taken in zip(sessions, times, strict=True):
            start = time.perf_counter()
            session.run(None, feed)
            taken.append(time.perf_counter() - start)
    return min(times[0]) / min(times[1])


def main() -> None:
    """Print one table of Markdown."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that scripts/export_models.py wrote")
    parser.add_argument("--eggshape", default="target/release/eggshape")
    args = parser.parse_args()
    peers = [[sys.executable, "-m", name] for name in ("onnxsim", "onnxslim")]
    tools = [*peers, [args.eggshape, "optimize"]]
    totals, seconds = [0] * 4, [0.0] * 3
    print("| Model | Before | onnxsim | onnxslim | eggshape | Speed | With `--target onnxruntime` |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for model in sorted(args.models.glob("*/model.onnx")):
        with tempfile.TemporaryDirectory() as scratch:
            counts = [nodes(model)]
            for at, tool in enumerate(tools):
                result, start = Path(scratch) / f"{at}.onnx", time.perf_counter()
                subprocess.run([*tool, model, result], check=True, capture_output=True)
                seconds[at] += time.perf_counter() - start
                counts.append(nodes(result))
            cells = " | ".join(map(str, counts))
            tuned = Path(scratch) / "tuned.onnx"
            command = [args.eggshape, "optimize", model, tuned, "--target", "onnxruntime"]
            subprocess.run(command, check=True, capture_output=True)
            speeds = " | ".join(f"{speedup(model, file):.2f}" for file in (result, tuned))
            print(f"| {model.parent.name} | {cells} | {speeds} |", flush=True)
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
    print(f"| **All** | {' | '.join(map(str, totals))} | | |")
    print(f"| Seconds | | {' | '.join(f'{taken:.1f}' for taken in seconds)} | | |")


if __name__ == "__main__":
    main()
