"""The experiment `table`."""

import hashlib
import json
import os
from functools import partial
from pathlib import Path
from typing import Any

from advbench.errors import InputError, check_argument
from advbench.io.atomic import write_atomically, write_json
from advbench.report.run_summary import RunSummary, find_runs
from advbench.report.table import selection
from advbench.report.table.latex import UNICODE_COMMAND, render_latex
from advbench.report.table.layout import build_footnotes, build_layout
from advbench.report.table.pivot import PivotTable, pivot_runs
from advbench.report.table.settings import add_derived_settings, validate_keys
from advbench.report.table.text_formats import render_csv, render_markdown

# The SHA-256 of each file that was written. A file with other content belongs to the user.
MANIFEST_FILE = ".table-hashes.json"
MAX_PRINTED_OMISSIONS = 20

Strings = str | list[str] | None


def build_table(
    *,
    output_directory: Path,
    data: dict[str, Any],
    rows: Strings = None,
    columns: Strings = None,
    metric: str | None = None,
    x_metric: str | None = None,
    where: Strings = None,
    exclude: Strings = None,
    average_over: Strings = None,
) -> None:
    """Write and print the table of the runs below `data["path"]`. See docs/tables.md."""
    for key in data:
        check_argument(key == "path", f"data.{key}", "it has no effect on a table; remove it")
    root = Path(os.path.expanduser(str(data["path"]))).absolute()
    check_argument(root.is_dir(), "data.path", f"{root} is not a directory")
    runs = [*map(add_derived_settings, find_runs(root))]
    check_argument(runs, "data.path", f"{root} holds no run directories")
    keys = {"rows": rows, "columns": columns, "average_over": average_over}
    for argument, value in keys.items():
        validate_keys(argument, _to_list(value), runs)
    runs = selection.filter_runs(runs, _to_list(where), _to_list(exclude))
    axes = (_to_list(rows), _to_list(columns))
    table, x_table = _tabulate_runs(runs, *axes, metric, x_metric, _to_list(average_over))

    from advbench.report.table.figure import render_figures

    layout = build_layout(table)
    texts = {
        "table.csv": render_csv(table),
        "table.md": render_markdown(layout),
        "table.tex": render_latex(layout),
    }
    if x_table:
        texts["x_table.csv"] = render_csv(x_table)
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for suffix, content in render_figures(table, build_footnotes(table), x_table).items():
        files[f"figure.{suffix}"] = content
    _write_files(output_directory, files)

    print(render_markdown(layout, is_escaped=False), end="")
    for omission in table.omissions[:MAX_PRINTED_OMISSIONS]:
        detail = f": {omission.detail}" if omission.detail else ""
        print(f"  run {omission.run_name} ({omission.reason}){detail}")
    if len(table.omissions) > MAX_PRINTED_OMISSIONS:
        print(f"  and {len(table.omissions) - MAX_PRINTED_OMISSIONS:,} more")
    if UNICODE_COMMAND in texts["table.tex"]:
        print("pdfLaTeX prints non-Latin characters as code points; XeLaTeX and LuaLaTeX do not.")
    print(f"Wrote {', '.join(files)} to {output_directory}")


def _to_list(value: Strings) -> list[str]:
    return [value] if isinstance(value, str) else [*dict.fromkeys(value or ())]


def _tabulate_runs(
    runs: list[RunSummary],
    rows: list[str],
    columns: list[str],
    metric: str | None,
    x_metric: str | None,
    average_over: list[str],
) -> tuple[PivotTable, PivotTable | None]:
    """The table of `metric`, and that of `x_metric` over the same runs."""
    for key in columns:
        check_argument(key not in rows, "columns", f"{key} is also in rows")
    for key in average_over:
        check_argument(key not in rows + columns, "average_over", f"{key} is an axis of the table")
    runs, metric, omissions = selection.select_runs(runs, rows + columns, metric)
    if x_metric:
        runs, unpaired = selection.select_paired_runs(runs, metric, x_metric)
        omissions += unpaired
    compared_keys = selection.find_compared_keys(runs, average_over)
    row_keys, column_keys = selection.resolve_axes(runs, rows, columns, compared_keys)
    pivot = partial(
        pivot_runs,
        runs,
        row_keys=row_keys,
        column_keys=column_keys,
        compared_keys=compared_keys,
        average_over=average_over,
        omissions=omissions,
    )
    return pivot(metric), pivot(x_metric) if x_metric else None


def _write_files(directory: Path, files: dict[str, bytes]) -> None:
    """Write `files` by name, or none of them if one would replace a file of the user's."""
    manifest_path = directory / MANIFEST_FILE
    try:
        known_hashes = [*json.loads(manifest_path.read_bytes())]
    except FileNotFoundError, ValueError, TypeError:
        known_hashes = []
    hashes = [hashlib.sha256(content).hexdigest() for content in files.values()]
    for path in filter(Path.exists, map(directory.joinpath, files)):
        if hashlib.sha256(path.read_bytes()).hexdigest() not in known_hashes + hashes:
            raise InputError(
                f"{path} was edited or is not from experiment=table, and would be overwritten; "
                "move it, or set another hydra.run.dir"
            )
    directory.mkdir(parents=True, exist_ok=True)
    # After an interruption, the directory may hold both old and new files.
    write_json(manifest_path, known_hashes + hashes)
    for name, content in files.items():
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    write_json(manifest_path, hashes)
