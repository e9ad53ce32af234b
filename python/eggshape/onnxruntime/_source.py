"""What a session was made from, kept so that it can be pickled."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from eggshape import _native
from eggshape._loading import RuleSources
from eggshape.errors import FileError

# A model of up to this many bytes is read into memory, so that its file may be overwritten. A larger
# one is mapped, so that its weights are not held twice.
MAX_READ = 32 << 20


class MappedFile:
    """A file that a session has mapped. Held open, it outlives being renamed over or removed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("rb", buffering=0)
        weakref.finalize(self, self._file.close)
        self._version = self._current_version()

    def _current_version(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def check(self) -> None:
        if self._current_version() != self._version:
            raise FileError(f"{self._path}: the file was overwritten under its session; make a new session")

    def read(self) -> bytes:
        self.check()
        if os.fstat(self._file.fileno()).st_size == 0:
            return b""  # An empty file cannot be mapped.
        # Threads and forked processes share the file's position, which a map leaves alone.
        with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents[:]


@dataclass
class Parcel:
    """A model and its rules by value, for a machine that does not have their files."""

    model: bytes | str
    """The contents of an ONNX file, or a path among `files`."""
    files: dict[str, bytes]
    rule_files: list[tuple[str, bytes]]
    rule_texts: list[str]
    skip: list[str]

    @contextmanager
    def unpacked(self) -> Iterator[tuple[Path | bytes, RuleSources]]:
        """The model and its rules, in files that are removed afterwards."""
        if isinstance(self.model, bytes) and not self.rule_files:
            yield self.model, RuleSources([], self.rule_texts, self.skip)
            return
        with tempfile.TemporaryDirectory(prefix="eggshape-", ignore_cleanup_errors=True) as folder:
            for name, contents in self.files.items():
                _write(Path(folder, "model", name), contents)
            rules = RuleSources([], self.rule_texts, self.skip)
            for number, (name, contents) in enumerate(self.rule_files):
                rules.files.append(_write(Path(folder, str(number), name), contents))
            yield self.model if isinstance(self.model, bytes) else Path(folder, "model", self.model), rules


def _write(path: Path, contents: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


class Source:
    """The contents of a model, or its open files."""

    def __init__(self, model: Path | bytes, rules: RuleSources) -> None:
        self.model = model
        self.mapped: dict[str, MappedFile] = {}
        self._entry = "."
        self._rules = rules
        try:
            self._rule_files = [(path.name, path.read_bytes()) for path in rules.files]
            if isinstance(model, Path):
                self._open(model)
        except FileError:
            raise
        except OSError as error:
            raise FileError(f"{error.filename}: {error.strerror}") from error

    def _open(self, path: Path) -> None:
        # onnxruntime takes a model under any name.
        is_onnx = path.is_file() and path.suffix.lower() not in (".graph", ".json", ".pdmodel")
        if is_onnx and path.suffix.lower() != ".onnx":
            self.model = path.read_bytes()
            return
        files = [Path(file) for file in _native.model_files(path)]
        if is_onnx and len(files) == 1 and path.stat().st_size <= MAX_READ:
            self.model = path.read_bytes()
            return
        folder = path if path.is_dir() else path.parent
        self._entry = os.path.relpath(path, folder)
        self.mapped = {os.path.relpath(file, folder): MappedFile(file) for file in files}

    def parcel(self) -> Parcel:
        return Parcel(
            model=self.model if isinstance(self.model, bytes) else self._entry,
            files={name: file.read() for name, file in self.mapped.items()},
            rule_files=self._rule_files,
            rule_texts=self._rules.texts,
            skip=self._rules.skip,
        )
