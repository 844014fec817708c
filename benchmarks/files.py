"""File readers: public files against their known values, and 10^6 rows against the plain library call."""

import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv
from scipy.io import loadmat, savemat

from benchmarks.report import data_folder, table
from excite.files import list_columns, read_record

# File, columns, then rows, sample time and first values. None is not checked.
KNOWN = [
    ("formats/short.lvm", [0, 1], 10, 3.90625e-5, [0.914018, 1.204792]),
    (
        "formats/long_single_header_multi_ch.lvm",
        ["F", "m_1", "m_2"],
        16384,
        0.000977,
        [0.05253, 0.234571, 0.24444],
    ),
    ("formats/with_comments.lvm", [0, 1], 9, None, [1.833787, 5.479238]),
    ("formats/raw1.tdms", [0], 2000, 2e-5, [-0.184027]),
    ("formats/test_metadata.mf4", [0], 2, None, None),
    ("formats/rigol_DS2072A-1.csv", ["CH1", "CH2"], 1400, 5e-6, [0.024, 0.008]),
    ("records/dryer.dat", [0, 1], 1000, None, [6.41, 4.7660989]),
    ("records/robot_arm.dat", [0, 1], 1024, None, [0.22183165, -0.1770363]),
    ("records/glassfurnace.dat", [1, 9], 1247, None, [-0.14468, -0.024695]),
    ("records/exchanger.dat", [1, 2], 4000, None, [0.3, 98.6281]),
    ("records/tclab_mimo.txt", ["heater 1", "temperature 1"], 599, None, [0, 20.83]),
    ("records/dataBenchmark.csv", ["uEst", "yEst"], 1024, 4, [3.2567, 5.205]),
]


def public_files():
    if (folder := data_folder()) is None:
        return print("\nEXCITE_BENCH_DATA is not set, so the public files are skipped.")
    rows = []
    for name, columns, length, dt, first in KNOWN:
        record, listed = read_record(folder / name, outputs=columns), list_columns(folder / name)
        right = listed.columns[-1].rows == length and dt in (None, record.dt)
        right = right and (first is None or np.allclose(record.runs[0].y[0], first, rtol=1e-5))
        codes = ", ".join(finding.code for finding in record.findings)
        rows.append([name, listed.columns[-1].rows, f"{record.dt:g}", codes, "yes" if right else "NO"])
    return table("Public files", ["File", "Rows", "dt", "Findings", "As published"], rows)


def cpu_seconds(call):
    """The least of two runs. The readers use one core, so CPU time is their time on a quiet machine."""
    times = []
    for _ in range(2):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def cases(folder, rows):
    """Each format's file, with the library call that reads the same file, and that call's name."""
    import lvm_read

    rng = np.random.default_rng(rows)
    t, u, y = np.arange(rows) / 1000, *rng.normal(size=(2, rows)).round(6)
    body = "".join(map("{},{},{}\n".format, t.tolist(), u.tolist(), y.tolist()))

    def text(name, content):
        (folder / name).write_text(content)
        return folder / name

    one_core = pyarrow.csv.ReadOptions(use_threads=False)
    path = text("plain.csv", "time,u,y\n" + body)
    yield "CSV", path, "pyarrow.csv.read_csv", lambda: pyarrow.csv.read_csv(path, one_core)
    yield "CSV", path, "numpy.loadtxt", lambda: np.loadtxt(path, delimiter=",", skiprows=1)
    path = text("spaces.txt", "time u y\n" + body.replace(",", "  "))
    yield "Spaces", path, "numpy.loadtxt", lambda: np.loadtxt(path, skiprows=1)
    header = "LabVIEW Measurement\t\nX_Columns\tOne\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
    path = text("a.lvm", header + "X_Value\tu\ty\tComment\n" + body.replace(",", "\t"))
    yield "LVM", path, "lvm_read.read", lambda: lvm_read.read(path, False, False)
    savemat(path := folder / "a.mat", {"time": t, "u": u, "y": y}, do_compression=True)
    yield "MAT", path, "scipy.io.loadmat", lambda: loadmat(path)
    np.savez(path := folder / "a.npz", time=t, u=u, y=y)
    yield "NumPy", path, "numpy.load", lambda: dict(np.load(path))
    try:
        import pandas as pd
        from asammdf import MDF, Signal
        from nptdms import ChannelObject, TdmsFile, TdmsWriter
    except ImportError:
        return print("\nexcite[formats] is not installed, so pandas, TDMS and MF4 are skipped.")
    path = folder / "plain.csv"
    yield "CSV", path, "pandas.read_csv", lambda: pd.read_csv(path)
    stamps = np.datetime_as_string(np.datetime64("2024-03-05", "ms") + np.arange(rows)).tolist()
    with open(path := folder / "dates.csv", "w", newline="") as file:
        csv.writer(file).writerows([("when", "u", "y"), *zip(stamps, u.tolist(), y.tolist(), strict=True)])
    yield "CSV, dates", path, "pandas.read_csv", lambda: pd.read_csv(path, parse_dates=["when"])
    path = text("commas.csv", "time;u;y\n" + body.replace(",", ";").replace(".", ","))
    yield "CSV, decimal commas", path, "pandas.read_csv", lambda: pd.read_csv(path, sep=";", decimal=",")
    with TdmsWriter(path := folder / "a.tdms") as writer:
        writer.write_segment([ChannelObject("g", *c, {"wf_increment": 1e-3}) for c in (("u", u), ("y", y))])
    yield "TDMS", path, "TdmsFile.read", lambda: TdmsFile.read(path)
    with MDF() as mdf:
        mdf.append([Signal(u, t, name="u"), Signal(y, t, name="y")])
        mdf.save(path := folder / "a.mf4", overwrite=True)
    yield "MF4", path, "MDF.select", lambda: MDF(path).select(["u", "y"])


def speed():
    ours, rows = {}, []
    for count in (10**5, 10**6):
        with tempfile.TemporaryDirectory() as folder:
            for form, path, peer, call in cases(Path(folder), count):
                if (form, count) not in ours:
                    assert read_record(path, "u", "y").dt == 0.001
                    ours[form, count] = cpu_seconds(lambda path=path: read_record(path, "u", "y"))
                if count == 10**6:
                    mine, theirs = ours[form, count], cpu_seconds(call)
                    rows.append([form, mine, mine / ours[form, 10**5], peer, theirs, mine / theirs])
    header = ["Format", "read_record (s)", "Over 10^5 rows", "Library call", "Its time (s)", "Ours over it"]
    table("10^6 rows of time, u and y, to a checked record", header, rows)


if __name__ == "__main__":
    public_files()
    speed()
