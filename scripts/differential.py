# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy>=2", "onnx==1.24.0", "onnxruntime==1.32.0"]
# ///
"""Test eggshape against onnxruntime on random ONNX models, one for each seed.

What `run` gives, and what onnxruntime gives for the file that `optimize` writes, must agree with
onnxruntime on the model. A written file is not run at sizes that break an assumption that it states.
Where onnx.reference differs from onnxruntime, it may side with eggshape; if it sides with neither, the
case is a `quirk`. A model that has no form at another opset is `unwritable`. Neither is a fault.
Faults are shrunk before they are printed. The exit status is 1 if there is any.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from random_models import Array, Builder, difference, reads, session
from random_steps import STEPS

FAULTS = ("wrong", "invalid", "fails", "crash", "refused", "no-kernel")
OPSETS = (13, 17, 23)
SECONDS = 300
"""After this long a command, or a seed, counts as hung."""

Feed = dict[str, Array]


@dataclass
class Finding(Exception):
    """Something that went wrong, in the world where it did."""

    kind: str
    detail: str
    world: int = 0


def differences(got: Sequence[Any], want: Sequence[Array], tolerance: float) -> str | None:
    """How the first of the outputs that differ does."""
    for one, wanted in zip(got, want, strict=True):
        if found := difference(one, wanted, tolerance):
            return found
    return None


def meets_assumptions(model: onnx.ModelProto, feed: Feed) -> bool:
    """Whether the conditions that a written model states hold. They are Python expressions."""
    names: dict[str, Any] = dict(feed)
    for info in model.graph.input:
        for dim, size in zip(info.type.tensor_type.shape.dim, feed[info.name].shape, strict=True):
            names[dim.dim_param] = size
    stated = {entry.key: entry.value for entry in model.metadata_props}.get("eggshape.assumptions", "True")
    for condition in stated.split("; "):
        try:
            if not eval(condition, {"broadcast": lambda *sizes: min(sizes) and max(sizes)}, names):
                return False
        except (NameError, ZeroDivisionError):
            continue  # It is about a size that depends on data, which cannot be told from here.
    return True


@dataclass
class Stage:
    """One command of eggshape, with its options, on the models of one builder."""

    binary: Path
    builder: Builder
    folder: Path
    command: str
    options: list[str]

    def call(self, *files: object) -> None:
        words = [str(word) for word in (self.binary, self.command, *files, *self.options)]
        try:
            done = subprocess.run(words, capture_output=True, text=True, timeout=SECONDS, cwd=self.folder)
        except subprocess.TimeoutExpired:
            raise Finding("crash", f"no answer in {SECONDS} s") from None
        if done.returncode == 1:
            raise Finding("unwritable" if "--opset" in self.options else "refused", done.stderr)
        if done.returncode:
            raise Finding("crash", done.stderr)

    def run(self, feed: Feed) -> list[Array]:
        """The outputs of `eggshape run`."""
        for name, array in feed.items():
            np.save(self.folder / name, array)
        self.call("model.onnx", *[f"{name}={name}.npy" for name in feed], "-o", "out.npz")
        return list(np.load(self.folder / "out.npz").values())

    def optimize(self) -> Callable[[Feed], list[Array] | None]:
        """Runs what `eggshape optimize` writes, on the inputs that it is meant for."""
        self.call("model.onnx", "out.onnx")
        written = onnx.load(self.folder / "out.onnx")
        try:
            onnx.checker.check_model(written, full_check=True)
            loaded = session(written)
        except Exception as error:
            raise Finding("no-kernel" if "NOT_IMPLEMENTED" in str(error) else "invalid", str(error)) from None

        def run(feed: Feed) -> list[Array] | None:
            try:
                return loaded.run(None, feed) if meets_assumptions(written, feed) else None
            except Exception as error:
                raise Finding("fails", str(error)) from None

        return run

    def attempt(self, model: onnx.ModelProto) -> Finding | None:
        """The first fault on `model`, or else its first quirk."""
        onnx.save(model, self.folder / "model.onnx")
        try:
            run = self.run if self.command == "run" else self.optimize()
        except Finding as finding:
            return finding
        oracle = session(model)
        quirk = None
        for world in self.builder.live:
            feed = self.builder.feed(model, world)
            found = self.judge(model, feed, run, oracle.run(None, feed))
            if found:
                found.world = world
                if found.kind != "quirk":
                    return found
                quirk = quirk or found
        return quirk

    def judge(
        self, model: onnx.ModelProto, feed: Feed, run: Callable[[Feed], list[Array] | None], want: list[Array]
    ) -> Finding | None:
        """What is wrong in one world. onnx.reference is asked only if something seems to be."""
        tolerance = self.builder.tolerance
        got = None
        try:
            got = run(feed)
            detail = got and differences(got, want, tolerance)
            if not detail:
                return None
            found = Finding("wrong", detail)
        except Finding as finding:
            found = finding
        try:
            second = [np.asarray(output) for output in ReferenceEvaluator(model).run(None, feed)]
            if got is not None and not differences(got, second, tolerance):
                return None
            disputed = differences(second, want, tolerance)
        except Exception as error:
            disputed = f"fails, {error}"
        if disputed and found.kind != "crash":
            return Finding("quirk", f"{found.kind}: {found.detail} [reference: {disputed}]")
        return found

    def shrink(self, outputs: list[str], found: Finding) -> tuple[onnx.ModelProto, Finding]:
        """Keeps one early output, then turns as many tensors into inputs as still show the finding."""
        builder = self.builder
        made = [name for name in builder.pool if name not in builder.inputs]
        for name in made:
            again = self.attempt(builder.finish([name]))
            if again and again.kind == found.kind:
                outputs = [name]
                found = again
                break
        cut: list[str] = []
        for name in reversed(made):
            if name in outputs or name not in reads(builder.finish(outputs, cut).graph.node):
                continue
            again = self.attempt(builder.finish(outputs, [*cut, name]))
            if again and again.kind == found.kind:
                cut.append(name)
                found = again
        return builder.finish(outputs, cut), found


def grow(builder: Builder) -> list[str]:
    """Grows a model of 5 to 30 nodes, and returns its outputs."""
    steps = builder.sample(STEPS, builder.of(6, 20, len(STEPS)))
    wanted = builder.randint(5, 30)
    for _ in range(150):
        made = [name for name in builder.pool if name not in builder.inputs]
        outputs = [name for name in made if name not in reads(builder.nodes)] or made[-1:]
        if len(builder.finish(outputs).graph.node) >= wanted:
            break
        builder.grow(builder.choice(steps))
    return outputs + [name for name in made if name not in outputs and builder.maybe(0.05)]


def is_usable(builder: Builder, model: onnx.ModelProto) -> bool:
    """Whether the checker and onnxruntime take the model as a whole, as they took each step."""
    try:
        onnx.checker.check_model(model, full_check=True)
        oracle = session(model)
        runs = all(oracle.run(None, builder.feed(model, world)) for world in builder.live)
    except Exception:
        return False
    return runs and bool(model.graph.input)


def trial(seed: int, args: argparse.Namespace, report: Callable[[str], None]) -> None:
    """Tries every stage on the model of one seed, and reports the kind of each finding."""
    builder = Builder(seed)
    outputs = grow(builder)
    model = builder.finish(outputs)
    if not is_usable(builder, model):
        return
    report("models")
    flags = builder.of([], [], ["--threads", "1"], ["--threads", "3"], ["--exact"], ["--no-optimize"])
    commands = [("run", flags), ("optimize", []), *(("optimize", ["--opset", str(n)]) for n in OPSETS)]
    seen = set()
    with tempfile.TemporaryDirectory() as scratch:
        for command, options in commands:
            stage = Stage(args.binary.resolve(), builder, Path(scratch), command, options)
            found = stage.attempt(model)
            if not found or (command, found.kind) in seen:
                continue
            seen.add((command, found.kind))
            small = model
            if found.kind in FAULTS:
                small, found = stage.shrink(outputs, found)
            report(found.kind)
            ops = ",".join(node.op_type for node in small.graph.node)
            detail = re.sub(r"\s+", " ", found.detail)
            words = " ".join([command, *options])
            print(f"{found.kind} | seed {seed} | {words} | {ops[:100]} | {detail[:400]}", flush=True)
            if args.keep:
                folder = args.keep / f"{seed}-{command}-{found.kind}"
                folder.mkdir(parents=True, exist_ok=True)
                onnx.save(small, folder / "model.onnx")
                for name, array in builder.feed(small, found.world).items():
                    np.save(folder / name, array)


def main() -> int:
    """Runs each seed in a process of its own, as onnxruntime can crash or hang."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    parser.add_argument("--binary", type=Path, default=Path("target/release/eggshape"))
    parser.add_argument("--keep", type=Path, help="a folder for the models and inputs of findings")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    context = multiprocessing.get_context("fork")
    reports = context.SimpleQueue()
    counts: Counter[str] = Counter()
    for seed in range(args.first, args.last + 1):
        child = context.Process(target=trial, args=(seed, args, reports.put))
        child.start()
        child.join(2 * SECONDS)
        if child.exitcode != 0:
            # A signal comes from onnxruntime, which runs in that process. Anything else is a fault here.
            kind = "oracle-died" if (child.exitcode or 0) < 0 else "crash"
            print(f"{kind} | seed {seed} | exit {child.exitcode}", flush=True)
            counts[kind] += 1
            child.kill()
        while not reports.empty():
            counts[reports.get()] += 1
    models = counts.pop("models", 0)
    faults = sum(counts[kind] for kind in FAULTS)
    print(f"{models} models, {faults} faults: {dict(sorted(counts.items()))}")
    return int(faults > 0 or models == 0)


if __name__ == "__main__":
    sys.exit(main())
