"""Writes files so that a failure never leaves half of one, or harms those before."""

import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

from ._extras import require


class _Drafts(NamedTuple):
    folders: ExitStack
    finished: list[tuple[Path, Path]]  # each draft, and the file that it replaces


_drafts: ContextVar[_Drafts | None] = ContextVar("drafts", default=None)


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
def all_or_none() -> Iterator[_Drafts]:
    """The files that `replacing` writes in the block appear at its end, and only if it succeeds."""
    if outer := _drafts.get():
        yield outer
        return
    with _unwinding_on_signals(), ExitStack() as folders:
        drafts = _Drafts(folders, [])
        folders.callback(_drafts.reset, _drafts.set(drafts))
        yield drafts
        _move_into_place(drafts.finished)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A temporary path of the same name, which replaces `path` if the block succeeds."""
    target = _target(path)
    with all_or_none() as drafts, _errors_naming(path):
        folder = drafts.folders.enter_context(TemporaryDirectory("", ".gcn-ext-", target.parent))
        draft = Path(folder) / Path(path).name
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        drafts.finished.append((draft, target))


def _move_into_place(finished: list[tuple[Path, Path]]) -> None:
    """If a move fails, the earlier ones are undone. Nothing follows the last, so it is atomic."""
    with ExitStack() as undo:
        for turn, (draft, target) in enumerate(finished, 1):
            with _errors_naming(target):
                if not target.exists():
                    undo.callback(target.unlink, missing_ok=True)
                elif turn < len(finished):
                    old = target.replace(Path(mkdtemp(dir=draft.parent)) / target.name)
                    undo.callback(old.replace, target)
                draft.replace(target)
        undo.pop_all()


@contextmanager
def _errors_naming(path: str | Path) -> Iterator[None]:
    try:
        yield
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
