import json
import math
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from device_ports import FakeTCLab, Terminal, rows_of, wait_until, when

import pwlnn
from pwlnn.workflows.listening import parse
from pwlnn.workflows.record import record

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs pseudo-terminals")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log.csv"


@pytest.fixture
def device():
    with pwlnn.SimulatedDevice("valve", speed=100, y=40.0) as simulated:
        yield simulated


@pytest.mark.parametrize("name", ["steps", "prbs", "aprbs", "multisine"])
def test_each_signal_is_sent_and_logged_on_time(name, cli, device, log):
    given = f"--signal {name} --limits 40 80 --safe 0 --dt 0.01 --duration 0.5 --hold 0.05 --json"
    done = cli("record", device.port, "-o", log, *given.split())
    header, rows = rows_of(log)
    assert header == ["time (s)", "valve (%)", "rise (K)"]
    assert json.loads(done.out)["rows"] == len(rows)
    assert list(device.commands) == [*(row[1] for row in rows), 0]
    planned = getattr(pwlnn, name)(50, (40, 80), 5)
    assert [row[1] for row in rows] == pytest.approx([planned[int(row[0] / 0.01 + 1e-4)] for row in rows])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--signal prbs --safe 0", "--limits"),
        ("--signal prbs --limits 0 50", "--safe"),
        ("--limits 0 50 --safe 0", "need a --signal"),
        ("--signal chirp --limits 0 50 --safe 0", "multisine"),
        ("--signal prbs --limits 0 50 --safe 0 -u pump", "Choose from valve"),
        ("--signal prbs --limits 0 50 --safe 0 --dt 0", "above 0"),
        ("--signal prbs --limits 0 50 --safe 0 --duration 1e12", "shorter --duration"),
    ],
)
def test_nothing_is_driven_without_sound_settings(arguments, message, cli, device, log):
    done = cli("record", device.port, "-o", log, *arguments.split())
    assert (done.status, list(device.commands), log.exists()) == (2, [], False)
    assert message in done.err


def test_a_trip_ends_an_experiment(cli, device, log):
    given = "--signal prbs --limits 90 100 --safe 1 --dt 0.01 --trip 0 50"
    assert "past the trip limits" in cli("record", device.port, "-o", log, *given.split()).err
    assert device.u == 1


def test_a_crash_loses_no_row(device, log):
    given = "--signal aprbs --limits 40 80 --safe 1 --dt 0.02"
    with subprocess.Popen(
        [sys.executable, "-m", "pwlnn", "record", device.port, "-o", log, *given.split()]
    ) as process:
        try:
            wait_until(lambda: len(device.commands) >= 20)
        finally:
            process.kill()
    assert len(rows_of(log)[1]) >= len(device.commands) - 1


def test_a_tclab_is_read_without_being_driven_and_its_heaters_get_unlike_signals(log, tmp_path):
    with Terminal(lab := FakeTCLab()) as terminal:
        record(terminal.port, tmp_path / "idle.csv", dt=0.02, duration=0.1, outputs=["T2"])
        assert rows_of(tmp_path / "idle.csv")[1][0][1:] == [0, 0, 45]
        settings = {"signal": "aprbs", "limits": (10, 60), "safe": 0, "dt": 0.01, "duration": 0.4}
        with pytest.raises(pwlnn.OptionError, match="Say which to drive"):
            record(terminal.port, log, **settings)
        assert not any(line.startswith("Q") for line in terminal.heard)
        record(terminal.port, log, inputs=["Q1", "Q2"], **settings)
    assert all(row[1] != row[2] for row in rows_of(log)[1])
    assert lab.values["Q1"] == lab.values["Q2"] == 0


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1.5, -2\t3e2", {0: 1.5, 1: -2, 2: 300}),
        ("T1:23.5 T2:24", {"T1": 23.5, "T2": 24}),
        ("u:5,set point:-1.5e1", {"u": 5, "set point": -15}),
        ("Temp: 23.5 *C  Humidity = 40 %, flow: 3 L/s", {"Temp": 23.5, "Humidity": 40, "flow": 3}),
        ("T: 21.5°C P:3", {"T": 21.5, "P": 3}),
        ("T:nan", {"T": math.nan}),
        ("T:23,5", {}),
        ("time: 12:30:01", {}),
        ("mode: info", {}),
        ("Starting in 3 seconds", {}),
        ("# missed = 4", {}),
        ("2\ufffd3.5", {}),
    ],
)
def test_lines_as_sketches_print_them(line, expected):
    assert parse(line) == pytest.approx(expected, nan_ok=True)


def listen(log, content, rows):
    """Print `content` once `record` listens, then wait for `rows` rows and press Ctrl-C."""
    notes = []

    def print_and_stop():
        time.sleep(0.5)
        terminal.write(content)
        try:
            wait_until(lambda: log.read_bytes().count(b"\n") > rows, 20)
        finally:
            signal.raise_signal(signal.SIGINT)

    with Terminal() as terminal, when(lambda: notes, print_and_stop):
        report = record(terminal.port, log, progress=notes.append).summary()
    assert not terminal.heard
    header, table = rows_of(log)
    return header[1:], [row[1:] for row in table], report


def test_listening_skips_noise_takes_a_header_and_keeps_only_whole_lines(log):
    content = (
        b"\xff\x00\xfe\r\n7\r\nmillis,=heat\r\n"
        + b"".join(b"%d,%d.5\r\n" % (k, k) for k in range(8))
        + b"1,2,3\r\n9,9\r\n10,1"
    )
    header, rows, report = listen(log, content, 9)
    assert header == ["millis", "'=heat"]
    assert rows == [*([k, k + 0.5] for k in range(8)), [9, 9]]
    assert report["skipped_lines"] == 4


def test_listening_to_pairs_on_separate_lines_and_to_a_late_name(log):
    content = b"firmware: 2\n" + 4 * b"u:1\ny:2\n" + 4 * b"y:3 late:4\n"
    header, rows, report = listen(log, content, 12)
    assert (header, report["warnings"], list(log.parent.iterdir())) == (["u", "y", "late"], [], [log])
    np.testing.assert_array_equal(rows[:2], [[1, np.nan, np.nan], [np.nan, 2, np.nan]])
    np.testing.assert_array_equal(rows[-2:], 2 * [[np.nan, 3, 4]])


def test_listening_to_a_silent_port_leaves_no_log(cli, log):
    with Terminal() as terminal:
        done = cli("record", terminal.port, "-o", log, "--duration", 0.2)
    assert (done.status, log.exists()) == (2, False)
    assert "printed no numbers" in done.err


def test_record_then_design_then_run_against_the_device_command(cli, log, tmp_path):
    command = [sys.executable, "-m", "pwlnn", "device", "valve", "--speed", "50", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            port = json.loads(process.stdout.readline())["port"]
            given = "--signal aprbs --limits 35 92 --safe 60 --dt 0.04 --duration 24 --hold 0.6"
            assert cli("record", port, "-o", log, *given.split()).status == 0
            given = "-u valve -y rise --effort quick --jobs 1 --range 25 55"
            designed = cli("design", log, "-o", tmp_path / "out", *given.split())
            assert designed.status == 0, designed.err
            given = f"--port {port} --setpoint 45 --safe 0 --limits 0 100 --duration 5"
            assert cli("run", tmp_path / "out/bundle", "-o", tmp_path / "run.csv", *given.split()).status == 0
        finally:
            process.terminate()
    rows = np.array(rows_of(tmp_path / "run.csv")[1])
    assert np.nanmedian(rows[rows[:, 0] > 4, 2]) == pytest.approx(45, abs=1.5)
    assert process.returncode == 0
