"""The state of one command, which a Hydra callback collects, and Hydra's own output."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Transformer
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from advbench.io.atomic import write_text
from advbench.io.fingerprint import SWEEP_MARKER
from advbench.io.secrecy import SECRET_DIRECTORY_MODE, Redactor
from advbench.launch.gpu_visibility import save_visible_gpus

SWEEP_CONFIG_FILE = "multirun.yaml"
OFFER_PREFIX = f"{SWEEP_MARKER}/offered-"
LAUNCH_ID_FILE = f"{SWEEP_MARKER}/launch"


@dataclass
class Launch:
    """One invocation of the command.

    Attributes:
        sweep_directory: None for a single run.
        sweep_config: The redacted content for `multirun.yaml`.
        existing_paths: The output directory and its children, if they predate the command.
    """

    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    redactor: Redactor = field(default_factory=lambda: Redactor({}))
    output_directory: Path | None = None
    sweep_directory: Path | None = None
    sweep_config: str = ""
    existing_paths: frozenset[Path] = frozenset()
    has_started_job: bool = False
    exit_stack: ExitStack = field(default_factory=ExitStack)

    def list_offer_records(self) -> list[Path]:
        """Each job of a sweep, in whichever process, records the directory that Hydra made."""
        if self.sweep_directory is None:
            return []
        return [*self.sweep_directory.glob(f"{OFFER_PREFIX}{self.id}-*")]

    def set_output_directory(self, directory: str) -> Path:
        self.output_directory = Path(directory).absolute()
        if self.output_directory.is_dir():
            self.existing_paths = frozenset(
                (self.output_directory, *self.output_directory.iterdir())
            )
        return self.output_directory

    def remove_unused_directories(self) -> None:
        """Hydra creates a directory for each job, also for one that is rejected or is done."""
        if self.output_directory is None:
            return
        candidates = [self.output_directory]
        for record in self.list_offer_records():
            candidates.insert(0, self.output_directory / record.read_text("utf-8"))
            record.unlink()
        for directory in candidates:
            if directory not in self.existing_paths:
                with suppress(OSError):
                    directory.rmdir()


_launches: list[Launch] = []


@contextmanager
def track_launch(launch: Launch) -> Iterator[None]:
    """Make `launch` the one that `LaunchCallback` fills in."""
    _launches.append(launch)
    try:
        with launch.exit_stack:
            yield
    finally:
        _launches.pop()
        launch.has_started_job |= bool(launch.list_offer_records())


class LaunchCallback(Callback):
    """Hydra skips its end events on errors, so the command finishes the launch itself."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        _launches[-1].set_output_directory(config.hydra.run.dir)

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        launch = _launches[-1]
        launch.sweep_directory = launch.set_output_directory(config.hydra.sweep.dir)
        content = cast(dict[str, Any], OmegaConf.to_container(config))
        launch.redactor = _build_sweep_redactor(content)
        launch.sweep_config = OmegaConf.to_yaml(launch.redactor.redact_config(content))
        launch.exit_stack.enter_context(_skip_hydra_sweep_config())
        launch.exit_stack.enter_context(save_visible_gpus(config.hydra.launcher))
        (launch.sweep_directory / SWEEP_MARKER).mkdir(parents=True, exist_ok=True)
        write_text(launch.sweep_directory / LAUNCH_ID_FILE, launch.id)
        # Submitit pickles each job's overrides into this directory.
        if "submitit_folder" in config.hydra.launcher:
            (launch.sweep_directory / ".submitit").mkdir(SECRET_DIRECTORY_MODE, exist_ok=True)

    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        if _launches:  # A launcher's worker process has none.
            _launches[-1].has_started_job = True


class RedactionFilter(logging.Filter):
    """Hydra's launchers log the overrides of each job."""

    def filter(self, record: logging.LogRecord) -> bool:
        if _launches:
            record.msg = _launches[-1].redactor.redact(record.getMessage())
            record.args = None
        return True


def _build_sweep_redactor(config: dict[str, Any]) -> Redactor:
    """The config of a sweep lacks the swept values, which are only in its overrides."""
    redactor = Redactor(config)
    for override in OverridesParser.create().parse_overrides(config["hydra"]["overrides"]["task"]):
        if override.is_choice_sweep():
            values: list[Any] = [*override.sweep_iterator(Transformer.encode)]
            strings = [*override.sweep_string_iterator()]
        elif override.is_sweep_override() or override.is_delete():
            continue
        else:
            values = [override.value()]
            strings = [override.get_value_element_as_str()]
        for value, string in zip(values, strings, strict=True):
            redactor.add_value(override.key_or_group, value, spelling=string)
    return redactor


@contextmanager
def _skip_hydra_sweep_config() -> Iterator[None]:
    """Hydra has no option for `multirun.yaml`, which it writes unredacted before any validation."""
    from unittest.mock import patch

    save = OmegaConf.save

    def save_other_files(config: Any, f: Any, resolve: bool = False) -> None:
        if not str(f).endswith(SWEEP_CONFIG_FILE):
            save(config, f, resolve)

    with patch.object(OmegaConf, "save", save_other_files):
        yield
