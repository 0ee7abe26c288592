"""Writes files so that a failure never leaves half of one, or harms the one before."""

import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ._extras import require


def check_outputs(
    files: Sequence[str | None], picture: str | None, inputs: Sequence[str | None]
) -> None:
    """Refuses, before any long work, what could not be written or would replace another file."""
    taken = {Path(path).resolve(): "an input" for path in inputs if path}
    for path in (*files, picture):
        if path is not None:
            target = _target(path)
            if target in taken:
                raise ValueError(f"cannot write {path}: it is also {taken[target]}")
            taken[target] = "another output"
    if picture is not None:
        require("matplotlib", "a plot")
        if Path(picture).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"cannot draw {picture}: its name must end in .png, .svg or .pdf")


def _target(path: str | Path) -> Path:
    target = Path(path).resolve()
    is_stream = re.fullmatch(r"-|/dev/(std(out|err)|fd/\d+)", str(path))  # perhaps redirected
    if is_stream or (target.exists() and not target.is_file()):
        raise OSError(f"cannot write {path}: it is not a regular file; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the folder {target.parent} is read-only")
    return target


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A temporary path of the same name, which replaces `path` if the block succeeds."""
    target = _target(path)
    try:
        with _unwinding_on_signals(), TemporaryDirectory("", ".gcn-ext-", target.parent) as folder:
            draft = Path(folder) / Path(path).name
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise type(error)(error.errno, f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """A signal that would end the process at once does so after the block has cleaned up."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    fatal = fatal if threading.current_thread() is threading.main_thread() else []
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second one must not stop the cleaning
            raise SystemExit(128 + number)

    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def figure(path: str | Path, inches: tuple[float, float]) -> Iterator[Any]:
    """A matplotlib figure that is saved after the block. Users' names in it stay text."""
    with require("matplotlib", "a plot").rc_context({"text.parse_math": False}):
        canvas = require("matplotlib.figure", "a plot").Figure(inches, layout="constrained")
        yield canvas
        with replacing(path) as draft:
            canvas.savefig(draft, dpi=120)
