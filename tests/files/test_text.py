"""One log, saved in the ways that people and their programs save it."""

import re
from datetime import datetime, timedelta

import numpy as np
import pytest

from excite.files import UnreadableFileError, list_columns, read_record
from excite_solvers.errors import InvalidInputError, TooLargeError

ROWS = 40
U = np.random.default_rng(0).choice([1000.5, -2500.25], ROWS)
Y = np.round(np.cumsum(U) / 7, 2)
BODY = "".join(f"{k * 0.5},{u},{y}\n" for k, (u, y) in enumerate(zip(U, Y, strict=True)))
CLEAN = "time,power,speed\n" + BODY
LINES = CLEAN.splitlines(keepends=True)


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return tmp_path / "log.csv"

    return save


def insert(line, at=5):
    return "".join([*LINES[:at], line, *LINES[at:]])


def grouped(separator, group, mark):
    marks = str.maketrans({",": group, ".": mark})
    rows = ((f"{value:,}".translate(marks) for value in (k * 0.5, U[k], Y[k])) for k in range(ROWS))
    return separator.join(["time", "power", "speed"]) + "\n" + "".join(separator.join(r) + "\n" for r in rows)


def codes(record):
    return [finding.code for finding in record.findings]


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": "  " + CLEAN.replace(",", "    ").replace("\n", " \n  "),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "units among spaces": "time (s) power (W) speed [m/s]\n" + BODY.replace(",", " "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": CLEAN.replace(",", " ").replace(".", ","),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands points": grouped(";", ".", ","),
    "thousands commas": grouped("\t", ",", "."),
    "thousands spaces": grouped(";", "\u00a0", ","),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "title": "Motor test 12\n\n" + CLEAN,
    "details": "Operator,Ann\nChannels,2\nRange,10,10\nDate,2024-01-31\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "units row": insert("s,W,m/s\n", 1),
    "group row": "Clock,Drive,Encoder\n" + CLEAN,
    "capitals and spaces": " TIME , Power (W) , SPEED \n" + BODY.replace(",", ", "),
    "milliseconds": "time_ms,power,speed\n" + re.sub(r"(?m)^[\d.]+", lambda t: f"{float(t[0]) * 1e3}", BODY),
    "MATLAB durations": "Time,power,speed\n" + re.sub(r"(?m)^[\d.]+", r"\g<0> sec", BODY),
    "pandas durations": ",power,speed\n" + re.sub(r"(?m)^[\d.]+", r"0 days 00:00:\g<0>", BODY),
    "a duration beside the time": "time,power,speed,hold\n" + BODY.replace("\n", ",5 min\n"),
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,\n,,,\n",
    "blank and spacer rows": insert("\n   \n,,\n"),
    "a spacer after each row": CLEAN.replace("\n", "\n,,\n"),
    "chart export": CLEAN.replace("time", "Time (s) - Plot 0"),
    "wrapped headings": '"time\n(s)","power\n(W)",speed\n' + BODY,
    "per cent": "time,power,speed\n" + BODY.replace("\n", "%\n"),
    "totals": CLEAN + "\nTotal,1,2\nMean,3,4\n",
    "footer": CLEAN + "End of log\n",
    "notes on some rows": "time,power,speed,note\n" + BODY.replace("\n", ",a, b\n", 3),
    "quoted notes": "time,power,speed,note\n" + BODY.replace("\n", ',"two\nlines, 3"\n', 2),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_clean_record(save, form):
    record = read_record(save(SAVED[form]), "power", "speed")
    ((u, y),) = record.runs
    assert (record.dt, record.findings) == (0.5, ())
    assert (u[:, 0].tolist(), y[:, 0].tolist()) == (U.tolist(), Y.tolist())


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d/%m/%y %H:%M",
        "%d-%b-%Y %H:%M:%S",
        "%H:%M:%S",
        "%d/%m/%Y;%H:%M:%S",
    ],
)
def test_date_stamps_across_midnight(save, layout):
    stamps = [(datetime(2024, 3, 5, 23, 40) + timedelta(minutes=k)).strftime(layout) for k in range(ROWS)]
    header = "day;when;speed\n" if ";" in layout else "when;speed\n"
    record = read_record(save(header + "".join(map("{};{}\n".format, stamps, Y))), outputs="speed")
    assert (record.dt, record.samples, record.findings) == (60, ROWS, ())


def test_a_change_of_time_zone_is_no_gap(save):
    stamps = [f"2024-03-31T01:5{k}:00+01:00" for k in range(10)] + ["2024-03-31T03:00:00+02:00"]
    record = read_record(save("when,y\n" + "".join(map("{},{}\n".format, stamps, Y))), outputs="y")
    assert (record.dt, record.samples) == (60, 11)


@pytest.mark.parametrize(
    ("text", "dt"),
    [
        ("X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-3e-3,5e-06,\n0,1,2,\n1,3,4,\n2,5,6,\n", 5e-6),
        ("x-axis,1,2\nsecond,Volt,Volt\n-1e-3,1,2\n0,3,4\n1e-3,5,6\n", 1e-3),
        ("Record Length,3,,0,2\nSample Interval,4e-4,,4e-4,4\nSource,CH1,,8e-4,6\n", 4e-4),
        ("Sample rate: 2 kHz\nu,y\n1,2\n3,4\n5,6\n", 5e-4),
        ("# dt = 20 ms\nu,y\n1,2\n3,4\n5,6\n", 0.02),
        ("Ts,u,y\n4,1,2\n,3,4\n,5,6\n", 4),
        ("timestamp,y\n1700000000000,2\n1700000000020,4\n1700000000040,6\n", 0.02),
        ("date,y\n45356.25,2\n45356.5,4\n45356.75,6\n", 21600),
        ("u,T,y\n1,20,2\n3,21,4\n5,22,6\n", None),
        (",0,1\n0,1,2\n1,3,4\n2,5,6\n", None),
    ],
)
def test_sample_time_as_instruments_state_it(save, text, dt):
    listed = list_columns(save(text))
    last = [column.number for column in listed.columns if column.name not in ("Start", "Increment")][-1]
    record = read_record(save(text), outputs=last)
    assert listed.dt == dt
    assert (record.dt, codes(record)) == ((dt, []) if dt else (1, ["no_sample_time"]))
    assert record.runs[0].y[:, 0].tolist() == [2, 4, 6]


def test_a_given_sample_time_wins_and_the_difference_is_reported(save):
    record = read_record(save(CLEAN), "power", "speed", dt=0.0005)
    assert (record.dt, record.samples, codes(record)) == (0.0005, ROWS, ["sample_time_overridden"])


def test_short_names_below_a_title_are_not_taken_for_units(save):
    listed = list_columns(save("Test of motor\nt u y\n" + BODY.replace(",", " ")))
    assert [column.name for column in listed.columns] == ["t", "u", "y"]


def test_columns_by_number_or_in_one_string(save):
    assert read_record(save(BODY), 1, "2", time=0).dt == 0.5
    assert read_record(save(CLEAN), outputs="speed, POWER").outputs == ("speed", "power")
    assert read_record(save('"a,b",c\n1,2\n3,4\n'), "a,b", "#1").inputs == ("a,b",)


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#DIV/0!", "ERR", "inf", "9.9E+37"])
@pytest.mark.parametrize("row", [1, 20, ROWS])
def test_a_bad_cell_is_missing_and_its_row_stays(save, cell, row):
    lines = [line.partition(",")[2] for line in LINES]
    lines[row] = f"{cell},{Y[row - 1]}\n"
    ((u, y),) = read_record(save("".join(lines)), "power", "speed").runs
    assert np.flatnonzero(np.isnan(u)).tolist() == [row - 1]
    assert y[:, 0].tolist() == Y.tolist()


def test_rows_of_missing_values_are_not_closed_up(save):
    rows = ["," if k % 10 == 5 else f"{U[k]},{Y[k]}" for k in range(ROWS)]
    ((_, y),) = read_record(save("u,y\n" + "\n".join(rows)), "u", "y", dt=1).runs
    assert np.flatnonzero(np.isnan(y)).tolist() == [5, 15, 25, 35]


def test_lines_that_ran_together_or_were_cut_count_as_missing(save):
    text = "".join([*LINES[:9], LINES[9].strip() + LINES[10], *LINES[11:-1], "19.5,10"])
    record = read_record(save(text), "power", "speed")
    assert np.flatnonzero(np.isnan(record.runs[0].u)).tolist() == [8, 9]
    assert (record.samples, codes(record)[0]) == (ROWS - 1, "damaged_rows")


def test_a_comment_between_rows_is_skipped_and_reported(save):
    record = read_record(save(insert("# valve opened\n")), "power", "speed")
    assert (record.samples, codes(record)) == (ROWS, ["skipped_lines"])


def test_a_repeated_header_starts_a_run(save):
    record = read_record(save(CLEAN + CLEAN), "power", "speed", time="none", dt=1)
    assert [len(run.y) for run in record.runs] == [ROWS, ROWS]


def test_several_files_are_several_runs_of_one_sample_time(save, tmp_path):
    (tmp_path / "other.csv").write_text("speed,time,power\n1,0,2\n3,0.5,4\n")
    record = read_record([save(CLEAN), tmp_path / "other.csv"], "power", "speed")
    assert [run.y[-1, 0] for run in record.runs] == [Y[-1], 3]
    with pytest.raises(InvalidInputError, match="sample time"):
        read_record([save("time,power,speed\n0,1,2\n2,3,4\n"), tmp_path / "other.csv"], "power", "speed")


@pytest.mark.parametrize(
    ("text", "cause", "remedy"),
    [
        ("u;y\n1;1,234\n2;2,500\n", "--decimal", {"decimal": ","}),
        ("y\n1,5\n2,25\n", "--decimal", {"decimal": ","}),
        ("time,y\n10:01,1\n10:02,2\n10:03,3\n", "--dt", {"dt": 60}),
        ("time,y\n45356.993056,1\n45356.993403,2\n45356.993750,3\n", "spreadsheet's days", {"dt": 30}),
        ("time,y\nnoon,1\nlater,2\nevening,3\n", "no known form", {"dt": 1}),
    ],
)
def test_what_is_ambiguous_is_asked(save, text, cause, remedy):
    with pytest.raises(UnreadableFileError, match=cause):
        read_record(save(text), outputs="y")
    assert read_record(save(text), outputs="y", **remedy).samples == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "output", "cause"),
    [
        ("", "y", "empty"),
        ("u,y\n", "y", "No rows of numbers"),
        (CLEAN, "torque", "no column 'torque'.*2 'speed'"),
        ("y,y\n1,2\n3,4\n", "y", "2 columns answer"),
        ("u,y\n1,low\n2,high\n", "y", "holds text, such as 'low'"),
        ("u,y\n1,5,2,25\n3,5,4,75\n", "y", "both the separator and the decimal mark"),
        ("time,power,speed,note\n" + BODY.replace("\n", ',"a\n', 1), "speed", "never closed"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(save, text, output, cause):
    with pytest.raises(InvalidInputError, match=f"log.csv: .*{cause}"):
        read_record(save(text), outputs=output)


def test_encodings_are_given_not_guessed(save):
    text = CLEAN.replace("speed", "speed °")
    assert read_record(save(text, "latin-1"), 1, 2).runs[0].y[:, 0].tolist() == Y.tolist()
    with pytest.raises(UnreadableFileError, match="--encoding utf-16"):
        read_record(save(text, "utf-16"), 1, 2)
    assert read_record(save(text, "utf-16"), 1, "speed °", encoding="utf-16").samples == ROWS


def test_too_many_columns_are_refused(save):
    with pytest.raises(TooLargeError, match="10,000"):
        read_record(save(("1," * 10_001 + "1\n") * 3), 0, 1)


def test_a_table_on_its_side_is_named_as_such(save):
    with pytest.raises(InvalidInputError, match="one row for each sample"):
        read_record(save("\n".join(",".join(map(str, row)) for row in (U, Y))), 0, 1)
