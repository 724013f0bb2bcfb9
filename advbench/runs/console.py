"""Progress on standard error, and the summary table on standard output."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

from advbench.results.formatting import format_caveats, format_count, format_metric
from advbench.results.types import Result

SECONDS_BETWEEN_LINES = 10


@contextmanager
def track_progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield `advance(count)`. A terminal gets a bar; a log file gets periodic lines."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        last_line_time = time.monotonic()

        def advance(count: int) -> None:
            nonlocal last_line_time
            bar.advance(task, count)
            if bar.disable and time.monotonic() - last_line_time > SECONDS_BETWEEN_LINES:
                console.print(f"{description}: {bar.tasks[0].completed:.0f}/{total}")
                last_line_time = time.monotonic()

        yield advance


def print_summary(result: Result, report_path: Path) -> None:
    """Print the metrics, the notes and the report's path."""
    console = Console(markup=False, highlight=False, emoji=False)
    table = Table()
    table.add_column("metric", overflow="fold")
    for heading in ("value", "95% interval", "n"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, metric in result.metrics.items():
        style = "bold" if name == result.headline else None
        entry = asdict(metric)
        label = f"{name} ({format_caveats(entry)})" if metric.caveats else name
        table.add_row(label, *format_metric(entry), format_count(entry), style=style)
    console.print(table)
    for note in result.notes:
        console.print(note, soft_wrap=True)
    console.print(f"Report: {report_path}", soft_wrap=True)
