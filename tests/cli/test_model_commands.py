"""`identify` and `validate` on the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from design_logs import plant_log

import pwlnn

FIXED = ("-u", "heat", "-y", "temp", "--na", 1, "--nb", 1, "--delay", 2, "--neurons", 0)


def write(path, log, name="temp"):
    jitter = np.random.default_rng(0).uniform(0, 0.01, len(log))
    pd.DataFrame({"time": (log.t + jitter).round(3), "heat": log.u[:, 0], name: log.y[:, 0]}).to_csv(
        path, index=False
    )
    return path


@pytest.fixture
def files(tmp_path, cli):
    log, model = write(tmp_path / "log.csv", plant_log()), tmp_path / "model.json"
    assert cli("identify", log, *FIXED, "-o", model).status == 0
    return log, model


def test_identify_saves_the_plant_and_prints_one_json_object(cli, files):
    log, model = files
    run = cli("identify", log, *FIXED, "-o", model, "--json")
    assert json.loads(run.out)["held_out"]["temp"]["rmse"] == pytest.approx(0.05, rel=0.15)
    assert pwlnn.load(model).network.bypass[0] == pytest.approx([0.9, 0.2], abs=0.002)
    assert pwlnn.load(model).dt == 0.5


@pytest.mark.parametrize("period", [[], ["--model-dt", 1.0]])
def test_validate_writes_one_row_per_row_of_the_log(cli, tmp_path, period):
    model, other = tmp_path / "m.json", write(tmp_path / "other.csv", plant_log(333, seed=1))
    cli(
        "identify",
        write(tmp_path / "log.csv", plant_log()),
        "-u",
        2,
        "-y",
        3,
        "--neurons",
        0,
        *period,
        "-o",
        model,
    )
    run = cli("validate", model, other, "--init", 10, "-o", tmp_path / "run.csv", "--json")
    written, logged = pd.read_csv(tmp_path / "run.csv"), pd.read_csv(other)
    assert list(written) == ["time", "temp"]
    assert written["time"].tolist() == pytest.approx(logged["time"].tolist())
    rmse = np.sqrt(np.mean((written["temp"] - logged["temp"])[10:] ** 2))
    assert json.loads(run.out)["outputs"]["temp"]["free_run"]["rmse"] == pytest.approx(rmse)
    assert rmse < 0.2


def test_validate_takes_other_column_names_and_draws(cli, files, tmp_path):
    other = write(tmp_path / "other.csv", plant_log(seed=2), name="T")
    assert 'no column "temp"' in cli("validate", files[1], other).err
    assert "free run" in cli("validate", files[1], other, "-y", "T", "--plot", tmp_path / "run.png").out
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_exits_2_and_leaves_every_file_as_it_was(cli, files, tmp_path):
    log, model = files
    still = write(tmp_path / "still.csv", pwlnn.Data(np.ones(99), np.arange(99.0), 0.5))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, cause in [
        (("identify", tmp_path / "none.csv", *FIXED, "-o", model), "none.csv"),
        (("identify", log, "-u", "heat", "-y", "flow", "-o", model), "flow"),
        (("identify", still, *FIXED, "-o", model), "never moves"),
        (("identify", log, *FIXED, "-o", log), "would overwrite"),
        (("identify", log, *FIXED, "-o", tmp_path), "is a folder"),
        (("validate", log, log), "damaged"),
        (("validate", model, log, "-o", model), "would overwrite"),
        (("validate", model, log, "--init", 9999), "Lower --init"),
        (("validate", model, log, "--plot", tmp_path / "run.doc"), ".png"),
    ]:
        run = cli(*arguments)
        assert (run.status, run.out, run.err.count("Error:")) == (2, "", 1)
        assert cause in run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
