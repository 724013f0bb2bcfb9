from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advbench.antispoof.evaluation.conformal import describe_guarantee, select_conformal_threshold


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=4), min_size=2, max_size=12),
    st.integers(0, 99),
)
def test_mean_leave_one_subject_out_bpcer_is_within_the_bound(scores_by_subject, percent):
    """Exchangeability makes this mean the expected BPCER of a new subject, without sampling."""
    scores = np.concatenate(scores_by_subject)
    subject_count = len(scores_by_subject)
    subjects = np.repeat(range(subject_count), [*map(len, scores_by_subject)])
    total_loss = Fraction()
    for subject in range(subject_count):
        is_new = subjects == subject
        threshold = select_conformal_threshold(scores[~is_new], subjects[~is_new], percent / 100)
        total_loss += Fraction(int((scores[is_new] > threshold).sum()), int(is_new.sum()))
    assert total_loss / subject_count <= max(Fraction(percent, 100), Fraction(1, subject_count))


@pytest.mark.parametrize(("count", "expected"), [(5, 5), (19, 19), (39, 38), (99, 95)])
def test_one_file_per_subject_gives_the_split_conformal_order_statistic(count, expected):
    scores = np.arange(1, count + 1)
    assert select_conformal_threshold(scores, scores, 0.05) == expected


def test_note_gives_the_required_subject_count_only_if_it_is_not_met():
    assert "at most 10%. bpcer=0.03 needs 33 subjects" in describe_guarantee(0.03, 9)
    assert describe_guarantee(0.03, 33).endswith("at most 3%.")
    assert describe_guarantee(0.05, 19).endswith("at most 5%.")
    assert "cannot be guaranteed" in describe_guarantee(0, 1000)
