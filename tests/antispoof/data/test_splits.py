from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from advbench.antispoof.data.simulator import SIMULATORS
from advbench.antispoof.data.splits import EvaluationProtocol
from advbench.antispoof.data.synthetic import generate_synthetic_faces

FACES = generate_synthetic_faces(32, 40)


@given(st.integers(6, 20), st.integers(0, 2**31))
def test_splits_are_subject_disjoint_and_folds_test_each_subject_once(subject_count, seed):
    subjects = np.random.default_rng(seed).permutation(40) % subject_count
    # Each subject's samples alternate between live and print.
    is_spoof = [(subjects[:index] == subject).sum() % 2 for index, subject in enumerate(subjects)]
    faces = replace(
        FACES, subject=subjects.astype(str), category=np.where(is_spoof, "print", "live")
    )
    test_subjects = []
    for fold in range(3):
        splits = [set(split.subject) for split in EvaluationProtocol(fold=fold).split(faces, 0)]
        assert sum(map(len, splits)) == len(set.union(*splits)) == subject_count
        test_subjects += splits[2]
    assert sorted(test_subjects) == sorted(set(faces.subject))


def test_real_spoofs_can_be_restricted_to_the_test_split():
    subjects = (np.arange(40) // 2).astype(str)
    faces = replace(FACES, subject=subjects, category=np.array(["live", "print"] * 20))
    train, dev, test = EvaluationProtocol(train_on_real_spoofs=False).split(faces, 0)
    assert train.spoof_types == dev.spoof_types == sorted(f"simulated_{n}" for n in SIMULATORS)
    assert test.spoof_types == ["print"]
