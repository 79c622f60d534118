"""`--controller mpc` in `tune`, `simulate`, `export` and `design`."""

import json

import pandas as pd
import pytest
from bs4 import BeautifulSoup
from predictive_cases import model_of

import pwlnn
from pwlnn.workflows import design


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: pwlnn.save(model_of(name), "model.json")


def test_tune_simulate_and_export_take_a_predictive_controller(cli, saved, tmp_path):
    saved("crossed")
    limits = ["--limits", -5, 15, "--output-limits", "-inf", 18, "--output-limits", 0, "inf"]
    done = cli(
        "tune", "model.json", *limits, "--weight", "y2=0.5", "-o", "c.json", "--plot", "c.png", "--json"
    )
    facts = json.loads(done.out)
    assert (facts["output_limits"], facts["weights"]) == ([[None, 18], [0, None]], [1, 0.5])
    assert facts["margins"]["ms"] < 1.41

    (tmp_path / "plan.csv").write_text("time,a,b\n0,9,9\n100,10,9.8\n")
    iae = [
        json.loads(cli("simulate", "model.json", "c.json", "--setpoint", "plan.csv", "--json", *more).out)[
            "loops"
        ][0]["iae"]
        for more in ([], ["--ahead"])
    ]
    assert iae[1] < 0.7 * iae[0]
    for _ in range(2):
        assert cli("simulate", "model.json", "c.json", "-o", "run.csv", "--plot", "run.png").status == 0
    assert {"y1 (K)", "y2 (K)", "u1 (%)", "u2 (%)"} < set(pd.read_csv("run.csv"))
    assert cli("export", "model.json", "c.json", "-o", "bundle").status == 0
    assert (tmp_path / "bundle/c/pwlnn_mpc.c").exists()


def test_either_kind_of_controller_replaces_the_other(cli, saved):
    saved("lag")
    for kind, name in (("pid", "PID"), ("mpc", "MPC"), ("pid", "PID")):
        assert cli("tune", "model.json", "--controller", kind, "-o", "c.json").status == 0
        assert type(pwlnn.load("c.json")).__name__ == name
        assert f"{name[:2]}" in cli("simulate", "model.json", "c.json").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--controller", "lqr"], "Choose pid or mpc"),
        (["--controller", "mpc", "--pi"], "--pi is an option of the PID"),
        (["--controller", "pid", "--output-limits", 0, 1], "--controller mpc"),
    ],
)
def test_options_of_the_other_kind_are_refused(options, message, cli, saved):
    saved("lag")
    assert message in cli("tune", "model.json", *options).err


@pytest.fixture(scope="module")
def log():
    return pwlnn.plants.VALVE.log(rows=1500)


def test_design_says_what_a_predictive_controller_gains(log):
    result = pwlnn.design(log, effort="quick", jobs=1, limits=(0, 100), controller="mpc")
    gain = result.summary()["mpc_gain"]
    assert result.mpc and gain["ahead"] < gain["follow"] < 1
    assert "of the PID's IAE" in BeautifulSoup(result.to_html(), "html.parser").text


def test_design_takes_a_predictive_controller_if_no_pid_can_serve(log, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise pwlnn.TuningError("The loops fight.")

    monkeypatch.setattr(design, "tune_loops", refuse)
    result = pwlnn.design(log, tmp_path, effort="quick", jobs=1, limits=(0, 100))
    assert "The loops fight." in result.warnings[0]
    assert pwlnn.load(tmp_path / "controller.json").horizon == result.mpc.horizon
    assert "predictive controller for rise is ready" in (tmp_path / "report.html").read_text()
    with pytest.raises(pwlnn.TuningError, match="fight"):
        pwlnn.design(log, effort="quick", jobs=1, controller="pid")
