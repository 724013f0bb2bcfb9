"""`cpa_aes`: recover an AES-128 key by correlation power analysis (CPA)."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from advbench.errors import InputError
from advbench.io.atomic import write_json
from advbench.io.secrecy import write_secret_file
from advbench.results import Result
from advbench.runs import Run
from advbench.sidechannel.attacks.aes import recover_key
from advbench.sidechannel.data.dataset import TraceSet
from advbench.sidechannel.distinguishers.tvla import find_random_traces
from advbench.sidechannel.evaluation.evaluator import Align, fit_aligner, iterate_batches
from advbench.sidechannel.evaluation.results.cpa_aes import build_result
from advbench.sidechannel.models.aes import KEY_BYTES


def recover_aes_key(
    *, run: Run, data: TraceSet, align: Align = False, max_shift: int | None = None
) -> Result:
    """Attack the first-round S-box outputs, and write the key to `recovered.json`.

    Args:
        data: Its `inputs` are the plaintexts. Its `keys`, if any, only score the result.
        align: An alignment mode, True to select one, or False.
        max_shift: The largest shift in alignment, in samples.
    """
    plaintexts = _read_blocks(data, "inputs")
    true_keys = _read_blocks(data, "keys") if data.has_field("keys") else None
    aligner = fit_aligner(data, align, max_shift)
    # The traces of a fixed plaintext, or one constant trace, would outweigh all the others.
    is_random = find_random_traces(plaintexts)
    is_usable = np.ones(len(data), bool) if is_random is None else is_random

    def iterate_usable_batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for batch_slice, traces in iterate_batches(data, aligner):
            if data.sample_count > 1:
                is_usable[batch_slice] &= traces.max(1) > traces.min(1)
            mask = is_usable[batch_slice]
            yield plaintexts[batch_slice][mask], traces[mask]

    recovery = recover_key(iterate_usable_batches, data.sample_count, run.device)
    with write_secret_file(run.artefact("recovered.json")) as path:
        write_json(path, {"key": recovery.to_hex()})
    run.commit_artifacts("recovered.json")
    return build_result(
        recovery, data, true_keys, excluded_count=int(np.sum(~is_usable)), is_aligned=bool(align)
    )


def _read_blocks(data: TraceSet, field: Literal["inputs", "keys"]) -> np.ndarray:
    """The field as (N, 16) uint8. Signed bytes are accepted."""
    values = data.field(field)
    if values.dtype == np.int8:
        values = values.view(np.uint8)
    if values.shape[1] == 2 * KEY_BYTES:  # Old .trs sets store the ciphertext after the plaintext.
        values = values[:, :KEY_BYTES]
    if values.shape[1] != KEY_BYTES:
        raise InputError(
            f"{data.source}: the {field} must be 16 bytes per trace, not {values.shape[1]} values"
        )
    if not np.array_equal(values, values.clip(0, 255) // 1):
        raise InputError(f"{data.source}: the {field} must be 16 bytes: integers from 0 to 255")
    return values.astype(np.uint8)
