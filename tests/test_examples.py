import re
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def quick(example, tmp_path):
    return lambda name, *arguments: example(name, *arguments, "--quick", "--jobs", 1, "-o", tmp_path)


def test_every_example_has_a_test():
    tests = "".join(
        Path(__file__).with_name(name).read_text("utf-8") for name in ("test_examples.py", "test_docs.py")
    )
    assert [path.name for path in EXAMPLES.glob("*.py") if f'"{path.name}"' not in tests] == []


def test_the_first_paper_matches_table_iii_and_shows_the_plateau(quick, tmp_path):
    text = quick("relu_against_sls.py")
    assert "Table III" in text
    assert "Table IV" in text

    def error(system):
        return np.exp(np.log(pd.read_csv(tmp_path / f"system_{system}.csv").error).mean())

    # The geometric means of the paper's rows.
    assert 0.5 < error(3) / 1.37e-5 < 2
    assert error(4) < 4.9e-7
    assert error(5) < 0.1 * 8.77e-4
    assert error("5_without_lag") == pytest.approx(8.77e-4, rel=0.1)
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_the_second_paper_says_when_its_data_is_simulated(quick, tmp_path):
    assert "simulated stand-in" in quick("activations_and_learning_rates.py")
    runs = pd.read_csv(tmp_path / "runs.csv").groupby("learning_rate").loss_at_2000
    assert runs.size().tolist() == [4] * 6
    assert runs.median()[1.0] < 0.26 < runs.median()[0.001]
    assert (tmp_path / "losses.png").exists()


def test_the_second_paper_reads_a_file(quick, tmp_path):
    height = np.random.default_rng(0).normal(66, 4, 3000)
    people = pd.DataFrame(
        {"Gender": np.where(height > 66, "Male", "Female"), "Height": height, "Weight": 160}
    )
    people.to_csv(tmp_path / "people.csv", index=False)
    assert "simulated" not in quick("activations_and_learning_rates.py", str(tmp_path / "people.csv"))
    assert pd.read_csv(tmp_path / "runs.csv").accuracy.max() > 0.97


def test_the_schedule_beats_the_best_single_pi_on_the_true_tank(example):
    text = example("schedule_a_tank.py", 5000)
    assert float(re.search(r"scheduled PI has an IAE of (\d+)", text)[1]) < 0.7 * 10450


def test_retuning_and_a_schedule_both_beat_the_best_single_pi(example, tmp_path):
    text = example("retune_every_sample.py", 3000, tmp_path / "run.png")
    retuned, scheduled = (list(map(float, row)) for row in re.findall(r"IAE (\S+),.*jump (\S+)", text))
    assert max(retuned[0], scheduled[0]) < 0.5693 * 60  # The best single PI's.
    assert min(retuned[1], scheduled[1]) > 0 and (tmp_path / "run.png").exists()


def test_the_predictive_controller_holds_crossed_tanks(example):
    errors = re.findall(r"ends within (\S+) cm", example("control_four_tanks.py"))
    assert len(errors) == 2 and max(map(float, errors)) < 0.05


@pytest.mark.skipif(sys.platform == "win32", reason="needs pseudo-terminals")
def test_the_simulated_device_is_held_at_its_set_point_against_a_load(example, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    example("simulated_device.py")
    (log,) = tmp_path.glob("*/run.csv")
    run = pd.read_csv(log)
    assert run["rise (K)"][run["time (s)"] > 4].median() == pytest.approx(45, abs=1.5)
