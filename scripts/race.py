# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "onnx==1.24.0", "onnxruntime==1.32.0", "openvino==2026.5.1"]
# [tool.uv]
# exclude-dependencies = ["openvino-telemetry"]
# ///
"""Time eggshape beside onnxruntime and OpenVINO, in f32, and print the tables of docs/performance.md.

MODELS is where export_models.py and field_models.py wrote. Engines take turns over several rounds, and each
keeps its best round's median, which discounts bursts of load from other programs. Peak memory is
read from /proc, so it needs Linux.
"""

import argparse
import csv
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass, fields
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime as ort

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would report the import.
import openvino as ov  # noqa: E402

EGGSHAPE = os.environ.get("EGGSHAPE", "target/release/eggshape")
SECONDS = 0.3  # For each engine and round.
GROUPS = {
    "Transformers and a ResNet": "minilm distilbert distilgpt2 resnet18 dinov2-small t5-small-encoder",
    "Speech, OCR and vision": "piper magika oww-mel oww-embedding ppocr-det ppocr-rec yolov8n-nms "
    "mobilenetv3 convnext-atto swin-tiny unet",
    "Work to skip": "segformer-b0 distilbert-padded",
    "Control flow": "silero-vad silero-vad-op18 ssdlite whisper-tiny-merged",
}
NAMES = " ".join(GROUPS.values()).split()
LOADED = ("minilm", "distilbert", "resnet18")

Feed = dict[str, Any]


@dataclass
class Row:
    """The milliseconds that each engine takes on one input."""

    model: str
    shape: str
    threads: int
    onnxruntime: float
    openvino: float
    eggshape: float
    unoptimized: float

    @property
    def speed(self) -> float:
        return min(self.onnxruntime, self.openvino) / self.eggshape


def numbered(folder: Path, stem: str) -> list[Path]:
    return sorted(folder.glob(f"{stem}_*"), key=lambda path: int(path.stem.rsplit("_", 1)[1]))


def read_feed(files: list[Path]) -> Feed:
    tensors = [onnx.load_tensor(file) for file in files]
    return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors}


def session(model: Path, threads: int) -> Any:
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(model, options)


def openvino(model: Path, threads: int) -> Callable[[Feed], object] | None:
    """None if it lacks an op of the model."""
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    try:
        request = ov.Core().compile_model(model, "CPU", config).create_infer_request()
    except (RuntimeError, ov.frontend.OpConversionFailure, ov.frontend.GeneralFailure):
        return None
    return partial(request.infer, share_inputs=True, share_outputs=True)


def bench(model: Path, files: list[Path], threads: int, *flags: str) -> list[str]:
    settings = ["--threads", str(threads), "--seconds", str(SECONDS), "--json"]
    return [EGGSHAPE, "bench", str(model), *map(str, files), *settings, *flags]


def time_eggshape(command: list[str]) -> float:
    return float(json.loads(subprocess.check_output(command))["median_ms"])


def time_peer(run: Callable[[Feed], object] | None, feed: Feed) -> float:
    """Infinite if the peer cannot run this input."""
    if run is None:
        return math.inf
    try:
        run(feed)
    except RuntimeError:
        return math.inf
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run(feed)
        times.append(time.perf_counter() - start)
    time.sleep(0.1)  # Lets a spinning thread pool go to sleep before the next engine starts.
    return 1e3 * statistics.median(times)


def race(case: Path, threads: int, rounds: int) -> Iterable[Row]:
    model = case / "model.onnx"
    run = partial(session(model, threads).run, None)
    infer = openvino(model, threads)
    for data in numbered(case, "test_data_set"):
        files = numbered(data, "input")
        feed = read_feed(files)
        timers = [
            partial(time_peer, run, feed),
            partial(time_peer, infer, feed),
            partial(time_eggshape, bench(model, files, threads)),
            partial(time_eggshape, bench(model, files, threads, "--no-optimize")),
        ]
        times = [[timer() for timer in timers] for _ in range(rounds)]
        shape = "×".join(map(str, next(iter(feed.values())).shape))
        row = Row(case.name, shape, threads, *map(min, zip(*times, strict=True)))
        print(f"{row.model} {shape} on {threads}: {row.speed:.2f}", file=sys.stderr)
        yield row


def megabytes(process: int, field: str) -> float:
    """A figure of a process's memory, or 0 once the process has ended."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def load_onnxruntime(model: Path, files: list[Path], threads: int) -> tuple[float, float]:
    """The time to create a session, and the most that it and one run add to this process."""
    feed = read_feed(files)
    before, start = megabytes(os.getpid(), "VmRSS"), time.perf_counter()
    created = session(model, threads)
    seconds = time.perf_counter() - start
    created.run(None, feed)
    return 1e3 * seconds, megabytes(os.getpid(), "VmHWM") - before


def load_eggshape(model: Path, files: list[Path], threads: int) -> tuple[float, float]:
    """The time to read, optimize and pack, and the peak memory of the whole process."""
    peak = 0.0
    with subprocess.Popen(bench(model, files, threads), stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, megabytes(process.pid, "VmHWM"))
            time.sleep(0.05)
        return json.loads(process.communicate()[0])["load_ms"], peak


def loading(case: Path, threads: int, rounds: int) -> list[str]:
    job = (case / "model.onnx", numbered(numbered(case, "test_data_set")[-1], "input"), threads)
    results = []
    for _ in range(rounds):
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            theirs = fresh.submit(load_onnxruntime, *job).result()
        ours = load_eggshape(*job)
        results.append((theirs[0], ours[0], theirs[1], ours[1]))
    return [case.name, *(f"{min(figures):.0f}" for figures in zip(*results, strict=True))]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def gain(rows: Iterable[Row]) -> str:
    return f"{statistics.geometric_mean(row.unoptimized / row.eggshape for row in rows):.2f}"


def summary(rows: list[Row]) -> str:
    lines = []
    for title, names in GROUPS.items():
        group = [row for row in rows if row.model in names.split()]
        if not group:
            continue
        speed = statistics.geometric_mean(row.speed for row in group)
        lowest = min(group, key=lambda row: row.speed)
        models = dict.fromkeys(row.model for row in group)
        gains = (f"{name} {gain(row for row in group if row.model == name)}" for name in models)
        lines.append([title, f"{speed:.2f}", f"{lowest.speed:.2f}, {lowest.model}", ", ".join(gains)])
    return table(["Group", "Speed", "Lowest row", "Gain from optimizing"], lines)


def write_rows(rows: list[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*(field.name for field in fields(Row)), "speed"])
        for row in rows:
            cells = [f"{cell:.4g}" if isinstance(cell, float) else cell for cell in astuple(row)]
            writer.writerow([*cells, f"{row.speed:.2f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--only", nargs="+", default=NAMES, choices=NAMES)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", type=Path, metavar="PAGE", help="replace its tables and its CSV file")
    args = parser.parse_args()

    cases = [args.models / name for name in args.only]
    rows = [row for case in cases for n in args.threads for row in race(case, n, args.rounds)]
    loads = [loading(case, max(args.threads), args.rounds) for case in cases if case.name in LOADED]
    columns = ["onnxruntime, ms", "eggshape, ms", "onnxruntime, MB", "eggshape, MB"]
    tables = {"summary": summary(rows), "loading": table(["Model", *columns], loads)}
    print(*tables.values(), sep="\n\n")
    if args.write:
        write_rows(rows, args.write.with_suffix(".csv"))
        page = args.write.read_text(encoding="utf-8")
        for name, text in tables.items():
            start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
            page = f"{page[: page.index(start)]}{start}\n{text}\n{page[page.index(end) :]}"
        args.write.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
