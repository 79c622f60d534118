import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import typer
from design_logs import GAIN, QUICK, contents, crossed_log, lagged, plant_log, stairs, write_log
from scipy.signal import lfilter

import pwlnn
from pwlnn.cli.app import app
from pwlnn.identification.networks.shooting import settle
from pwlnn.numerics.compiled import COMPILING
from pwlnn.workflows import design as workflow
from pwlnn.workflows.preloading import compile_networks

RESULTS = ["bundle", "controller.json", "model.json", "report.html"]
SIGNALS = ["-u", "heat", "-y", "temp", "--effort", "quick", "--neurons", 0, "--jobs", 1]
LINEAR = QUICK | {"neurons": 0}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return pwlnn.design(plant_log(), tmp_path_factory.mktemp("first") / "out", **LINEAR)


@pytest.fixture
def out(first, tmp_path):
    """A folder that holds earlier results, and a file of the user's."""
    folder = shutil.copytree(first.directory, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    return folder


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "run.csv", plant_log(seed=1))


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("pwlnn.report.page.data_urls", lambda figures: [""] * len(figures))


def test_the_files_belong_together(first):
    folder = first.directory
    assert names(folder) == RESULTS
    model, pid = pwlnn.load(folder / "model.json"), pwlnn.load(folder / "controller.json")
    assert pid == first.pid and pid.tuned_on == model.fingerprint == first.model.fingerprint
    assert model.fingerprint in (folder / "bundle/manifest.json").read_text()
    assert model.fingerprint in (folder / "report.html").read_text(encoding="utf-8")
    assert first.bundle.directory == folder / "bundle"
    assert pwlnn.linearize(model, y=30.0).gain == pytest.approx(GAIN, rel=0.02)


def test_the_controller_holds_the_true_plant(first):
    pid, u, y = first.pid, [4.0, 4.0], [28.0]
    pid.reset(4.0, 28.0)
    for _ in range(150):
        y.append(0.9 * y[-1] + 0.1 * (20 + GAIN * u[-2]))
        u.append(pid.step(31.0, y[-1]))
    assert y[-1] == pytest.approx(31.0, abs=0.01)
    assert max(y) < 31.0 + 0.15 * 3


def test_without_a_folder_nothing_is_written_or_printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    result = pwlnn.design(plant_log(), ms=1.7, derivative=False, limits=(0, 12), **LINEAR)
    assert not names(tmp_path) and capsys.readouterr() == ("", "")
    assert (result.pid.kd, result.pid.limits, result.files) == (0, (0, 12), ())
    assert max(result.tuning.margins.ms, result.tuning.margins.mt) == pytest.approx(1.7, abs=0.03)
    assert "The plant: heat (W) moves temp (degC)" in repr(result)


def test_the_command_has_every_option_of_identify_and_tune():
    commands = typer.main.get_command(app).commands
    ours, *stages = (
        {flag: option.default for option in commands[name].params for flag in option.opts}
        for name in ("design", "identify", "tune")
    )
    for stage in stages:
        for flag in set(stage) - {"--out", "-o", "--plot", "model_file"}:
            assert ours[flag] == stage[flag], flag


def test_json_is_one_object_and_its_command_repeats_the_job(cli, log, tmp_path, no_plots):
    folder = tmp_path / "my results"
    run = cli("design", log, *SIGNALS, "-o", folder, "--pi", "--limits", -1, 12.5, "--delay", 2, "--json")
    summary = json.loads(run.out)
    assert run.status == 0 and "Tuning" in run.err
    assert summary["controllers"][0]["limits"] == [-1, 12.5]
    assert sorted(Path(path).name for path in summary["files"]) == RESULTS
    again = cli(*shlex.split(summary["command"])[1:])
    assert again.status == 0 and "report.html" in again.out
    for name in ("model.json", "controller.json", "report.html"):
        assert (folder / name).read_bytes() == (folder / "previous" / name).read_bytes()


def test_earlier_results_move_aside_and_none_is_deleted(cli, log, out, no_plots):
    oldest = contents(out)
    del oldest["notes.txt"]
    assert cli("design", log, *SIGNALS, "-o", out).status == 0
    assert contents(out / "previous") == oldest
    second = (out / "controller.json").read_bytes()
    (out / "previous/mine.txt").write_text("also mine")
    assert cli("design", log, *SIGNALS, "-o", out, "--pi").status == 0
    assert names(out) == sorted([*RESULTS, "notes.txt", "previous"])
    assert names(out / "previous") == sorted([*RESULTS, "1", "mine.txt"])
    assert (out / "previous/controller.json").read_bytes() == second
    assert contents(out / "previous/1") == oldest


def test_a_refusal_keeps_the_model_and_a_report_but_no_controller(cli, log, out, first):
    run = cli("design", log, *SIGNALS, "-o", out, "--range", 100, 200)
    assert run.status == 2 and run.out == "" and "Traceback" not in run.err
    assert names(out) == ["model.json", "notes.txt", "previous", "report.html"]
    assert names(out / "previous") == RESULTS
    assert pwlnn.load(out / "model.json").fingerprint != first.model.fingerprint
    cause = run.err.split("Error: ")[1][:30]
    report = (out / "report.html").read_text(encoding="utf-8")
    assert cause in report and "no controller" in report and "Gains to use" not in report


def test_in_python_a_refusal_carries_the_model():
    with pytest.raises(pwlnn.TuningError) as refusal:
        pwlnn.design(plant_log(), setpoints=(100, 200), **LINEAR)
    assert refusal.value.design.model.dt == 0.5 and refusal.value.design.pids == ()


def test_a_failed_export_keeps_the_controller_and_says_why(out, monkeypatch, no_plots):
    def export(*_, **__):
        raise pwlnn.ExportError("float32 cannot hold it.")

    monkeypatch.setattr(pwlnn, "export", export)
    with pytest.raises(pwlnn.ExportError):
        pwlnn.design(plant_log(seed=1), out, **LINEAR)
    assert names(out) == ["controller.json", "model.json", "notes.txt", "previous", "report.html"]
    assert "float32 cannot hold it." in (out / "report.html").read_text(encoding="utf-8")


def test_an_output_that_no_model_explains_gives_nothing(cli, tmp_path):
    noise = np.random.default_rng(0).normal(size=600)
    log = write_log(
        tmp_path / "run.csv", pwlnn.Data(stairs(600, 0), noise, inputs=["heat"], outputs=["temp"])
    )
    run = cli("design", log, *SIGNALS, "-o", tmp_path / "out", "--json")
    assert run.status == 2 and "No model explains temp" in json.loads(run.out)["error"]
    assert names(tmp_path) == ["run.csv"]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (["-y", "T9"], "T9"),
        (["--ms", 0.5], "above 1"),
        (["--limits", 5, 1], "lower first"),
        (["--method", "magic"], "magic"),
        (["--activation", "magic"], "magic"),
        (["--loop", "heat:tmep"], "tmep"),
        (["--hold", "fan=1"], "fan"),
        (["--hold", "heat=1"], "heat"),
        (["--loop", "heat:temp", "--hold", "heat=1"], "cannot be held"),
        (["--delay", 1, "--delay", 2], "one per input"),
    ],
)
def test_bad_input_is_refused_before_the_search_and_moves_nothing(cli, log, out, monkeypatch, mistake, cause):
    monkeypatch.setattr("pwlnn.identification.identify.begin", lambda *_: pytest.fail("The search began."))
    before = contents(out)
    run = cli("design", log, *SIGNALS, "-o", out, *mistake)
    assert run.status == 2 and cause in run.err.split("Error: ")[1]
    assert contents(out) == before


def test_an_unknown_keyword_is_named():
    with pytest.raises(pwlnn.OptionError, match=r'"nuerons".*neurons'):
        pwlnn.design(plant_log(), nuerons=3)


@pytest.mark.parametrize("name", ["model.json", "report.html", "bundle/app.js", "bundle", "previous"])
def test_another_programs_file_is_never_moved(cli, log, tmp_path, name):
    theirs = tmp_path / "out" / name
    theirs.parent.mkdir(parents=True)
    theirs.write_text('{"layers": []}')
    before = contents(tmp_path)
    run = cli("design", log, *SIGNALS, "-o", tmp_path / "out")
    assert run.status == 2 and "another folder" in run.err and "Identifying" not in run.err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("inside", ["", "results"])
def test_a_file_is_no_folder(cli, log, inside):
    run = cli("design", log, *SIGNALS, "-o", log / inside)
    assert run.status == 2 and "is not a folder" in run.err and "Identifying" not in run.err


def test_ctrl_c_while_drawing_leaves_things_as_they_were(out, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("pwlnn.report.page.controller_images", interrupt)
    before = contents(tmp_path)
    for folder in (out, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt):
            pwlnn.design(plant_log(seed=1), folder, **LINEAR)
    assert contents(tmp_path) == before


def test_no_moment_has_a_controller_beside_another_model(out, monkeypatch, no_plots):
    """Ctrl-C comes at the last move, so that every move is seen both done and undone."""
    rename, before, moves = Path.rename, contents(out), []

    def watched(source, target):
        if Path(target) == out / "controller.json" and "interrupted" not in moves:
            moves.append("interrupted")
            raise KeyboardInterrupt
        rename(source, target)
        if (out / "controller.json").exists():
            assert pwlnn.load(out / "controller.json").tuned_on == pwlnn.load(out / "model.json").fingerprint
        moves.append(target)

    monkeypatch.setattr(Path, "rename", watched)
    with pytest.raises(KeyboardInterrupt):
        pwlnn.design(plant_log(seed=1), out, **LINEAR)
    assert out / "previous/model.json" in moves and contents(out) == before


def test_several_loops_get_a_file_each_and_one_bundle(tmp_path, no_plots):
    result = pwlnn.design(crossed_log(), tmp_path, **LINEAR)
    pids = [pwlnn.load(tmp_path / name) for name in ("controller.json", "controller-2.json")]
    assert [(pid.input.name, pid.output.name, np.sign(pid.kp)) for pid in pids] == [
        ("b", "p", 1),
        ("a", "q", -1),
    ]
    assert len(json.loads((tmp_path / "bundle/manifest.json").read_text())["loops"]) == 2
    with pytest.raises(pwlnn.OptionError, match="pids"):
        _ = result.pid
    one = pwlnn.design(crossed_log(), tmp_path, loop="a:q", hold={"b": 4}, **LINEAR)
    assert one.pid.held == {"b": 4} and names(tmp_path) == sorted([*RESULTS, "previous"])


def test_a_sensor_that_starts_late_is_still_validated(tmp_path, no_plots):
    u = stairs(700, 3)
    y = lagged(u) + np.random.default_rng(0).normal(0, 0.02, 700)
    y[:120] = np.nan
    result = pwlnn.design([pwlnn.Data(u, y), pwlnn.Data(u[200:202], y[200:202])], tmp_path, **LINEAR)
    assert result.validation.free_run["y"].model.rmse < 0.03


def test_compilation_is_announced_once_and_only_when_it_happens(first, monkeypatch):
    lines, validate = [], workflow.validate
    pwlnn.design(plant_log(), progress=lines.append, **LINEAR)
    assert COMPILING not in lines

    def compiling(*arguments):
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
        return validate(*arguments)

    monkeypatch.setattr(workflow, "validate", compiling)
    pwlnn.design(plant_log(), progress=lines.append, **LINEAR)
    assert lines.count(COMPILING) == 1


def test_the_command_writes_the_same_files_with_further_processes(cli, log, tmp_path, monkeypatch):
    words = ["design", str(log), "-u", "2", "-y", "3", "--effort", "quick", "--neurons", "0", "-o", "out"]
    for name in ("alone", "forked"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "alone")
    alone = cli(*words)
    command = [sys.executable, "-m", "pwlnn", *words, "--jobs", "2"]
    assert subprocess.check_output(command, cwd=tmp_path / "forked", text=True) == alone.out
    assert list(contents(tmp_path / "alone").values()) == list(contents(tmp_path / "forked").values())


def test_the_kernels_that_are_compiled_ahead_are_those_that_a_search_uses():
    compile_networks()
    ahead = list(settle.signatures)
    pwlnn.identify(plant_log(), neurons=2, **QUICK)
    assert settle.signatures == ahead and len(ahead) == 1


def test_a_model_that_float32_cannot_hold_leaves_the_pid_in_the_bundle(tmp_path):
    u, poles = np.random.default_rng(0).standard_normal(2000), np.exp(np.geomspace(0.1, 2, 6) * (-0.01 + 1j))
    y = sum(lfilter([0, 1 - abs(pole)], [1, -pole], u).imag for pole in poles)
    log = pwlnn.Data(u, y + 0.003 * y.std() * np.random.default_rng(1).standard_normal(2000))
    result = pwlnn.design(log, tmp_path / "out", effort="quick", jobs=1)
    assert "the PID alone" in " ".join(result.warnings)
    assert {"controller.onnx", "model.onnx"} & set(result.bundle.files) == {"controller.onnx"}
