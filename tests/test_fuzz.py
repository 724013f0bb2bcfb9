"""Property tests: each parser returns a result or raises InputError, and round-trips valid data."""

import csv
import json
import struct
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from advbench.errors import InputError
from advbench.images import open_images
from advbench.images.datasets.label_csv import read_label_table
from advbench.sidechannel import open_traces
from advbench.watermark import Key
from tests.images.test_truncation import save_image
from tests.sidechannel.data import trace_files

MORE_EXAMPLES = settings(max_examples=100)
TOKENS = [
    *',;\t|\n\r" .-#:()\0\ufeff',
    *["\n", ",", "0", "1", "2", "1.200", "05", "1e999", "nan", "9" * 30, "٣", "²", "\n0,1,2\n"],
    *["Time", "CH1", "(s)", "Record Length", "Segments", "id", "label", "file", "target", "../"],
]
RANDOM_FRAGMENTS = st.lists(st.sampled_from(TOKENS), max_size=12).map("".join).map(str.encode)
KEY = Key("0110", "ab12")


@st.composite
def mutate_bytes(draw, *originals):
    """One of `originals`, with up to three byte ranges replaced."""
    content = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(content)))
        patch = draw(RANDOM_FRAGMENTS | st.binary(max_size=4))
        length = draw(st.sampled_from([0, len(patch), 9, len(content)]))
        content = content[:start] + patch + content[start + length :]
    return content


def read_all_arrays(path, **options):
    with suppress(InputError):
        data = open_traces(path, **options)
        for name in ("inputs", "labels", "keys"):
            with suppress(InputError):
                assert len(data.field(name)) == len(data)
        assert data.load().shape == (len(data), data.sample_count)


EXPORTS = [
    *trace_files.SINGLE_CHANNEL_EXPORTS.values(),
    trace_files.format_export(trace_files.format_lecroy_header(3)),
    ",label\n0,a\n1,b\n",
    f"key\n{'2b' * 16}\n0x{'07' * 16}\n",
    "id,b0,b1\n0,0x2b,7E\n1,10,1e\n",
]


@MORE_EXAMPLES
@given(
    RANDOM_FRAGMENTS | mutate_bytes(*(text.encode(errors="surrogateescape") for text in EXPORTS))
)
def test_fuzz_trace_text(content):
    for name in ("a1.csv", "a2.csv"):
        Path(name).write_bytes(content)
    read_all_arrays("a1.csv", inputs="a2.csv", labels="a2.csv", keys="a2.csv")
    read_all_arrays(".")


@pytest.mark.parametrize("file", ["cw/my.cwp", "cw/data/a.cfg"])
def test_fuzz_cwp_project(file):
    project = trace_files.save_cwp_project()

    @given(mutate_bytes(Path(file).read_bytes()))
    def check_content(content):
        Path(file).write_bytes(content)
        read_all_arrays(project)

    check_content()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", ["npy", "npz", "trs", "cwp zip"])
def test_fuzz_binary_trace_file(layout):
    path = Path(trace_files.FORMAT_WRITERS[layout]())

    @given(mutate_bytes(path.read_bytes()))
    def check_content(content):
        path.write_bytes(content)
        read_all_arrays(path)

    check_content()


@pytest.mark.parametrize("file", ["zarr.json", "traces/zarr.json", "traces/c/0/0"])
def test_fuzz_zarr_project(file):
    project = trace_files.save_zarr_project()

    @given(mutate_bytes((project / file).read_bytes()))
    def check_content(content):
        (project / file).write_bytes(content)
        read_all_arrays(project)

    check_content()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["baseline.jpg", "image.png", "image.gif", "image.tif"])
def test_fuzz_image(name):
    path = save_image(name)

    @given(mutate_bytes(path.read_bytes()))
    def check_content(content):
        path.write_bytes(content)
        with suppress(InputError):
            assert next(open_images(path).read(0, 1)).shape[2] == 3

    check_content()


@MORE_EXAMPLES
@given(st.data())
def test_fuzz_trs_header(data):
    small_integers = st.integers(-1, 6)
    count, length, data_bytes = data.draw(
        st.tuples(small_integers, small_integers, st.integers(0, 9))
    )
    layout = data.draw(
        st.tuples(st.sampled_from([1, 2, 0x14, 0x20, 0x31]), small_integers, small_integers)
    )
    name = data.draw(st.sampled_from([b"INPUT", b"LABEL"]))
    parameter_tags = b"\x77\x0e" + struct.pack("<HH5sBhh", 1, 5, name, *layout)
    legacy_tags = struct.pack("<BBiBBi", 0x6D, 4, layout[1], 0x70, 4, layout[2])
    size = max(0, count * (1 + data_bytes + length))
    records = data.draw(st.binary(min_size=size, max_size=size))
    tags = data.draw(mutate_bytes(parameter_tags, legacy_tags))
    read_all_arrays(trace_files.save_raw_trs(count, length, data_bytes, records, tags))


@MORE_EXAMPLES
@given(RANDOM_FRAGMENTS | mutate_bytes(b'file,label,target\na.png,3,1\n"b,c.png",cat,2.0\n'))
def test_fuzz_label_table(content):
    Path("labels.csv").write_bytes(content)
    with suppress(InputError):
        files, *columns = read_label_table(Path("labels.csv"))
        assert all(column is None or len(column) == len(files) for column in columns)


def test_fuzz_key_file():
    KEY.save("key.json")
    key_fields = json.loads(Path("key.json").read_text())
    values = st.recursive(st.none() | st.floats() | st.text("01x"), st.lists, max_leaves=4)
    changes = st.dictionaries(st.sampled_from(list(key_fields)), values)

    @MORE_EXAMPLES
    @given(
        mutate_bytes(json.dumps(key_fields).encode())
        | changes.map(lambda c: json.dumps(key_fields | c).encode())
    )
    def check_content(content):
        Path("key.json").write_bytes(content)
        with suppress(InputError):
            assert len(Key.load("key.json").signs) == json.loads(content)["length"]

    check_content()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_key_load_accepts_bom_and_crlf(encoding):
    KEY.save("key.json")
    Path("key.json").write_text(Path("key.json").read_text(), encoding, newline="\r\n")
    assert Key.load("key.json") == KEY


@pytest.mark.parametrize(("depth", "pattern"), [(4000, "4001"), (10**6, "1,000,000")])
def test_deeply_nested_key_file_is_rejected(depth, pattern):
    Path("key.json").write_text("[" * depth)
    with pytest.raises(InputError, match=rf"key\.json.*{pattern}"):
        Key.load("key.json")


@st.composite
def save_csv(draw, header, rows):
    """Save `rows` in a random dialect of CSV. Floats may get a decimal comma."""
    separator = draw(st.sampled_from(",;\t|"))
    decimal_mark = "." if separator == "," else draw(st.sampled_from(".,"))
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig"]))
    line_terminator = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    title = draw(st.sampled_from([[], [["Bench 2"], []]]))
    cells = [
        [f"{c:.16e}".replace(".", decimal_mark) if isinstance(c, float) else c for c in r]
        for r in rows
    ]
    with Path("table.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(
            file, delimiter=separator, quoting=quoting, lineterminator=line_terminator
        )
        writer.writerows([*title, *([header] if header else []), *cells])
    return Path("table.csv")


@MORE_EXAMPLES
@given(st.data(), st.integers(2, 5), st.sampled_from(["no header", "header", "time column"]))
def test_traces_round_trip(data, length, layout):
    trace = st.lists(st.floats(-1e15, 1e15), min_size=length, max_size=length)
    traces = data.draw(st.lists(trace, min_size=1, max_size=4))
    header = [f"s{i}" for i in range(length)] if layout == "header" else []
    rows = traces
    if layout == "time column":
        header = ["Time (s)", *(f"CH{i}" for i in range(len(traces)))]
        rows = [[i * 1e-9, *values] for i, values in enumerate(zip(*traces, strict=True))]
    path = data.draw(save_csv(header, rows))
    assert open_traces(path, transpose=layout == "time column").load().tolist() == traces


@given(st.data())
def test_labels_round_trip(data):
    names = st.text("ab é,;|\t\"'#", max_size=6).map("x{}y".format)
    table = data.draw(st.dictionaries(names, names | st.integers(0, 10**6), min_size=1))
    path = data.draw(save_csv(["file", "label"], table.items()))
    assert read_label_table(path) == (list(table), list(table.values()), None)


@pytest.mark.parametrize("cell", ["3E+00", "3,00E+00", "3.000000"])
def test_class_index_in_spreadsheet_formats(cell):
    Path("labels.csv").write_text(f"file;label\na.png;{cell}")
    assert read_label_table(Path("labels.csv")) == (["a.png"], [3], None)


@pytest.mark.parametrize(
    ("remainder", "pattern"),
    [
        ('2,"5 inch\nc.png,3,', "line 3:"),
        ('"2\nc.png,3"', "line 3:.*c.png"),
        ("#N/A", "line 3:.*#N/A"),
        ("NaN", "line 3:.*NaN"),
        ("1.000", "line 3:.*1.000"),
    ],
)
def test_ambiguous_label_is_rejected(remainder, pattern):
    Path("labels.csv").write_text(f"file,label,note\na.png,1\nb.png,{remainder}\n")
    with pytest.raises(InputError, match=pattern):
        read_label_table(Path("labels.csv"))
