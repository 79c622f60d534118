"""Time, gaps, missing values, and what is refused."""

import time
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from log_forms import NAMED

from pwlnn import DataError, OptionError, inspect_log, read_log, read_logs
from pwlnn.signals.log import read_setpoints, read_table
from pwlnn.signals.reading.formats import open_sheet

K = np.arange(200)
U = np.repeat([10.0, 60.0, 30.0, 80.0], 50)
Y = 20 + 5 * np.sin(K / 9)


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read(t, u=U, y=Y, title="t (s)", **options):
    return read_log(pd.DataFrame({title: t, "u": u, "y": y}), "u", "y", **options)


def lengths(data):
    return [piece.stop - piece.start for piece in data.pieces()]


def noted(data, text):
    return any(text in note for note in data.notes)


@pytest.mark.parametrize(
    ("t", "options", "dt"),
    [
        (0.25 * K, {}, 0.25),
        (4 * K, {}, 4),
        (100 * K, {"time_unit": "ms"}, 0.1),
        (100 * K, {"expected_dt": 0.1}, 0.1),
        (100 * K, {"expected_dt": 0.4}, 0.1),
        (100 * K, {"expected_dt": 100}, 100),
        (5 * K, {"expected_dt": 0.005}, 0.005),
        (2 * K, {"expected_dt": 1}, 2),
        (100 * K, {"dt": 0.3}, 0.3),
        (0.25 * K, {"dt": 2}, 2),
        (0.5 * K, {"time_unit": "min"}, 30),
    ],
)
def test_the_period_follows_the_rules_for_an_unstated_unit(t, options, dt):
    data = read(t, title="time", **options)
    assert data.dt == dt
    np.testing.assert_array_equal(data.y[:, 0], Y)
    np.testing.assert_allclose(data.row_times, dt * K)


@pytest.mark.parametrize(
    ("t", "model"), [(10 * K, None), (5000 + K, None), (1_500_000_000 + 2000 * K, None), (1000 * K, 0.5)]
)
def test_whole_numbers_that_may_be_millis_are_asked_about(t, model):
    with pytest.raises(DataError, match="time_unit="):
        read(t, title="time", expected_dt=model)


@pytest.mark.parametrize("first", [{}, {"sample": K}, {"T": 20 + K**0.5}])
def test_a_log_with_no_time_needs_a_period(first):
    frame = pd.DataFrame({**first, "u": U, "y": Y})
    with pytest.raises(DataError, match="`dt=`"):
        read_log(frame, "u", "y")
    assert read_log(frame, "u", "y", dt=0.2).dt == read_log(frame, "u", "y", expected_dt=0.2).dt == 0.2


def test_dates_are_asked_about_only_where_their_order_matters():
    with pytest.raises(DataError, match="day first or month first"):
        read([f"{day:02}/03/2024 08:00" for day in range(1, 11)], U[:10], Y[:10])
    assert read([f"{day:02}/03/2024 08:00" for day in range(5, 15)], U[:10], Y[:10]).dt == 86400


def test_a_column_of_bare_dates_is_a_daily_clock():
    assert read([f"{day} Mar 2024" for day in range(1, 11)], U[:10], Y[:10], title="day").dt == 86400


def test_many_short_runs_stay_apart():
    for t in (K % 20, K + 300 * (K // 20)):
        data = read(t)
        assert data.dt == 1 and lengths(data) == [20] * 10


def test_a_clock_of_two_fields_is_asked_about():
    stamps = [f"{10 + k // 60}:{k % 60:02}" for k in K]
    with pytest.raises(DataError, match="hours and minutes"):
        read(stamps, title="time")
    assert [read(stamps, title="time", time_unit=unit).dt for unit in ("min", "s")] == [60, 1]


def test_small_jitter_keeps_each_row_and_a_round_period():
    t = K + np.random.default_rng(0).uniform(0, 0.03, 200)
    data = read(t)
    assert data.dt == 1.0
    assert (data.y[:, 0] == Y).all() and (data.row_times == t).all() and noted(data, "Jitter")


def test_large_jitter_is_interpolated_away():
    t = K + np.random.default_rng(0).uniform(-0.3, 0.3, 200)
    data = read(t, y=2 * t)
    assert data.dt == 1.0 and (data.u[:, 0] == U).all()
    np.testing.assert_allclose(data.y[1:-1, 0], 2 * data.t[1:-1], atol=0.101)


@pytest.mark.parametrize(("dt", "digits"), [(1 / 610.35, 4), (1 / 3, 1), (1 / 60, 2), (0.0625, 2)])
def test_a_rounded_time_column_moves_neither_period_nor_values(dt, digits):
    k = np.arange(5000)
    data = read(np.round(k * dt, digits), np.cos(k), np.sin(k))
    assert data.dt == pytest.approx(dt, rel=5e-5)
    assert (data.y[:, 0] == np.sin(k)).all()


@given(st.integers(0, 1000))
def test_uneven_samples_are_resampled(seed):
    t = np.random.default_rng(seed).uniform(0.3, 1.7, 200).cumsum()
    data = read(t, y=3 * t)
    assert data.dt == pytest.approx(1, abs=0.15) and lengths(data) == [len(data)]
    np.testing.assert_allclose(np.diff(data.t), data.dt)
    np.testing.assert_allclose(data.y[:, 0], 3 * data.t, atol=0.18)
    assert set(data.u[:, 0]) == set(U)
    assert abs(data.t[np.argmax(data.u == 60)] - t[50]) <= data.dt / 1.99


@pytest.mark.parametrize("row", [1, 70, 99, 101, 198])
def test_a_skipped_row_is_filled_and_counted(row):
    data = read(np.delete(K, row), np.delete(U, row), np.delete(Y, row))
    assert data.dt == 1 and (data.u[:, 0] == U).all()
    assert data.y[row, 0] == pytest.approx((Y[row - 1] + Y[row + 1]) / 2)
    assert noted(data, "Filled 1 sample") and len(data.row_times) == 199


def test_missing_outputs_stay_missing_and_lone_missing_inputs_are_held():
    u, y = U.copy(), Y.copy()
    u[[20, 70, 71]], y[30], y[31], y[90] = np.nan, np.nan, np.inf, 9.9e37
    data = read(K, u, y)
    assert (data.u[:, 0] == U).all()
    assert np.flatnonzero(np.isnan(data.y)).tolist() == [30, 31, 90]
    assert noted(data, "u has no value in 3 rows") and noted(data, "y has no value in 3 rows")


@pytest.mark.parametrize("known", [0, 1, 2, 20])
@pytest.mark.parametrize("blank", [",", "", ",nan"])
@pytest.mark.parametrize("timed", [True, False])
def test_outputs_may_be_given_only_at_the_start(save, known, blank, timed):
    lines = [f"{k}," * timed + f"{U[k]}" + (f",{Y[k]}" if k < known else blank) for k in K]
    data = read_log(save("\n".join(["t," * timed + "u,y", *lines, ""])), "u", "y", expected_dt=1)
    np.testing.assert_array_equal(data.y[:, 0], np.where(known > K, Y, np.nan))
    assert (data.u[:, 0] == U).all() and (data.row_times == K).all()


def test_a_long_run_of_missing_inputs_splits_the_log():
    data = read(K, np.where((K >= 100) & (K < 130), np.nan, U))
    assert lengths(data) == [100, 70] and len(data) == 171 and data.t[101] == 130


@pytest.mark.parametrize("jump", [30, 1e9, -120])
def test_a_gap_or_restart_is_one_row(jump):
    data = read(np.where(K < 120, K, K + jump))
    assert lengths(data) == [120, 80] and len(data) == 201 and data.dt == 1
    assert (np.diff(data.t) > 0).all() and (np.delete(data.t, 120) == data.row_times).all()
    assert noted(data, "restart" if jump < 0 else "long gap")


def test_a_repeated_header_splits_a_log_with_no_time(save):
    run = "u,y\n" + "".join(f"{u},{y}\n" for u, y in zip(U, Y, strict=True))
    assert lengths(read_log(save(run + run), "u", "y", dt=1)) == [200, 200]


def test_a_second_table_with_other_columns_is_refused(save):
    table = pd.DataFrame({"t": K, "u": U, "y": Y})
    with pytest.raises(DataError, match="line 202: a second table"):
        read_log(save(table.to_csv(index=False) + table[["t", "y", "u"]].to_csv(index=False)), "u", "y")


def test_a_table_for_each_signal_is_not_read_as_one_signal(save):
    table = pd.DataFrame({"t": K, "u": U, "y": Y})
    with pytest.raises(DataError, match="line 202: a second table"):
        inspect_log(save("".join(table[["t", name]].to_csv(index=False) for name in "uy")))


@pytest.mark.parametrize(("flags", "dt"), [(16, 0.02), (33, 2e-5), (0, None)])
def test_a_codesys_trace_gives_each_variable_and_the_unit_in_its_flags(save, flags, dt):
    text = f"[key]; [value]\nName; Application.Trace\nEveryNCycles; 1\nFlags; {flags}\n"
    for j, (name, values) in enumerate({"PRG.state": ["'idle'"] * 9, "PRG.u": U, "GVL.y[1]": Y[:-1]}.items()):
        text += f"{j}.Variable; {name}\n{j}.Class; 14\n{j}.Size; 4\n{j}.Data; \n"
        text += "".join(f"; {2 + 20 * k}; {value}\n" for k, value in enumerate(values))
    found = inspect_log(save(text))
    assert {name: facts.samples for name, facts in found.signals.items()} == {"PRG.u": 200, "GVL.y[1]": 199}
    assert found.dt == dt and noted(found, "Skipped the variable PRG.state")
    data = read_log(save(text), "PRG.u", "GVL.y[1]", dt=dt or 1)
    assert (data.u[:, 0] == U).all() and (data.y[:-1, 0] == Y[:-1]).all()


@pytest.mark.parametrize("row", [0, 80, 199])
@pytest.mark.parametrize("wild", [1e18, -1e12, np.nan])
def test_one_wild_time_costs_one_row(row, wild):
    data = read(np.where(row == K, wild, K))
    assert data.dt == 1 and lengths(data) == [200 if row == 80 else 199]
    assert noted(data, "Dropped 1 row") and len(data.row_times) == 200


@pytest.mark.parametrize("order", [np.r_[:50, 51, 50, 52:200], np.random.default_rng(0).permutation(200)])
def test_rows_out_of_order_are_sorted(order):
    data = read(K[order], U[order], Y[order])
    assert (data.y[:, 0] == Y).all() and (data.row_times == order).all() and noted(data, "into time order")


@pytest.mark.parametrize("broken", ["60", "7,60,20.5,60,21.5"])
def test_a_broken_line_keeps_its_place_in_a_log_with_no_time(save, broken):
    lines = [f"7,{u},{y}" for u, y in zip(U, Y, strict=True)]
    lines[70] = broken
    data = read_log(save("a,u,y\n" + "\n".join(lines)), "u", "y", dt=1)
    np.testing.assert_array_equal(data.y[:, 0], np.where(K == 70, np.nan, Y))
    assert noted(data, "1 cut-off line (line 72)")


def test_an_unclosed_quote_costs_one_line(save):
    lines = [f'"{k}","{u}","{y}"' for k, u, y in zip(K, U, Y, strict=True)]
    lines[70] = '"70","6'
    assert (np.delete(read_log(save("t,u,y\n" + "\n".join(lines)), "u", "y").y, 70) == np.delete(Y, 70)).all()


def test_a_slow_output_sets_the_period_and_a_fast_input_is_averaged():
    data = read(K, K % 2, np.where(K % 4 == 1, Y, np.nan))
    assert data.dt == 4 and (data.y[:, 0] == Y[1::4]).all() and (data.u[:-1] == 0.5).all()


def test_a_slow_input_is_held():
    data = read(K, np.where(K % 10 == 0, U, np.nan))
    assert data.dt == 1 and (data.u[:, 0] == U).all()


def test_signals_with_their_own_time_columns_are_lined_up(save):
    lines = [f"{k / 2},{U[k // 2]}" + (f",{k},{Y[k]}" if k < 200 else "") for k in range(400)]
    data = read_log(save("\n".join(["time1 (s),u,time2 (s),y", *lines])), "u", "y")
    assert data.dt == 1 and (data.u[:, 0] == U).all() and (data.y[:, 0] == Y).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no data"),
        ("t,u,y\n", "no rows of numbers"),
        ("t,u,y\n0,1,2\n", "only one time|too few rows"),
        ("t,u,why\n0,1,2\n1,2,3\n", r'no column "y". Did you mean "why"\? Columns: t, u, why'),
        ("t,u,y\n0,low,2\n1,high,3\n", '"u" is not numeric: it holds text such as "low"'),
        ("t,u,y\n0,,2\n1,,3\n", '"u" has no numbers'),
        ("t,u,y,y\n0,1,2,3\n1,2,3,4\n", "several columns .* 3 or 4"),
        ("t\tu\ty\n0\t1,250\t2\n1\t3,500\t3\n", "thousands or decimals"),
        ("Interval: 100\nu,y\n5,2\n3,3\n4,1\n", "does not settle the period"),
        ("Sample rate: 1,000 Hz\nu,y\n5,2\n3,3\n4,1\n", "does not settle the period"),
        ("Sample rate: 10 000 Hz\nu,y\n5,2\n3,3\n4,1\n", "does not settle the period"),
        (b"\xd0\xcf\x11\xe0\xa1", "damaged"),
        (b"PK\x03\x04junk", "damaged"),
        ("1," * 2000 + "1\n" + "2," * 2000 + "2\n", "the limit of 1,000 columns"),
        ("t,u,y\n" + "0,1,2\n" * 9 + "\n" * 10_000_001, "the limit of 10,000,000 rows"),
    ],
    ids=range(15),
)
def test_bad_input_names_the_file_and_the_cause(save, content, message):
    with pytest.raises(DataError, match=rf"log\.csv.*({message})"):
        read_log(save(content), "u", "y")


def test_bad_options_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"Cannot read .*none\.csv"):
        read_log(tmp_path / "none.csv", "u", "y")
    with pytest.raises(OptionError, match="weeks"):
        read(K, time_unit="weeks")
    with pytest.raises(DataError, match="dt is -1"):
        read(K, dt=-1)
    with pytest.raises(DataError, match="chosen twice"):
        read_log({"t": K, "u": U}, "u", 2)
    with pytest.raises(DataError, match="is the time"):
        read_log({"t": K, "u": U, "y": Y}, 1, 2)


def test_sizes_past_the_limits_are_refused_before_they_are_allocated(tmp_path, monkeypatch):
    fast = np.where(K < 6, 1e-7 * K, K)
    with pytest.raises(DataError, match="limit"):
        read(K).resample(1e-9)
    assert len(read(fast, y=np.where(K < 6, Y, np.nan))) < 1000
    monkeypatch.setattr("pwlnn.signals.reading.sheet.MAX_BYTES", 100_000)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", " " * 200_000)
    with pytest.raises(DataError, match="limit of 100,000 bytes"):
        read_log(tmp_path / "a.xlsx", "u", "y")


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", u=np.array([time.struct_time, 1], dtype=object), y=[1, 2])
    with pytest.raises(DataError, match="pickle"):
        read_log(tmp_path / "a.npz", "u", "y")


def test_logs_must_agree_on_units():
    logs = [{"t": K, "u": U, f"y ({unit})": Y} for unit in ("°C", "degC", "K")]
    assert len(read_logs(logs[:2], "u", "y")) == 2
    with pytest.raises(DataError, match="different units"):
        read_logs(logs, "u", "y")


def test_a_static_table_gives_labels_and_drops_incomplete_rows(save):
    path = save(
        '"Kind","Height","Mass"\n"Cat",25,4.5\n"Dog",,20\n"Dog",55,21.5\n"cat ",23,4\n"Cat",24,5\n,30,6\n'
    )
    table = read_table(path, ["height", 3], "kind")
    assert table.x.tolist() == [[25, 4.5], [55, 21.5], [23, 4], [24, 5]] and table.y is None
    assert table.labels.tolist() == ["Cat", "Dog", "Cat", "Cat"] and noted(table, "Dropped 2 rows")
    assert read_table(path, "Height", "Mass").y[:, 0].tolist() == [4.5, 21.5, 4, 5, 6]


@pytest.mark.parametrize(
    "text", ["0,30\n600,45.5\n", "time,setpoint\n0,30\n600,45.5", "# profile\nt (min);T\n0;30\n10;45,5\n"]
)
def test_set_points_are_read_in_seconds(save, text):
    times, values = read_setpoints(save(text))
    assert times.tolist() == [0, 600] and values.tolist() == [[30], [45.5]]


@pytest.mark.parametrize(
    "rows",
    [
        "0,30\n60,4O\n120,50\n180,20",
        "0,30\n60\n120,50\n180,20",
        "0,30\n60,40\n50,50",
        "0,30\n60,40\n120,50\n180",
        "0,3O\n60,40\n120,50",
        "0,30\nl20,40\n180,50",
        "0,30\n60,40,5\n120,50\n180,20",
        "0,30\n60,\n120,50",
        "0,30\n60,40\n120,45\n180,off",
    ],
)
@pytest.mark.parametrize("header", ["", "t,sp\n"])
def test_a_slip_in_a_set_point_file_is_refused(save, header, rows):
    with pytest.raises(DataError):
        read_setpoints(save(header + rows + "\n"))


def test_a_line_of_labelled_set_points_is_not_skipped(save):
    with pytest.raises(DataError, match="line 3"):
        read_setpoints(save("t=0 sp=30\nt=60 sp=40\n90 0\nt=120 sp=50\nt=180 sp=20\n"))


def test_runs_with_a_name_each_are_restarts_and_not_signals():
    data = read_log({"name": np.repeat(["a", "b"], 100), "t": K % 100, "u": U, "y": Y}, "u", "y")
    assert lengths(data) == [100, 100]


def test_decimal_commas_between_commas_do_not_shift_the_names(save):
    with pytest.raises(DataError, match="No line of names fits"):
        read_log(save("t,u,y\n" + "".join(f"{k},{k % 7},5,20\n" for k in K)), "u", "y")


def test_rows_for_events_between_the_samples_leave_the_period_alone():
    events = [{"t": t, "u": u} for t, u in ((49.8, 60), (99.9, 30), (149.7, 80))]
    frame = pd.concat([pd.DataFrame({"t": K, "u": U, "y": Y}), pd.DataFrame(events)]).sort_values("t")
    data = read_log(frame, "u", "y")
    assert data.dt == 1 and (data.u[:, 0] == U).all() and (data.y[:, 0] == Y).all()


FLAWS = ["", "12", "12,4", "12,4,", "12,4,5,6,7", "12,4,x", "rebooting", "12,,7", '12,"4', "#1,2,3", "\xff\0"]


@pytest.mark.parametrize("flaw", [*FLAWS, "the header"])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("t,u,y", "{k},{u},{y:.2f}"),
        ("t,u,y", "2024-03-05 10:{m:02}:{s:02},{u},{y:.2f}"),
        ("t,mode,u,y", '{k},"heat",{u},{y:.2f}\r'),
        ("t u y", "{k:5} {u:6} {y:7.2f} "),
        ("dt = 1 s\nu,y", "{u},{y:.2f}"),
    ],
)
def test_flaws_in_a_large_file_are_read_as_in_a_small_one(save, monkeypatch, header, row, flaw):
    lines = [row.format(k=k, m=k // 60, s=k % 60, u=U[k], y=Y[k]) for k in K]
    for at in (199, 121, 120, 70):
        lines.insert(at, header.split("\n")[-1] if flaw == "the header" else flaw)
    path = save("\n".join([header, *lines])[:-2].encode("latin-1"))
    compare_both_ways(path, monkeypatch)
    assert open_sheet(path).columns[-1].cells is None  # Only the quick way keeps no text.


def test_a_large_capture_is_not_cut_at_the_spaces_of_its_stamps(save, monkeypatch):
    lines = [f"10:{k // 60:02}:{k % 60:02}.000 -> {U[k]:.0f},{Y[k]:.0f}\n" for k in K]
    compare_both_ways(save("09:59:59.000 -> u,y\n" + "".join(lines)), monkeypatch)


@pytest.mark.parametrize("form", NAMED)
def test_the_quick_way_reads_each_form_alike_or_stands_back(save, monkeypatch, form):
    compare_both_ways(save(NAMED[form]), monkeypatch)


def compare_both_ways(path, monkeypatch):
    usual = read_log(path, "u", "y")
    monkeypatch.setattr("pwlnn.signals.reading.plain.BLOCK", 100)
    monkeypatch.setattr("pwlnn.signals.reading.plain.ENDS", 460)  # 30 rows show a last number to be cut.
    quick = read_log(path, "u", "y")
    assert (quick.dt, quick.notes, quick.outputs) == (usual.dt, usual.notes, usual.outputs)
    np.testing.assert_array_equal(np.c_[quick.t, quick.u, quick.y], np.c_[usual.t, usual.u, usual.y])


def test_a_word_in_the_first_row_costs_one_value(save):
    data = read_log(save("t,u,y\n0,1,about 2\n1,2,3\n2,3,4\n3,1,5\n"), "u", "y")
    np.testing.assert_array_equal(data.y[:, 0], [np.nan, 3, 4, 5])
    assert noted(data, "y: took 1 cell with no number as missing (line 2)")


@pytest.mark.parametrize(
    "text", ["t;u;y\n1;5,000;20,125\n2;7,500;21,250\n", "u\ty\n5,000\t20,125\n7,500\t21,250\n"]
)
def test_three_digits_after_every_comma_are_decimals(save, text):
    assert read_log(save(text), "u", "y", dt=1).y[:, 0].tolist() == [20.125, 21.25]


def test_units_may_stand_in_full_width_brackets(tmp_path):
    text = "t\uff08ms\uff09,u\uff08%\uff09,y\uff3bcm\uff3d\n0,1,2\n500,1,3\n1000,2,4\n"
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    data = read_log(tmp_path / "log.csv", "u", "y")
    assert (data.dt, data.inputs[0].unit, data.outputs[0].unit) == (0.5, "%", "cm")
