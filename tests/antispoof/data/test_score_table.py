from pathlib import Path

import numpy as np
import pytest

from advbench.antispoof.data.score_table import read_score_table
from advbench.errors import InputError


def read_text(text, live_label=None):
    Path("scores.csv").write_text(text, encoding="utf-8")
    return read_score_table(Path("scores.csv"), live_label)


def test_spreadsheet_export_is_read():
    table = read_text(
        "\ufeffAudit\r\nScore;File;Subject;Label;Type\r\n−0,5;a;007;Bona Fide;-\r\n;;;;\r\n"
        "1,250;a;007;live;\r\nNA;b;7;Attack;Print\r\n25%;c;7;spoof;\r\n"
    )
    assert table.files.category.tolist() == ["live", "print", "spoof"]
    assert table.files.subject.tolist() == ["007", "7", "7"]
    assert table.frame_files.tolist() == [*"aabc"]
    np.testing.assert_array_equal(table.frame_scores, [-0.5, 1.25, np.nan, 0.25])


def test_spellings_of_one_subject_are_merged():
    table = read_text("Subject ID,label,score\nZo\u00eb,live,1\nzoe\u0308,spoof,2")
    assert table.files.subject.tolist() == ["zo\u00eb"] * 2


@pytest.mark.parametrize(
    ("labels", "live_label", "expected"),
    [(("1.0", "0"), "1", ["live", "spoof"]), (("mask", "Human"), "human", ["mask", "live"])],
)
def test_live_label_selects_the_live_rows(labels, live_label, expected):
    table = read_text("label,score\n{},1\n{},2".format(*labels), live_label)
    assert table.files.category.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,score\na,1", "no header"),
        ("label,score", "no rows"),
        ("label,score,score\nlive,1,2", "more than one column named score"),
        ("label,score\n1,0.5", "line 2: .* set live_label"),
        ("label,score\nlive,inf", "line 2: .* not a finite number"),
        ("label,score\nlive,1e999", "line 2: .* not a finite number"),
        ('label,score\nlive,"1,234"', "line 2: .* ambiguous"),
        ("label,subject,score\nlive,,1", "line 2: the subject is empty"),
        ("label,type,score\nspoof,live,1", "line 2: .* the type is live"),
        ("file,label,score\na,live,1\na,spoof,2", "line 3: an earlier row"),
    ],
)
def test_invalid_table_is_rejected(text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_live_label_with_a_spoof_type_is_rejected():
    with pytest.raises(InputError, match="line 2: the label live is live, but the type is Print"):
        read_text("label,type,score\nlive,Print,0.9")
