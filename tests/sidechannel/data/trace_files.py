"""One small trace set, and writers that save it in each supported format."""

import shutil
import struct
from pathlib import Path

import h5py
import numpy as np
import trsfile
import zarr
from scipy.io import savemat
from trsfile.parametermap import TraceParameterMap
from trsfile.traceparameter import ByteArrayParameter

RNG = np.random.default_rng(0)
TRACES = RNG.integers(-99, 99, (12, 40)).astype(np.int8)
INPUTS = RNG.integers(0, 256, (12, 16)).astype(np.uint8)
KEYS = np.tile(INPUTS[0], (12, 1))


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def save_ascad():
    metadata = np.zeros(12, [("plaintext", "u1", 16), ("key", "u1", 16)])
    metadata["plaintext"] = INPUTS
    groups = {"Attack_traces": TRACES, "Profiling_traces": -TRACES}
    arrays = {f"{group}/traces": traces for group, traces in groups.items()}
    return save_hdf5("ascad.h5", **arrays, **{f"{group}/metadata": metadata for group in groups})


def save_matlab_73():
    with h5py.File(save_hdf5("new.mat", traces=TRACES.T, inputs=INPUTS.T), "a") as file:
        for array in file.values():
            array.attrs["MATLAB_class"] = b"int8"
    return "new.mat"


def save_trs(with_data=True):
    with trsfile.open("set.trs", "w") as file:
        for samples, text in zip(TRACES, INPUTS, strict=True):
            fields = TraceParameterMap(
                {"INPUT": ByteArrayParameter(bytes(text))} if with_data else {}
            )
            file.append(trsfile.Trace(trsfile.SampleCoding.BYTE, samples, fields))
    return "set.trs"


def save_raw_trs(count, samples, block, records=b"", tags=b""):
    sizes = struct.pack("<BBiBBiBBH", 0x41, 4, count, 0x42, 4, samples, 0x44, 2, block)
    Path("raw.trs").write_bytes(sizes + b"\x43\x01\x01\x45\x01\x01" + tags + b"\x5f\0" + records)
    return "raw.trs"


def save_cwp_project():
    """Two enabled segments with an unused row each, a disabled one, and an unlisted one."""
    Path("cw/data").mkdir(parents=True)
    segments = {"a": slice(0, 5), "off": slice(0, 2), "b": slice(5, 12), "unlisted": slice(0, 3)}
    for name, rows in segments.items():
        np.save(f"cw/data/{name}_traces.npy", np.vstack([TRACES[rows], np.zeros(40)]))
        np.save(f"cw/data/{name}_textin.npy", INPUTS[rows])
        config = f"[Trace Config]\nnumTraces = {len(INPUTS[rows])}\nprefix = {name}_\n"
        Path(f"cw/data/{name}.cfg").write_text(config)
    entries = (
        f"tracefile{i} = data\\{name}.cfg\nenabled{i} = {name != 'off'}\n"
        for i, name in enumerate(("a", "off", "b"))
    )
    Path("cw/my.cwp").write_text(f"[Trace Management]\n{''.join(entries)}[A]\n[[B]]\n")
    return "cw/my.cwp"


def save_zipped_cwp_project():
    save_cwp_project()
    return shutil.make_archive("project", "zip", ".", "cw")


def save_zarr_project(keys=KEYS, compressors=None):
    """Save 12 valid rows in arrays of 20, as ChipWhisperer 7 does."""
    group = zarr.create_group("projects/capture", attributes={"len": 12, "size": 20})
    for name, values in {"traces": TRACES, "plaintexts": INPUTS, "keys": keys}.items():
        group.attrs[name] = {"exists": int(values is not None)}
        if values is not None:
            width = values.shape[1]
            array = group.create_array(
                name,
                shape=(20, width),
                chunks=(5, width),
                dtype=values.dtype,
                compressors=compressors,
            )
            array[:12] = values
    return Path("projects/capture")


def save_sibling_files(suffix, save):
    save(f"capture{suffix}", TRACES)
    save(f"Plaintext{suffix}", INPUTS)
    return f"capture{suffix}"


def save_container(name, save):
    save(name, {"traces": TRACES, "inputs": INPUTS})
    return name


FORMAT_WRITERS = {
    "hdf5": lambda: save_hdf5("a.H5", traces=TRACES, inputs=INPUTS),
    "eshard": lambda: save_hdf5("a.ets", traces=TRACES, **{"metadata/plaintext": INPUTS}),
    "ascad": save_ascad,
    "npz": lambda: save_container(
        "a.npz", lambda name, arrays: np.savez_compressed(name, **arrays)
    ),
    "mat": lambda: save_container("a.mat", savemat),
    "mat 7.3": save_matlab_73,
    "trs": save_trs,
    "npy": lambda: save_sibling_files(".npy", np.save),
    "csv": lambda: save_sibling_files(
        ".csv", lambda name, values: np.savetxt(name, values, "%d", ",")
    ),
    "cwp": save_cwp_project,
    "cwp directory": lambda: Path(save_cwp_project()).parent,
    "cwp zip": save_zipped_cwp_project,
}
WAVEFORM = [0.25, -1.5, 0.5, 2.0, -0.75, 1.0, 0.125, -2.0, 1.5, 0.0, -0.25, 0.75]


def format_export(preamble, row="{t:.6e},{v}", waveform=WAVEFORM):
    """`row` may use the sample's index i, time t and value v, and w for a second channel."""
    body = (row.format(i=i, t=(i - 3) * 2e-9, v=v, w=-v) for i, v in enumerate(waveform))
    return preamble + "\n".join(body) + "\n"


def format_settings_columns(*settings, waveform=WAVEFORM):
    rows = [*settings, *[",,"] * len(waveform)]
    return "".join(f"{rows[i]},{i * 1e-9:.12f},  {v},\n" for i, v in enumerate(waveform))


def format_lecroy_header(segments):
    timestamps = "".join(f"#{n + 1},01-Jan-2024 10:00:00,{n}    \n" for n in range(segments))
    return (
        f"LECROYWR\udc91,7,Waveform\nSegments,{segments},SegmentSize,{12 // segments}\n"
        f"Segment,TrigTime,TimeSinceSegment1\n{timestamps}Time,Ampl\n"
    )


def write_text_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8", errors="surrogateescape", newline="\r\n")
    return name


SINGLE_CHANNEL_EXPORTS = {
    "tektronix": format_export("Model,MDO3024\n\nRecord Length,12\nLabel,\nTIME,CH1\n"),
    "tektronix settings columns": format_settings_columns(
        "Record Length,1.2e+01,", "Source,CH1,", ",,", "Yzero,0,"
    ),
    "rigol": format_export("X,CH1,Start,Increment,\nSequence,Volt,-6e-09,2e-09\n", "{i},{v},"),
    "rigol memory": format_export("CH1(V),t0 = -25s, tInc = 2e-06s,\n", "{v},,"),
    "keysight": format_export("x-axis,1\nsecond,Volt\n", "{t:+.3E},{v:+.4E}"),
    "keysight infiniium": format_export("Points:,12\nTime:,10:00:00\nMin Bandwidth:,0\n"),
    "siglent": format_export("Record Length,Analog:12\nHorizontal Scale, 0.001\nSecond,Volt\n"),
    "lecroy": format_export(format_lecroy_header(1)),
    "lecroy spaces": format_export(format_lecroy_header(1)).replace(",", " "),
    "picoscope": format_export("Time, Channel A\n(µs), (mV)\n\n", "{t:.9f}, {v}"),
    "picoscope german": format_export("Zeit;Kanal A\n(ms);(V)\n\n", "{t:.9f};{v}").replace(
        ".", ","
    ),
    "no header": format_export(""),
    "counted": format_export("", "{i},{t:.3e},{v}"),
    "time last": format_export("CH1,Time\n", "{v},{t}"),
    "scopy": format_export(";Scopy version,1\nSample,Time(S),CH1(V)\n", "{i},{t},{v}"),
    "counter last": format_export("Time,CH1,Point #\n", "{t},{v},{i}"),
    "unknown counter": format_export("Time,Messpunkt,CH1\n", "{t},{i},{v}"),
    "counter without time": format_export("Sample Number,Value\n", "{i},{v}"),
    "two times": format_export("t,Time_ms,Sample\n", "{t},{t},{v}"),
    "empty first rows": format_export("x-axis,1\nsecond,Volt\n-9e-9,\n-8e-9, \n"),
    "empty last rows": format_export("x-axis,1\nsecond,Volt\n") + "1e-6,\n2e-6,\n",
    "time-only first row": format_export("Time,CH1\n-9e-9\n"),
    "empty rows without header": format_export("-1e-8,\n-8e-9,\n"),
    "empty first column": format_export("CH1,Time\n,-8e-9\n", "{v},{t}"),
    "unused channel": format_export("Time,CH1,CH2\n", "{t},,{v}"),
}
