"""The `advbench` command: parse, compose, dispatch. Nothing here imports torch."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import hydra
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from advbench.errors import InputError, format_error
from advbench.launch.callback import Launch, track_launch
from advbench.launch.config_groups import BUILTIN_CONFIG_DIRECTORY, build_help_text
from advbench.launch.gate_config import reject_swept_gate
from advbench.launch.hydra_errors import format_hydra_error
from advbench.launch.job import run_job
from advbench.launch.overrides import quote_override, validate_mode_overrides
from advbench.launch.sweep import finish_sweep


def run_command() -> None:
    parser = argparse.ArgumentParser(prog="advbench", add_help=False, allow_abbrev=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", type=lambda text: Path(text).expanduser().resolve())
    parser.add_argument("--version", action="version", version=f"advbench {version('advbench')}")
    options, arguments = parser.parse_known_args()
    directories = (
        [options.config_dir, BUILTIN_CONFIG_DIRECTORY]
        if options.config_dir
        else [BUILTIN_CONFIG_DIRECTORY]
    )
    if not directories[0].is_dir():
        parser.exit(2, f"error: --config-dir: {directories[0]} is not a directory\n")
    if options.help or not (arguments or options.config_dir):
        print(build_help_text(directories))
        return

    # Hydra would print its own tracebacks; this makes it raise, so that errors can be explained.
    debug = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")  # Without a network, it logs every retry.
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from advbench.runtime.ranks import join_process_group

        if not join_process_group():
            return
    launch = Launch()
    launch.redactor.add_arguments(arguments)
    try:
        arguments = [quote_override(text, is_sweep=options.multirun) for text in arguments]
        _run_hydra(launch, arguments, directories, is_sweep=options.multirun)
    except SystemExit as stop:
        raise (stop.__cause__ if debug and stop.__cause__ else stop) from None
    except Exception as error:
        # Before the first job, only the user's overrides and YAML files can be at fault.
        is_user_error = isinstance(error, InputError | OSError) or not launch.has_started_job
        if debug or not (
            is_user_error or isinstance(error, HydraException | OmegaConfBaseException)
        ):
            raise
        message = launch.redactor.redact(format_hydra_error(error, arguments, directories))
        parser.exit(1, f"error: {message}\n")
    finally:
        if not debug:
            del os.environ["HYDRA_FULL_ERROR"]


def _get_first_experiment(arguments: list[str]) -> list[str]:
    """Hydra first composes a sweep without its swept keys, and then knows no experiment's keys."""
    if any(text.startswith(("-c", "--cfg", "-i", "--info")) for text in arguments):
        raise InputError("--cfg and --info show one job; leave out -m, and give each key one value")
    swept = (text for text in arguments if text.startswith("experiment=") and "," in text)
    return [text.partition(",")[0] for text in swept if "(" not in text]


@contextmanager
def _allow_lazy_argparse_help() -> Iterator[None]:
    """Hydra 1.3 passes argparse a lazy help object, which Python 3.14's `_check_help` rejects."""
    check_help = argparse.ArgumentParser._check_help  # type: ignore[attr-defined]

    def check_string_help(parser: argparse.ArgumentParser, action: argparse.Action) -> None:
        if isinstance(action.help, str):
            check_help(parser, action)

    argparse.ArgumentParser._check_help = check_string_help  # type: ignore[attr-defined]
    try:
        yield
    finally:
        del argparse.ArgumentParser._check_help  # type: ignore[attr-defined]


def _run_hydra(
    launch: Launch, arguments: list[str], directories: list[Path], *, is_sweep: bool
) -> None:
    # Hydra searches its config path before --config-dir. The user's directory comes first, so
    # that their file overrides a built-in one of the same name.
    flags = [f"--config-dir={directory}" for directory in directories[1:]]
    if is_sweep:
        validate_mode_overrides(arguments, is_sweep=True)
        reject_swept_gate(arguments)
        arguments = [*_get_first_experiment(arguments), *arguments]
        flags.append("--multirun")
    original_argv = sys.argv
    sys.argv = ["advbench", *arguments, *flags]
    try:
        with _allow_lazy_argparse_help(), track_launch(launch):
            config_path = str(directories[0])
            hydra.main(config_path=config_path, config_name="config", version_base="1.3")(run_job)()
    except Exception as error:
        is_config_error = isinstance(error, HydraException | OmegaConfBaseException)
        if launch.sweep_directory is None or is_config_error or not launch.has_started_job:
            raise
        # Jobs catch their own errors, so this is the launcher's: a worker was killed, say.
        raise InputError(f"the sweep stopped early: {format_error(error)}") from error
    finally:
        sys.argv = original_argv
        exit_code = finish_sweep(launch) if launch.sweep_directory else 0
        launch.remove_unused_directories()
    if exit_code:
        raise SystemExit(exit_code)
