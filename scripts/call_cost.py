"""Time small calls from Python under eggshape and under onnxruntime.

Usage: call_cost.py [SILERO_VAD.onnx ...]

It times `run` on a model of one node and, for each Silero voice detector that is given, a stream of
frames whose state is fed back. `speed` is onnxruntime's time over eggshape's, each as the median of
rounds that take turns. The status is 1 if a speed is under 1, or the two engines disagree.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import eggshape.onnxruntime

ONE_NODE = '<ir_version: 10, opset_import: ["" : 18]> m (float[N] x) => (float[N] y) { y = Relu (x) }'
ONE_NODE_CALLS = 5000

# At 16 kHz the detector takes 512 new samples, after the last 64 of the frame before.
RATE = 16000
HOP = 512
CONTEXT = 64
FRAMES = 300

# Calls a session many times, and returns one result for each call.
Workload = Callable[[Any], list[Any]]


def one_node() -> Workload:
    feed = {"x": np.array([-1, 2, -3, 4], np.float32)}
    return lambda session: [session.run(None, feed)[0][1] for _ in range(ONE_NODE_CALLS)]


def speech() -> Workload:
    """A hum that swells and fades over noise, so that the detector's answer moves."""
    seconds = np.arange(CONTEXT + FRAMES * HOP) / RATE
    hum = sum(np.sin(2 * np.pi * 140 * harmonic * seconds) / harmonic for harmonic in range(1, 9))
    noise = np.random.default_rng(0).standard_normal(len(seconds))
    audio = (0.2 * hum * np.sin(2 * np.pi * seconds) ** 2 + 0.01 * noise).astype(np.float32)

    def stream(session: Any) -> list[Any]:
        feed = {"state": np.zeros((2, 1, 128), np.float32)}
        if any(value.name == "sr" for value in session.get_inputs()):
            feed["sr"] = np.array(RATE, np.int64)
        probabilities = []
        for start in range(0, FRAMES * HOP, HOP):
            feed["input"] = audio[None, start : start + CONTEXT + HOP]
            probability, feed["state"] = session.run(None, feed)
            probabilities.append(probability.item())
        return probabilities

    return stream


def race(name: str, model: str | bytes, workload: Workload, threads: int, rounds: int) -> bool:
    sessions = []
    for engine in (eggshape.onnxruntime, onnxruntime):
        options = engine.SessionOptions()
        options.intra_op_num_threads = threads
        sessions.append(engine.InferenceSession(model, options))
    agree = np.allclose(workload(sessions[0]), workload(sessions[1]), atol=1e-4)

    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for session, own in zip(sessions, times, strict=True):
            time.sleep(0.2)  # So that the threads of the other engine have stopped spinning.
            start = time.perf_counter()
            calls = len(workload(session))
            own.append(1e6 * (time.perf_counter() - start) / calls)
    ours, theirs = map(statistics.median, times)
    verdict = "the same" if agree else "OTHER"
    print(f"{name} t{threads}: {ours:.1f} us for {theirs:.1f}, {verdict} results; speed {theirs / ours:.2f}")
    return agree and ours <= theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("detectors", nargs="*", metavar="SILERO_VAD.onnx")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, os.cpu_count()])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    races: list[tuple[str, str | bytes, Workload]] = [
        ("one node", onnx.parser.parse_model(ONE_NODE).SerializeToString(), one_node()),
        *((path, path, speech()) for path in args.detectors),
    ]
    won = [race(*entry, threads, args.rounds) for entry in races for threads in args.threads]
    return 0 if all(won) else 1


if __name__ == "__main__":
    sys.exit(main())
