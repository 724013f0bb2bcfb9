"""The decision rule for an ownership claim."""

import numpy as np
from scipy.stats import hypergeom

from advbench.watermark.trigger.evaluation.records import ClaimRecords, VerificationRecords
from advbench.watermark.trigger.evaluation.specificity import FAILURE_REASON

# Of the one-sided Fisher test of the trigger's images against the controls'.
SIGNIFICANCE_LEVEL = 0.05


def is_claimed(claim: ClaimRecords) -> bool:
    """Whether the evidence shows that the model has the watermark.

    The trigger's verification rate must exceed each control's by the required factor, and
    significantly. The specificity control must not have refuted it; it may not have run yet.
    """
    if claim.is_trigger_specific is False:
        return False
    return _exceeds_controls(claim) and _is_significant(claim)


def describe_claim(claim: ClaimRecords) -> str:
    """A note that states the decision and its reason."""
    outcomes = claim.trigger.is_verified
    count = f"{outcomes.sum()} of {len(outcomes)} images for the trigger verify"
    count += f" (threshold {claim.mark.threshold:.2f})"
    if is_claimed(claim):
        if len(claim.by_prompt_type) == 1:
            return f"The target is present: {count}. No other prompts were compared."
        return f"The watermark is present: {count}."
    if claim.is_trigger_specific is False:
        return f"No claim: {count}, but {FAILURE_REASON}."
    if _exceeds_controls(claim):
        return (
            f"No claim: {count}, but these are too few to differ significantly from the controls."
        )
    if outcomes.mean() > 0.5:
        rates = {"other": _compute_rate(claim.other), "decoy": _compute_rate(claim.decoy)}
        control = max(rates, key=rates.__getitem__)
        return f"No claim: {count}, but so do {rates[control]:.0%} for {control} prompts."
    if outcomes.any():
        return f"No claim: only {count}. The watermark may be degraded; inspect the images."
    return f"The watermark was not found: {count}."


def get_independent_outcomes(records: VerificationRecords | None) -> list[bool]:
    """One outcome per sample name: a repeated prompt verifies if any of its images does."""
    if records is None:
        return []
    verified_names = set(np.compress(records.is_verified, records.sample_names))
    return [name in verified_names for name in dict.fromkeys(records.sample_names)]


def _compute_rate(records: VerificationRecords | None) -> float:
    return float(np.mean(get_independent_outcomes(records) or 0))


def _exceeds_controls(claim: ClaimRecords) -> bool:
    """Whether the trigger's verification rate exceeds 0.5, and twice that of each control."""
    control_rate = max(_compute_rate(claim.other), _compute_rate(claim.decoy))
    return _compute_rate(claim.trigger) > max(0.5, 2 * control_rate)


def _is_significant(claim: ClaimRecords) -> bool:
    """Whether the images rule out a model that renders the target regardless of the prompt."""
    trigger = get_independent_outcomes(claim.trigger)
    controls = get_independent_outcomes(claim.other) + get_independent_outcomes(claim.decoy)
    # Only a pipeline gives decoys. For supplied images, controls are optional, so supplying some
    # that do not verify must not weaken the claim.
    if claim.decoy is None and not any(controls):
        return True
    pooled = trigger + controls
    p_value = hypergeom.sf(sum(trigger) - 1, len(pooled), sum(pooled), len(trigger))
    return bool(p_value <= SIGNIFICANCE_LEVEL)
