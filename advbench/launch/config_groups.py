"""What the config directories offer, read without composing anything."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
BUILTIN_CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "configs"
    if (_PACKAGE_DIRECTORY / "configs").is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)

GROUPS = ("attack", "codec", "data", "model", "removal", "logger")

USAGE = """\
advbench tests the security of a model that you own.

usage: advbench experiment=NAME [key=value ...] [-m] [--config-dir DIR]

experiments:
{experiments}

config groups:
{groups}

in every experiment:
  seed=0  device=auto|cpu|cuda|mps  devices=1  precision=auto|float32|bfloat16
  tag=NAME  hydra.run.dir=DIR
  fail_under=X  fail_over=X  baseline=RUN_DIRECTORY  gate_metric=NAME  (exit code 3)

options:
  --cfg job         print every key of the experiment, and run nothing
  -m                sweep over values separated by commas: -m attack.eps=2/255,4/255
                    into hydra.sweep.dir=DIR, on all cores with hydra/launcher=joblib
  --config-dir DIR  add your own configs and classes
  --hydra-help      Hydra's other options
  --version"""


def list_config_options(group: str, directories: list[Path]) -> dict[str, Path]:
    """A group's option names and their files. Earlier directories take precedence."""
    files = {
        path.relative_to(directory / group).with_suffix("").as_posix(): path
        for directory in reversed(directories)
        for path in (directory / group).rglob("[!_]*.yaml")
    }
    return dict(sorted(files.items(), key=lambda item: ("/" in item[0], item[0])))


def build_help_text(directories: list[Path]) -> str:
    """An experiment's opening comment is its help: a summary, then example commands."""
    lines = []
    for name, path in list_config_options("experiment", directories).items():
        head = path.read_text("utf-8-sig", "replace").split("\n\n")[0].splitlines()
        comments = [line[1:].strip() for line in head if line[:1] == "#" and "@package" not in line]
        summary, *examples = comments or [""]
        lines += [f"  {name:<25} {summary}", *(f"      {example}" for example in examples)]
    groups = [f"  {group}={'|'.join(list_config_options(group, directories))}" for group in GROUPS]
    return USAGE.format(experiments="\n".join(lines), groups="\n".join(groups))
