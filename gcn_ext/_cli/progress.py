"""A progress bar on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from .._extras import require


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int, str], None]]:
    """Gives a function of (done, total, description). Without a terminal, it prints lines."""
    require("rich", "the gcn-ext command")
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    label = TextColumn("{task.description}", markup=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), label
    live = console.is_terminal
    # A refreshing thread would disturb the timings.
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not live)
    task, due = bar.add_task(""), 0.0

    def report(done: int, total: int, description: str) -> None:
        nonlocal due
        if monotonic() >= due:
            due = monotonic() + (0.1 if live else 2)
            bar.update(task, completed=done, total=total, description=description, refresh=True)
            if not live:
                console.print(f"{done}/{total} {description}")

    with bar:
        yield report
