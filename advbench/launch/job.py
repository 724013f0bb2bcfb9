"""The function that Hydra calls for each job: run one task, and report its errors."""

import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from advbench.errors import (
    ConfigError,
    InputError,
    check_argument,
    describe_resource_error,
    format_error,
    get_first_line,
)
from advbench.io.atomic import write_text
from advbench.io.fingerprint import SWEEP_MARKER, Fingerprint
from advbench.io.secrecy import Redactor
from advbench.launch.config_resolution import resolve_config, to_unresolved_dict
from advbench.launch.gate_config import GATE_EXIT_CODE, pop_gate
from advbench.launch.gpu_visibility import restore_visible_gpus
from advbench.launch.input_fingerprint import build_fingerprint
from advbench.launch.startup import pause_garbage_collection, start_tracker_process
from advbench.launch.sweep import read_launch_id, reserve_job
from advbench.results.run_format import ERROR_FILE, GATE_FILE, INDEX_FILE, METRICS_FILE, REPORT_FILE
from advbench.runtime.sweep_cache import open_sweep_cache

if TYPE_CHECKING:
    from advbench.report.release_gate import ReleaseGate

USER_ERRORS = (InputError, OSError, OmegaConfBaseException)
# An experiment that sets this key to false gets `output_directory` instead of a `Run`.
RUN_FLAG = "_run_"
MAX_GROUP_NAME_LENGTH = 100


def run_job(hydra_config: DictConfig) -> float | None:
    """Run the composed job. Returns its headline metric, for a search sweeper to optimize."""
    hydra = HydraConfig.get()
    directory = Path(hydra.runtime.output_dir)
    if hydra.mode == RunMode.MULTIRUN:
        sweep_directory = Path(os.path.normpath(Path(hydra.runtime.cwd, hydra.sweep.dir)))
        return _run_sweep_job(hydra_config, sweep_directory, directory)
    config = to_unresolved_dict(hydra_config)
    try:
        config = resolve_config(hydra_config)
        gate = pop_gate(config)
        if not config.get(RUN_FLAG, True):
            if gate:
                raise InputError(f"a release gate does not apply to {config['experiment']}")
            _run_summary_task(config, hydra_config, directory)
            return None
        value = _run_task(config, hydra_config, directory, build_fingerprint(config, [directory]))
        if gate:
            outcome = gate.apply(directory)
            for check in outcome.checks:
                print(f"Gate {'passed' if check.passed else 'FAILED'}: {check.message}")
            if not outcome.passed:
                raise SystemExit(GATE_EXIT_CODE)
        return value
    except Exception as error:
        redactor = Redactor(config)
        if _is_user_error(error):
            message = f"error: {describe_resource_error(error) or get_first_line(error)}"
        elif redactor.has_secrets():  # Hydra would print the overrides with the traceback.
            message = traceback.format_exc()
        else:
            raise
        print(redactor.redact(message), file=sys.stderr)
        raise SystemExit(1) from error
    except KeyboardInterrupt:
        print(f"To resume, give the same command hydra.run.dir={directory}", file=sys.stderr)
        raise


def _run_sweep_job(
    hydra_config: DictConfig, sweep_directory: Path, offered_directory: Path
) -> float:
    """A failed job raises nothing, as that would end a search and hide the other jobs' errors."""
    restore_visible_gpus()
    config = to_unresolved_dict(hydra_config)
    config_error = gate = None
    try:
        resolved_config = resolve_config(hydra_config)
        problem = "it summarizes runs, and cannot be swept; leave out -m"
        check_argument(resolved_config.get(RUN_FLAG, True), "experiment", problem)
        gate = pop_gate(resolved_config)
        # Only now, so that an invalid gate never has the identity of a finished job.
        config = resolved_config
    except USER_ERRORS as error:
        config_error = error
    redactor = Redactor(config)
    with reserve_job(sweep_directory, offered_directory, config) as job, ExitStack() as stack:
        directory = job.directory
        try:
            if config_error:
                raise config_error
            (directory / ERROR_FILE).unlink(missing_ok=True)
            if not (directory / METRICS_FILE).exists():
                _set_tracker_names(config.get("logger") or {}, sweep_directory, directory)
                with open_sweep_cache(read_launch_id(sweep_directory)):
                    _run_task(
                        config,
                        hydra_config,
                        directory,
                        job.fingerprint,
                        job.previous_directories,
                        assign_device=partial(_assign_gpu, stack, sweep_directory),
                        is_quiet=True,
                    )
            _apply_gate(gate, directory)
            value = _read_headline_value(directory)
        except Exception as error:
            if not _is_user_error(error):
                print(redactor.redact(traceback.format_exc()), end="", file=sys.stderr)
            message = redactor.redact(format_error(error))
            print(f"error: job {directory.name}: {message}", file=sys.stderr)
            with suppress(OSError):  # The cause may be a full disk.
                write_text(directory / ERROR_FILE, message + "\n")
            return _get_failure_objective()
    print(f"job {directory.name} is done", file=sys.stderr)
    return _get_failure_objective() if value is None else value


def _assign_gpu(stack: ExitStack, sweep_directory: Path, device: str, device_count: int) -> str:
    """The device of a sweep's job, which other jobs count as in use until `stack` is closed."""
    from advbench.runtime.gpu_assignment import assign_gpu

    lease_directory = sweep_directory / SWEEP_MARKER / "gpus"
    return stack.enter_context(assign_gpu(lease_directory, device, device_count))


def _run_task(
    config: dict[str, Any],
    hydra_config: DictConfig,
    directory: Path,
    fingerprint: Fingerprint,
    previous_directories: Sequence[Path] = (),
    *,
    assign_device: Callable[[str, int], str] | None = None,
    is_quiet: bool = False,
) -> float | None:
    if "_target_" not in config:
        raise ConfigError("experiment", "none is chosen; `advbench --help` lists them")
    start_tracker_process(config.get("logger"))
    with pause_garbage_collection():
        from advbench.launch.config_validation import import_target

        task = import_target(config, "")
        from advbench.launch.instantiation import prepare_run
        from advbench.runs.console import print_summary

        with fingerprint.record():
            run, arguments = prepare_run(
                task,
                config,
                hydra_config,
                directory,
                fingerprint,
                previous_directories,
                assign_device,
            )
    with run:
        if run.is_resumed:
            print(f"Resuming {run.output_directory}", file=sys.stderr)
        result = run.finish(task(run=run, **arguments))
    if not is_quiet:
        print_summary(result, run.output_directory / REPORT_FILE)
    return result.metrics[result.headline].value


def _run_summary_task(config: dict[str, Any], hydra_config: DictConfig, directory: Path) -> None:
    """Call a task that reads other runs, and so needs neither a `Run` nor torch."""
    from advbench.launch.config_validation import import_target
    from advbench.launch.top_level_keys import select_task_arguments

    task = import_target(config, "")
    task(output_directory=directory, **select_task_arguments(task, config, hydra_config))


def _apply_gate(gate: ReleaseGate | None, directory: Path) -> None:
    """A job that an earlier command finished gets this command's gate, or none."""
    if (directory / GATE_FILE).exists() and not gate:
        from advbench.report.run_report import write_report

        (directory / GATE_FILE).unlink()
        write_report(directory)
    elif gate:
        gate.apply(directory)


def _is_user_error(error: Exception) -> bool:
    return isinstance(error, USER_ERRORS) or bool(describe_resource_error(error))


def _read_headline_value(directory: Path) -> float | None:
    headline = json.loads((directory / INDEX_FILE).read_bytes())["headline"]
    return json.loads((directory / METRICS_FILE).read_bytes())[headline]["value"]


def _get_failure_objective() -> float:
    """The worst value in the sweeper's direction, as Optuna stops at a NaN."""
    direction = str(HydraConfig.get().sweeper.get("direction", "")).rpartition(".")[2]
    return {"minimize": math.inf, "maximize": -math.inf}.get(direction, math.nan)


def _set_tracker_names(logger: dict[str, Any], sweep_directory: Path, directory: Path) -> None:
    """Fill in the logger's `group` and `name` where it has those keys and they are null."""
    # A sweep directory is often named by a time of day alone, and its parent by the date.
    group = f"{sweep_directory.parent.name}/{sweep_directory.name}"[-MAX_GROUP_NAME_LENGTH:]
    defaults = {"group": group, "name": f"{sweep_directory.name}/{directory.name}"}
    for key in defaults.keys() & logger.keys():
        logger[key] = logger[key] or defaults[key]
