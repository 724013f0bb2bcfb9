"""The parts of a result that may reach a page or a tracker."""

from dataclasses import replace

from advbench.io.secrecy import Redactor, Sensitivity
from advbench.results.types import Gallery, Result, SampleOutcomes


def redact_result(result: Result, redactor: Redactor) -> Result:
    """A copy of `result` without the config's secret values, and without secret figures or plots.

    Secret tables stay, as they are written to private files.
    """
    visible = _omit(result, "secret")
    secret_tables = {
        name: result.sensitivity[name] for name in result.tables.keys() - visible.tables.keys()
    }
    return replace(
        visible,
        sensitivity={**visible.sensitivity, **secret_tables},
        tables=redactor.redact(result.tables),
        figures={name: _redact_gallery(g, redactor) for name, g in visible.figures.items()},
        outcomes=_redact_outcomes(result.outcomes, redactor),
        models=[replace(model, name=redactor.redact(model.name)) for model in result.models],
        notes=redactor.redact(result.notes),
        provenance=redactor.redact(result.provenance),
    )


def select_public(result: Result) -> Result:
    """A copy of `result` with only the tables, figures and plots that may leave the machine."""
    return _omit(result, "secret", "personal")


def _omit(result: Result, *sensitivities: Sensitivity) -> Result:
    omitted = {name for name, value in result.sensitivity.items() if value in sensitivities}
    return replace(
        result,
        tables={name: table for name, table in result.tables.items() if name not in omitted},
        figures={name: figure for name, figure in result.figures.items() if name not in omitted},
        plots={name: plot for name, plot in result.plots.items() if name not in omitted},
        sensitivity={k: v for k, v in result.sensitivity.items() if k not in omitted},
    )


def _redact_outcomes(outcomes: SampleOutcomes | None, redactor: Redactor) -> SampleOutcomes | None:
    return outcomes and replace(outcomes, sample_ids=redactor.redact(outcomes.sample_ids))


def _redact_gallery(gallery: Gallery, redactor: Redactor) -> Gallery:
    redact = redactor.redact
    return {
        redact(title): [replace(p, title=redact(p.title), caption=redact(p.caption)) for p in row]
        for title, row in gallery.items()
    }
