import json

import numpy as np
import pytest
from known_models import CURVE, bistable, hammerstein, integrator, two_by_two

import pwlnn
from pwlnn.report import render
from pwlnn.results import as_flags


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    model = hammerstein(*CURVE)
    for name, value in (
        ("model", model),
        ("two", two_by_two()),
        ("pid", pwlnn.tune_pid(model, derivative=False)),
    ):
        pwlnn.save(value, folder / f"{name}.json")
    return folder


def test_linearize_at_a_point_and_across_the_range(cli, files):
    point = json.loads(cli("linearize", files / "model.json", "--at", "y1=8.5", "--json").out)
    assert (point["u"], point["gain"], point["poles"]) == (pytest.approx(4.5), pytest.approx(3), [[0.9, 0]])
    assert "u1 = 4.5 %" in cli("linearize", files / "model.json", "--at", "8.5").out
    gains = [p["gain"] for p in json.loads(cli("linearize", files / "model.json", "--json").out)["points"]]
    assert gains == sorted(gains) and gains[0] < 1.6 and gains[-1] > 4.9


def test_linearize_along_a_log(cli, files, tmp_path):
    (tmp_path / "log.csv").write_text(
        "t,u1,y1\n" + "".join(f"{k},{0.5 if k < 27 else 4.5},7\n" for k in range(40))
    )
    common = ("linearize", files / "model.json", "--log", tmp_path / "log.csv", "--json")
    assert json.loads(cli(*common).out)["rows"] == [30, 10]
    assert [json.loads(cli(*common, "--row", row).out)["gain"] for row in (29, 30)] == pytest.approx([1, 3])
    assert cli(*common, "--row", 40).status == 2
    (tmp_path / "log.csv").write_text((tmp_path / "log.csv").read_text().replace("0,0.5,7", "0,,7", 1))
    assert json.loads(cli(*common, "--row", 29).out)["gain"] == pytest.approx(1)


def test_linearize_advises_on_pairing(cli, files):
    assert "clearly pair u1:y1 and u2:y2" in cli("linearize", files / "two.json").out
    held = cli("linearize", files / "two.json", "--at", "y1=12.5", "--hold", "u2=5", "--json")
    assert json.loads(held.out)["u"] == pytest.approx([5, 5])


def test_tune_saves_what_its_options_ask_for(cli, files, tmp_path):
    options = "--range 3 25 --limits -1 12 --ms 1.6 --pi --fixed --setpoint-weight 0.5"
    options += " --control-dt 0.5 --rate-limit 2"
    run = cli("tune", files / "model.json", "-o", tmp_path / "c.json", *options.split(), "--json")
    pid, printed = pwlnn.load(tmp_path / "c.json"), json.loads(run.out)
    assert (pid.kind, pid.setpoints, pid.limits, pid.limits_assumed) == ("fixed PI", (3, 25), (-1, 12), False)
    assert (pid.setpoint_weight, pid.dt, pid.rate_limit, pid.kp) == (0.5, 0.5, 2, printed["kp"])
    assert printed["margins"]["ms"] == pytest.approx(1.6, abs=0.01)


def test_tune_prints_the_forms_and_the_rivals(cli, files):
    text = cli("tune", files / "model.json").out
    for word in (
        "parallel",
        "ideal",
        "series",
        "%/K",
        "assumed",
        "fixed PID",
        "amigo",
        "simc",
        "pole-placement",
    ):
        assert word in text


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("model", "--range 5 99", "outside the data"),
        ("model", "--range 9 5", "lower first"),
        ("model", "--ms 0.9", "above 1"),
        ("model", "--method best", "amigo"),
        ("two", "--present kp=1", "clearly pair u1:y1"),
        ("two", "--loop u1:y1 --hold u2", "NAME=VALUE"),
        ("pid", "", "holds a controller"),
    ],
)
def test_a_refusal_exits_with_2_and_leaves_the_old_file(cli, files, tmp_path, model, options, cause):
    old = (files / "pid.json").read_text()
    (tmp_path / "c.json").write_text(old)
    run = cli("tune", files / f"{model}.json", "-o", tmp_path / "c.json", *options.split())
    assert (run.status, run.out, (tmp_path / "c.json").read_text()) == (2, "", old)
    assert cause in run.err


def test_simulate_follows_levels_or_a_file(cli, files, tmp_path):
    common = ("simulate", files / "model.json", files / "pid.json", "--start", 5, "--dwell", 200, "--load", 0)
    (tmp_path / "plan.csv").write_text("time,T\n0,10\n200,20\n")
    by_levels = cli(*common, "--setpoint", 10, "--setpoint", 20, "-o", tmp_path / "run.csv", "--json")
    assert by_levels.out == cli(*common, "--setpoint", tmp_path / "plan.csv", "--json").out
    _, setpoint, y, _, _ = np.loadtxt(tmp_path / "run.csv", delimiter=",", skiprows=1).T
    assert len(y) == 400 and json.loads(by_levels.out)["iae"] == pytest.approx(np.abs(setpoint - y).sum())


def test_simulate_warns_of_another_model(cli, files, tmp_path):
    pwlnn.save(hammerstein(*CURVE, pole=0.91), tmp_path / "other.json")
    assert "another model" in cli("simulate", tmp_path / "other.json", files / "pid.json").err
    assert cli("simulate", files / "model.json", files / "pid.json").err == ""


def test_every_result_draws_labelled_axes():
    model = hammerstein(*CURVE)
    tuning, log = pwlnn.tune(model), pwlnn.Data(np.linspace(0, 10, 50), np.linspace(0, 30, 50))
    results = [
        tuning, tuning.pid, tuning.run, tuning.comparison, pwlnn.tune(pwlnn.ProcessModel(1, [1, 1], 1)),
        pwlnn.static_curve(bistable()), pwlnn.static_curve(integrator()), pwlnn.linearize(two_by_two()),
        pwlnn.visited_regions(model, log), pwlnn.pair_signals(two_by_two()),
    ]  # fmt: skip
    for result in results:
        axes = render(result).axes
        assert all(one.has_data() or one.texts for one in axes)
        assert all(one.get_xlabel() or one.get_ylabel() for one in axes)


def test_a_message_names_the_keyword_in_python_and_the_flag_in_a_terminal(cli, tmp_path):
    pwlnn.save(two_by_two(), tmp_path / "model.json")
    with pytest.raises(pwlnn.OptionError, match="`loop='IN:OUT'`"):
        pwlnn.tune(two_by_two())
    done = cli("tune", tmp_path / "model.json", "--present", "kp=1", "--json")
    assert "with --loop IN:OUT." in done.err and "with --loop IN:OUT." in json.loads(done.out)["error"]
    text = "`setpoints=`, `noise_limit=`, `neurons=0`, `fixed=True`, `derivative=False`, `T1=4`, `pwlnn run`"
    assert as_flags(text) == "--range, --noise-limit, --neurons 0, --fixed, --pi, `T1=4`, `pwlnn run`"


def test_limits_and_ranges_are_given_once_or_for_each_signal(cli, tmp_path):
    pwlnn.save(two_by_two(), tmp_path / "model.json")
    common = ("tune", tmp_path / "model.json", "--loop", "u2:y2", "--json")
    found = json.loads(cli(*common, *["--limits", "0", "9", "--range", "4", "8", "--limits", "-1", "12"]).out)
    assert (found["limits"], found["setpoints"]) == ([-1, 12], [4, 8])
    assert "--range has 3 ranges" in cli(*common, *["--range", 4, 8] * 3).err
    assert cli(*common, "--limits", 0).status == 2


def test_a_band_is_tuned_and_shown_beside_the_rules(cli, files):
    done = cli("tune", files / "model.json", "--band", 5, 12, "--upset", 0.5, "--json")
    assert done.status == 0, done.err
    assert "simc" in done.out
