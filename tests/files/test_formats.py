"""Binary formats and LVM, written by their own libraries, and every format when damaged."""

import sys
import zipfile

import h5py
import lvm_read
import numpy as np
import pytest
from asammdf import MDF, Signal
from hypothesis import given, settings
from hypothesis import strategies as st
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

from excite.files import MissingReaderError, UnreadableFileError, list_columns, mat, npy, read_record
from excite_solvers.errors import Error, TooLargeError

U, Y = np.random.default_rng(0).normal(size=(2, 50)).round(6)
TIME = np.arange(50) * 0.01


def write_lvm(path, separator="\t", mark=".", x_columns="No", segments=1, end="\r\n"):
    def line(*cells):
        return separator.join(str(cell).replace(".", mark) for cell in cells) + end

    text = line("LabVIEW Measurement", "") + line("Separator", "Tab" if separator == "\t" else "Comma")
    text += line("Decimal_Separator", ".") + line("X_Columns", x_columns) + line("***End_of_Header***", "")
    for rows in np.array_split(np.arange(50), segments):
        text += line("", "") + line("Channels", 2, "", "") + line("Samples", len(rows), len(rows), "")
        text += line("Y_Unit_Label", "V", "rpm", "") + line("X0", TIME[rows[0]], TIME[rows[0]], "")
        text += line("Delta_X", 0.01, 0.01, "") + line("***End_of_Header***", "", "", "")
        again = ["X_Value"] if x_columns == "Multi" else []
        text += line("X_Value", "u", *again, "y", "Comment")
        for k in rows:
            x = "" if x_columns == "No" else TIME[k]
            text += line(x, U[k], *[x for _ in again], Y[k], *(["note"] if k == 3 else []))
    path.write_bytes(text.encode())


def write_tdms(path):
    with TdmsWriter(path) as writer:
        channels = {"u": U, "y": Y}.items()
        writer.write_segment([ChannelObject("rig", *each, {"wf_increment": 0.01}) for each in channels])


def write_mf4(path, *groups):
    with MDF(version="4.10") as mdf, path.open("wb") as file:
        for group in groups or [[Signal(U, TIME, name="u"), Signal(Y, TIME, name="y")]]:
            mdf.append(group)
        mdf.save(file, compression=2)


def write_mat73(path, **extra):
    with h5py.File(path, "w", userblock_size=512) as root:
        for name, value in {"log/u": U[None], "log/y": Y[None], "Ts": [[0.01]]}.items():
            root.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
        root.create_dataset("title", data=np.ones((9, 1), "u2")).attrs["MATLAB_class"] = np.bytes_("char")
        for name, options in extra.items():
            root.create_dataset(name, **options)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_csv(path):
    rows = (f'2024-01-31 12:00:{t:06.3f};{u};{y};"a"\n' for t, u, y in zip(TIME, U, Y, strict=True))
    path.write_text("Title\nwhen;u;y;note\n" + "".join(rows))


WRITERS = {
    "a.csv": write_csv,
    "a.txt": lambda path: np.savetxt(path, np.c_[TIME, U, Y], "%.6f", header="t u y"),
    "a.lvm": write_lvm,
    "commas.lvm": lambda path: write_lvm(path, mark=",", x_columns="One"),
    "segments.lvm": lambda path: write_lvm(path, segments=3),
    "multi.lvm": lambda path: write_lvm(path, separator=",", x_columns="Multi"),
    "padded.lvm": lambda path: write_lvm(path, end="  \r\n"),
    "a.tdms": write_tdms,
    "a.mf4": write_mf4,
    "mdf.dat": write_mf4,
    "a.mat": lambda path: savemat(path, {"u": U, "y": Y[:, None], "fs": 100}, do_compression=True),
    "struct.mat": lambda path: savemat(path, {"out": {"time": TIME, "signals": {"u": U, "y": Y}, "by": "A"}}),
    "v4.mat": lambda path: savemat(path, {"t": TIME, "u": U, "y": Y}, format="4"),
    "v73.mat": write_mat73,
    "a.npz": lambda path: np.savez_compressed(path, u=U, y=Y, dt=0.01),
    "dates.npz": lambda path: np.savez(path, u=U, y=Y, when=np.datetime64("2024", "ms") + np.arange(50) * 10),
    "a.npy": lambda path: np.save(path, np.rec.fromarrays([TIME, U, Y], names="time,u,y")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_record(tmp_path, name):
    WRITERS[name](tmp_path / name)
    record = read_record(tmp_path / name, "U", "y")
    ((u, y),) = record.runs
    assert (u[:, 0].tolist(), y[:, 0].tolist()) == (U.tolist(), Y.tolist())
    assert (record.dt, record.findings) == (0.01, ())
    assert list_columns(tmp_path / name).dt == 0.01
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_lvm_rows_agree_with_the_library(tmp_path):
    write_lvm(tmp_path / "a.lvm", mark=",")
    expected = lvm_read.read(tmp_path / "a.lvm", read_from_pickle=False, dump_file=False)[0]["data"]
    assert read_record(tmp_path / "a.lvm", outputs=[0, 1]).runs[0].y.tolist() == expected[:, :2].tolist()
    assert [column.unit for column in list_columns(tmp_path / "a.lvm").columns] == ["V", "rpm"]


def test_a_matrix_is_chosen_whole_or_by_column_whichever_way_it_lies(tmp_path):
    savemat(tmp_path / "a.mat", {"y": np.array([U, Y])})
    assert read_record(tmp_path / "a.mat", outputs="y").outputs == ("y[0]", "y[1]")
    np.save(tmp_path / "a.npy", np.c_[U, Y])
    assert read_record(tmp_path / "a.npy", 0, 1).runs[0].y[:, 0].tolist() == Y.tolist()


def test_mdf_channels_on_their_own_clocks_meet_at_the_outputs_ticks(tmp_path):
    gear = {"val_0": 1, "text_0": b"low", "val_1": 3, "text_1": b"high"}
    command = Signal(np.array([1, 3], "u1"), np.array([0, 0.205]), name="u", conversion=gear)
    fast = Signal(np.arange(500.0), np.arange(500) * 0.001, name="ramp")
    write_mf4(tmp_path / "a.mf4", [Signal(Y, TIME, name="y", invalidation_bits=TIME == 0)], [command], [fast])
    record = read_record(tmp_path / "a.mf4", "u", ["y", "ramp"])
    ((u, y),) = record.runs
    assert u[:, 0] == pytest.approx([1] * 20 + [2] + [3] * 29)
    assert y[:, 1] == pytest.approx(TIME * 1000)
    assert np.flatnonzero(np.isnan(y[:, 0])).tolist() == [0]
    assert [finding.channel for finding in record.findings] == ["ramp", "u"]


@pytest.mark.parametrize(
    ("suffix", "title"), [("mf4", "an MDF"), ("TDMS", "a TDMS"), ("mat", "a MAT"), ("npy", "a NumPy")]
)
def test_a_renamed_csv_is_said_not_to_be_that_format(tmp_path, suffix, title):
    write_csv(tmp_path / f"a.{suffix}")
    with pytest.raises(UnreadableFileError, match=f"not {title} file"):
        read_record(tmp_path / f"a.{suffix}", "u", "y")


def test_a_workbook_is_told_how_to_be_saved(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(UnreadableFileError, match="Save the sheet as CSV"):
        list_columns(tmp_path / "a.xlsx")


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("a.mf4", "asammdf", "mf4"), ("a.tdms", "nptdms", "tdms"), ("v73.mat", "h5py", "hdf5")],
)
def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch, name, package, extra):
    WRITERS[name](tmp_path / name)
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"excite.files.{extra}", raising=False)
    with pytest.raises(MissingReaderError, match=rf"excite\[{extra}\]"):
        read_record(tmp_path / name, "u", "y")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickled_objects_are_refused(tmp_path, name, save):
    save(tmp_path / name, np.array([{}, {}]))
    with pytest.raises(UnreadableFileError, match="Python objects"):
        list_columns(tmp_path / name)


def test_hdf5_data_kept_in_another_file_are_refused(tmp_path):
    (tmp_path / "other").write_bytes(bytes(400))
    write_mat73(tmp_path / "a.mat", z={"shape": (50,), "dtype": "f8", "external": tmp_path / "other"})
    with pytest.raises(UnreadableFileError, match="another file"):
        read_record(tmp_path / "a.mat", "u", "z")


def test_what_would_unpack_past_the_limit_is_refused(tmp_path, monkeypatch):
    for reader in (mat, npy):
        monkeypatch.setattr(reader, "MAX_UNPACKED_BYTES", 10**5)
    np.savez_compressed(tmp_path / "a.npz", y=np.zeros(10**5))
    savemat(tmp_path / "a.mat", {"log": {"y": np.zeros(10**5)}}, do_compression=True)
    write_mat73(tmp_path / "v73.mat", y={"shape": (1, 10**11), "dtype": "f8", "chunks": True})
    for name in ("a.npz", "a.mat", "v73.mat"):
        with pytest.raises(TooLargeError, match="limit"):
            read_record(tmp_path / name, outputs="y")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", ["a.mf4", "a.mat", "v73.mat", "a.npz", "a.npy", "a.lvm"])
def test_a_file_cut_short_is_refused_by_name(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:200])
    with pytest.raises(UnreadableFileError, match=name):
        read_record(tmp_path / name, "u", "y")


PIECES = [*'\n\t ,;"#-:.0e\0', "", "1e308", "\n\n", "9" * 30, "NaN", "X_Value", "\nwhen;u;y;note\n", "é"]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1, 5, 90, 3000]), st.sampled_from(PIECES)))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(name=st.sampled_from(["a.csv", "a.txt", "commas.lvm", "segments.lvm"]), edits=EDITS)
def test_mangled_text_is_read_or_refused_with_a_reason(tmp_path_factory, name, edits):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path)
    text = path.read_text()
    for place, length, piece in edits:
        at = int(place * len(text))
        text = text[:at] + piece + text[at + length :]
    path.write_text(text, "utf-8")
    try:
        list_columns(path)
        record = read_record(path, "u", "y")
    except Error as error:
        assert error.__cause__ is None  # Refused on purpose, not by a failure of ours.
    else:
        assert 0 < record.dt < np.inf
        assert not any(np.isinf(run.y).any() for run in record.runs)
