"""The README, the guides and the tutorial run as written, and the reference and the links are whole."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import pwlnn
from pwlnn.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("deploy/**/*.md")]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


@pytest.fixture
def follow(tmp_path, monkeypatch, cli):
    """Run a page's code blocks in order, in a folder with the examples. `.ci/run` runs the set-up and pytest.

    Commands that need hardware or the reader's own files are indented, and not fenced.
    """
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)

    def run(page):
        names, text = {}, (ROOT / page).read_text(encoding="utf-8")
        for language, code in re.findall(r"```(python|console|sh)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
                continue
            for command in re.split(r" && |\n", code.strip()):
                program, *arguments = shlex.split(command)
                if Path(program).name == "pwlnn":
                    result = cli(*arguments)
                    assert result.status == 0, result.err
                elif program == "python":
                    subprocess.run([sys.executable, *arguments], check=True)
                else:
                    assert {"venv", "install", "pytest"} & set(arguments), command
        return names

    return run


def test_the_readme_gives_a_controller_that_holds_on_the_true_tank(follow, tmp_path):
    follow("README.md")
    assert (tmp_path / "out" / "report.html").exists() and (tmp_path / "bundle" / "model.onnx").exists()
    pid = pwlnn.load(tmp_path / "out" / "controller.json")
    for level in (15, 35, 60):
        run = pwlnn.simulate_loop(pwlnn.plants.TANK, pid, np.full(1500, float(level)), y0=level - 2)
        assert run.y[-100:] == pytest.approx(level, abs=0.05)


def test_the_tutorial_finds_the_tanks_gain_and_holds_its_level(follow):
    names = follow("docs/tutorial.md")
    assert names["local"].gain == pytest.approx(1.4199, rel=0.15)
    assert names["tank"].y == pytest.approx(35, abs=0.1)


def test_a_step_test_gives_the_margins_asked_for_on_the_true_heater_and_deploys(follow, tmp_path):
    follow("docs/guides/step-test.md")
    pid, s = pwlnn.load("heater/controller.json"), 1j * np.geomspace(1e-3, 3, 2000)
    heater = 0.8 * np.exp(-5.5 * s) / (120 * s + 1) / (15 * s + 1)  # The hold adds half a period.
    law = pid.kp + pid.ki / s + pid.kd * s / (1 + pid.tf * s)
    assert np.abs(1 / (1 + law * heater)).max() == pytest.approx(1.4, abs=0.15)
    follow("docs/guides/deploy.md")
    assert (tmp_path / "bundle" / "c" / "fixed" / "pwlnn_fixed.h").exists()


def test_retuning_finds_the_present_gains_slow(follow):
    assert follow("docs/guides/retune.md")["now"].finding == "slow"


def test_autotune_gives_a_controller_that_holds_the_true_valve(follow):
    pid = follow("docs/guides/autotune.md")["tuner"].result.pid
    run = pwlnn.simulate_loop(pwlnn.plants.VALVE, pid, np.full(400, 55.0), y0=30)
    assert run.y[-50:] == pytest.approx(55, abs=0.05)


def test_a_motor_follows_known_moves_better_under_predictive_control(follow):
    pid, mpc = (np.abs(run.y - run.setpoint).mean() for run in follow("docs/guides/motor.md")["runs"])
    assert mpc < pid < 2


def test_both_true_tanks_reach_their_set_points(follow):
    runs = follow("docs/guides/several-outputs.md")["runs"]
    assert [run.y[-10:].mean() for run in runs] == pytest.approx([14, 14], abs=0.1)


def test_tanh_fits_a_smooth_map_best(follow):
    runs = follow("docs/guides/compare.md")["result"].runs
    assert runs[runs.neurons == 16].groupby("activation").error.median().idxmin() == "tanh"


def test_a_static_network_fits_its_map(follow):
    network = follow("docs/training.md")["network"]
    assert network.predict([[0.5, 0.0]]).item() == pytest.approx(np.sin(1.5), abs=0.05)


def test_the_example_logs_are_what_their_program_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples" / "simulate_logs.py"))
    for path in (ROOT / "examples").glob("*.csv"):
        made, kept = (pd.read_csv(one, comment="#").to_numpy() for one in (tmp_path / path.name, path))
        assert made == pytest.approx(kept, abs=0.11)


def test_the_manual_names_only_options_and_functions_that_exist(cli):
    commands = get_command(app).commands.values()
    options = {name for one in commands for it in one.params for name in it.opts + it.secondary_opts}
    options |= {*FLAG.findall(cli("run", "--help").out), "--own"}
    pages = [page for page in PAGES if page.parent.name in ("docs", "guides") and page.name != "papers.md"]
    text = "\n".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *pages])
    assert set(FLAG.findall(text)) <= options
    assert set(re.findall(r"\bpwlnn\.([a-z]\w*)\(", text)) <= set(dir(pwlnn))


def test_the_reference_names_every_command_and_public_name():
    text = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert [
        name for name in [*get_command(app).commands, *dir(pwlnn)] if not re.search(f"`{name}[` ]", text)
    ] == []
    assert all(getattr(pwlnn, name).__doc__ for name in dir(pwlnn))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
