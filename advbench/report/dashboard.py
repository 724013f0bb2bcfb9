"""`index.html`: many runs in one file that opens offline."""

import base64
import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from advbench.errors import InputError, check_argument
from advbench.io.atomic import write_text
from advbench.report.run_report import get_template_environment
from advbench.report.run_summary import RunSummary, find_runs, find_varying_keys
from advbench.results.run_format import FIGURES_DIRECTORY

# It keeps the page small enough to mail. Further images are linked from their run directories.
MAX_EMBEDDED_IMAGE_BYTES = 9_000_000
SIGNATURE = b'<meta name="generator" content="advbench dashboard">'


def build_dashboard(*, output_directory: Path, data: dict[str, Any]) -> None:
    """The experiment `dashboard`: a page over the runs below `data["path"]`."""
    root = Path(os.path.expanduser(str(data["path"]))).absolute()
    check_argument(root.is_dir(), "data.path", f"{root} is not a directory")
    runs = find_runs(root)
    check_argument(runs, "data.path", f"{root} holds no run directories")
    print(f"Dashboard of {len(runs):,} runs: {write_dashboard(root, runs, output_directory)}")


def write_dashboard(root: Path, runs: list[RunSummary], output_directory: Path) -> Path:
    """Write the page of `runs`, titled after `root`, and return its path."""
    path = output_directory / "index.html"
    if path.exists() and SIGNATURE not in path.read_bytes():
        raise InputError(f"{path} is not a dashboard, and would be overwritten; move it")
    # Most runs have the same sample identifiers, so each distinct list is stored once.
    list_indices: dict[tuple[str, ...], int] = {}
    # A run stores only the settings that differ from those of the first run with the same keys.
    base_indices: dict[tuple[str, ...], int] = {}
    base_settings: list[dict[str, str]] = []
    entries = []
    for run in runs:
        entry = {k: v for k, v in vars(run).items() if k not in ("directory", "launch_id")}
        entry["baseIndex"] = base_indices.setdefault(tuple(run.settings), len(base_indices))
        if len(base_settings) < len(base_indices):
            base_settings.append(run.settings)
        entry["settings"] = dict(run.settings.items() - base_settings[entry["baseIndex"]].items())
        relative_path = os.path.relpath(run.directory, output_directory)
        entry["link"] = f"./{quote(os.fsencode(relative_path))}/"
        entry["images"] = _embed_images(run, MAX_EMBEDDED_IMAGE_BYTES // len(runs))
        if run.outcomes:
            entry["outcomes"] = run.outcomes | {
                key: list_indices.setdefault(run.outcomes[key], len(list_indices))
                for key in ("sample_ids", "subjects")
            }
        entries.append(entry)
    content = {
        "runs": entries,
        "varyingKeys": find_varying_keys(runs),
        "lists": [*list_indices],
        "baseSettings": base_settings,
    }
    template = get_template_environment().get_template("dashboard.html")
    write_text(path, template.render(title=root.name, content=content))
    return path


def _embed_images(run: RunSummary, available_bytes: int) -> list[dict[str, str]]:
    """The run's images, of which the first ones that fit carry their PNG data."""
    entries = [image | {"file": quote(image["file"])} for image in run.images]
    for entry, image in zip(entries, run.images, strict=True):
        path = (run.directory / image["file"]).resolve()
        # A run directory from someone else must not be able to embed the user's other files.
        if path.parent != run.directory.resolve() / FIGURES_DIRECTORY or not path.is_file():
            break
        available_bytes -= path.stat().st_size
        if available_bytes < 0:
            break
        entry["png"] = base64.b64encode(path.read_bytes()).decode()
    return entries
