"""The table that a sweep prints at its end."""

from rich.console import Console
from rich.table import Table

from advbench.report.run_summary import RunSummary, find_varying_keys


def print_jobs(jobs: list[RunSummary]) -> None:
    """Print each job's varying settings and headline metric, and then each failure's cause."""
    console = Console(markup=False, highlight=False, emoji=False)
    table = Table()
    for heading in ("job", "settings", "result"):
        table.add_column(heading, overflow="fold")
    keys = find_varying_keys(jobs)
    has_several_experiments = len({job.experiment for job in jobs}) > 1
    for job in jobs:
        settings = [f"{key}={job.settings[key]}" for key in keys if key in job.settings]
        if has_several_experiments:
            settings.insert(0, job.experiment)
        table.add_row(job.name, " ".join(settings), _format_result(job))
    console.print(table)
    for job in jobs:
        if job.status != "finished":
            console.print(f"Job {job.name} {job.status}: {job.cause}", soft_wrap=True)
        for message in job.gate_failures:
            console.print(f"Job {job.name} failed the gate: {message}", soft_wrap=True)


def _format_result(job: RunSummary) -> str:
    if not (metric := job.metrics.get(job.headline)):
        return job.status
    text = f"{job.headline} {metric['text']}"
    if metric["interval"]:
        text += f" ({metric['interval']})"
    if metric["caveats"]:
        text += f", {metric['caveats']}"
    return f"{text}; gate {job.gate}" if job.gate else text
