"""The names and the version of a run directory's files. docs/runs.md describes their content."""

FORMAT_VERSION = 4

CONFIG_FILE = "config.yaml"
CURVES_FILE = "curves.jsonl"
ERROR_FILE = "error.txt"
FIGURES_DIRECTORY = "figures"
GATE_FILE = "gate.json"
INDEX_FILE = "result.json"
METRICS_FILE = "metrics.json"
PLOTS_FILE = "plots.json"
PROVENANCE_FILE = "provenance.json"
REPORT_FILE = "report.html"
STAGING_DIRECTORY = "unfinished"
# Only the jobs of a sweep have it.
JOB_FILE = "job.json"


def get_image_path(gallery_name: str, row_index: int, column_index: int) -> str:
    """The path of a gallery's image, relative to the run directory."""
    return f"{FIGURES_DIRECTORY}/{gallery_name}-{row_index}-{column_index}.png"
