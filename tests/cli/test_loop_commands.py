"""Several loops, and measured disturbances, from the command line."""

import json

import numpy as np
import pytest
from known_models import two_by_two
from pid_cases import heat_cool

import pwlnn


def test_all_loops_are_tuned_simulated_and_exported_together(cli, tmp_path):
    model, first, second = (tmp_path / name for name in ("model.json", "pid.json", "pid-2.json"))
    pwlnn.save(two_by_two(((1.0, 0.8), (0.8, 1.0))), model)
    done = cli("tune", model, "-o", first, "--json")
    assert [loop["output"] for loop in json.loads(done.out)["loops"]] == ["y1", "y2"]
    (tmp_path / "plan.csv").write_text("time,a,b\n0,9,9\n10,9.2,9\n500,9.2,9\n")
    done = cli(
        "simulate", model, first, second, "--setpoint", tmp_path / "plan.csv", "-o", tmp_path / "run.csv"
    )
    assert done.status == 0, done.err
    assert np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1)[-1, [2, 4]] == pytest.approx(
        [9.2, 9], abs=1e-3
    )
    assert "one for each of y1, y2" in cli("simulate", model, first, second, "--setpoint", 9).err
    assert cli("simulate", model, first, second, "-o", tmp_path / "run.csv").status == 0
    run = np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1)
    stepped, both = run[len(run) // 4 - 1, [2, 4]], run[-1, [2, 4]]
    low, high = pwlnn.load(first).setpoints
    assert stepped - both == pytest.approx([(high - low) / 8, 0], abs=(high - low) / 400)
    assert cli("export", model, first, second, "-o", tmp_path / "bundle").status == 0


def test_a_schedule_is_chosen_by_name_and_disturbances_come_from_a_file(cli, tmp_path):
    model, pid = tmp_path / "model.json", tmp_path / "pid.json"
    pwlnn.save(heat_cool(), model)
    assert "at d (%):" in cli("tune", model, "--schedule-on", "d", "--no-feedforward", "-o", pid).out
    assert pwlnn.load(pid).feedforward is None
    (tmp_path / "d.csv").write_text("time,d\n0,5\n20,7\n400,7\n")
    done = cli(
        "simulate",
        model,
        pid,
        "--setpoint",
        8,
        "--disturbances",
        tmp_path / "d.csv",
        "-o",
        tmp_path / "run.csv",
    )
    assert done.status == 0, done.err
    assert np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1)[[0, -1], 3] == pytest.approx(
        [3, 1], abs=1e-3
    )
