import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from device_models import plant_model, random_network, scheduled_pid
from device_tools import STRICT, need, python36, run, run_on, succeed

import pwlnn
from pwlnn.edge.graphs import Bundle, checksum, manifest_checksum, open_session
from pwlnn.edge.selftest import selftest
from pwlnn.errors import DeviceError, ExportError, FileError, OptionError
from pwlnn.numerics.activations import ACTIVATIONS
from pwlnn.targets import onnx_graphs
from pwlnn.targets.cost import device_cost


@pytest.fixture(scope="module")
def model():
    return plant_model()


@pytest.fixture
def folder(model, tmp_path):
    pwlnn.export(tmp_path / "bundle", model, scheduled_pid(model))
    return tmp_path / "bundle"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_graphs_are_old_enough_for_a_jetson_and_have_the_documented_names(folder):
    expected = {
        "model": "u y_prev state y next_state",
        "local": "u y_prev state coefficients offset inside",
        "controller": "setpoint measurement state u next_state",
        "reset": "u measurement state",
    }
    for name, ports in expected.items():
        graph = onnx.load(folder / f"{name}.onnx")
        onnx.checker.check_model(graph, full_check=True)
        assert (graph.ir_version, [(one.domain, one.version) for one in graph.opset_import]) == (
            7,
            [("", 13)],
        )
        assert [port.name for port in (*graph.graph.input, *graph.graph.output)] == ports.split()


def test_the_manifest_has_names_units_period_and_ranges(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["dt"] == 1.0
    assert manifest["outputs"][0].items() >= {"name": "y", "unit": "°C", "low": 20.0, "high": 80.0}.items()
    assert manifest["loops"][0]["limits"] == [10.0, 90.0]
    assert {Path(name) for name in manifest["files"]} == contents(folder).keys() - {Path("manifest.json")}


def test_the_same_model_gives_the_same_bytes(folder, model, tmp_path):
    pwlnn.export(tmp_path / "again", model, scheduled_pid(model))
    assert contents(tmp_path / "again") == contents(folder)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_selftest_passes_on_python_36_without_pwlnn(activation, tmp_path):
    python, model = python36(), plant_model(activation, inputs=2, outputs=2, names=("Wärme", "θ"))
    pwlnn.export(tmp_path, model, [scheduled_pid(model, 0, rate_limit=3.0), scheduled_pid(model, 1)])
    assert run(python, "-I", "-c", "import pwlnn").returncode != 0
    report = json.loads(succeed(python, "-I", tmp_path / "run.py", "selftest", "--json"))
    assert (report["machine"]["python"][:4], report["machine"]["onnxruntime"]) == ("3.6.", "1.10.0")
    assert report["provider"] == "CPUExecutionProvider"
    assert len(report["checks"]) == 7


def test_the_selftest_fails_when_any_file_changes_or_goes(folder):
    for path, content in contents(folder).items():
        changed = (
            content.replace(b'"dt": 1.0', b'"dt": 2.0') if path.name == "manifest.json" else content + b" "
        )
        for damage in (lambda p, new=changed: p.write_bytes(new), Path.unlink):
            damage(folder / path)
            with pytest.raises(FileError, match=path.name):
                selftest(Bundle(folder))
        (folder / path).write_bytes(content)
    assert selftest(Bundle(folder))


@pytest.mark.parametrize("name", ["model", "local", "controller"])
def test_the_vectors_catch_a_changed_weight_even_with_new_checksums(folder, name):
    graph = onnx.load(folder / f"{name}.onnx")
    shape, place = {"model": ([15, 1], 0), "local": ([15, 4], -1), "controller": ([7, 4], 0)}[name]
    tensor = [one for one in graph.graph.initializer if list(one.dims) == shape][place]
    tensor.raw_data = (onnx.numpy_helper.to_array(tensor) * np.float32(1.02)).tobytes()
    onnx.save(graph, folder / f"{name}.onnx")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"][f"{name}.onnx"] = checksum(graph.SerializeToString())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": manifest_checksum(manifest)}))
    done = run(sys.executable, folder / "run.py", "selftest")
    assert done.returncode == 2
    assert "disagrees with Python" in done.stderr


def test_a_graph_that_disagrees_is_never_written(folder, model, tmp_path, monkeypatch):
    before, other = contents(folder), onnx_graphs.model_graphs(plant_model(seed=1))
    monkeypatch.setattr(onnx_graphs, "model_graphs", lambda _: other)
    for target in (folder, tmp_path / "new"):
        with pytest.raises(ExportError, match="nothing was written"):
            pwlnn.export(target, model)
    assert contents(folder) == before
    assert not (tmp_path / "new").exists()


def test_an_unstable_model_and_a_faster_controller_export(tmp_path):
    model = plant_model(poles=(1.05,))
    for dt in (0.25, 3.0):
        assert pwlnn.export(tmp_path, model, scheduled_pid(model, dt=dt)).checks


def test_a_loop_that_runs_away_without_limits_exports(tmp_path):
    poles = 0.8920068188663027, 0.9872219509735504, 0.9466460873223896
    model = plant_model("tanh", 30, poles, (7, 6), middle=0.0, width=0.1, dt=1000.0, seed=77)
    assert pwlnn.export(tmp_path, model, scheduled_pid(model, limits=None)).checks


def test_a_fast_plant_whose_input_has_a_large_offset_exports(tmp_path):
    model, offset = plant_model(poles=(0.5,)), 101325.0
    shift = offset * (model.lags.terms[:, 0] == 1)
    model = replace(
        model,
        equation=replace(model.equation, network=replace(model.network, center=model.network.center + shift)),
        inputs=(replace(model.inputs[0], low=offset, high=offset + 100),),
        region=replace(model.region, center=model.region.center + shift),
    )
    assert pwlnn.export(tmp_path, model, scheduled_pid(model, limits=(offset, offset + 100))).checks


def test_exporting_again_replaces_the_bundle_and_nothing_else(folder, model):
    sketch = folder / "c/arduino/pwlnn_control/pwlnn_control.ino"
    sketch.write_text("my settings")
    (folder / "c/notes.txt").write_text("mine")
    result = pwlnn.export(folder, model, prefix="oven")
    assert not (folder / "controller.onnx").exists()
    assert not (folder / "c/pwlnn_step.c").exists()
    assert (folder / "c/notes.txt").read_text() == "mine"
    assert sketch.with_name("pwlnn_control.ino.edited").read_text() == "my settings"
    assert "had been edited" in result.warnings[0]
    assert selftest(Bundle(folder))


@pytest.mark.parametrize("name", ["run.py", "manifest.json", "c", "c/selftest.c"])
def test_someone_elses_file_is_never_overwritten(name, model, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileError):
        pwlnn.export(tmp_path, model)
    assert contents(tmp_path) == {Path(name): b"{}"}


def test_a_manifest_cannot_lead_export_outside_its_folder(folder, model, tmp_path):
    (tmp_path / "outside").write_text("mine")
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"]["../outside"] = checksum(b"mine")
    (folder / "manifest.json").write_text(json.dumps(manifest))
    pwlnn.export(folder, model)
    assert (tmp_path / "outside").read_text() == "mine"


def test_an_interrupted_export_leaves_the_old_bundle(folder, monkeypatch):
    before, rename, calls = contents(folder), Path.rename, iter(range(10_000))

    def interrupted(source, target):
        if next(calls) == len(before) + 5:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pwlnn.export(folder, plant_model(seed=1))
    assert contents(folder) == before


def test_what_cannot_be_exported_is_refused(model, tmp_path):
    pid = scheduled_pid(model)
    for subject, controller, prefix, error, message in (
        (plant_model(seed=1), pid, "a", ExportError, "another model"),
        (model, [pid, pid], "a", ExportError, "share"),
        (model, replace(pid, dt=0.0), "a", OptionError, "continuous"),
        (plant_model(inputs=2), pwlnn.PID(1.0, dt=1.0), "a", ExportError, "u1, u2"),
        (random_network(), pid, "a", OptionError, "plant model"),
        (pid, model, "a", OptionError, "Cannot take a PID as the model"),
        (pwlnn.ProcessModel([1], [1, 1]), None, "a", OptionError, "ProcessModel alone"),
        (model, pid, "../a", OptionError, "no C name"),
    ):
        with pytest.raises(error, match=message):
            pwlnn.export(tmp_path / "bundle", subject, controller, prefix=prefix)
    assert not list(tmp_path.iterdir())


def test_the_export_command(cli, model, tmp_path):
    pwlnn.save(model, tmp_path / "model.json")
    pwlnn.save(scheduled_pid(model), tmp_path / "pid.json")
    done = cli("export", tmp_path / "model.json", tmp_path / "pid.json", "-o", tmp_path / "b", "--json")
    assert "controller.onnx" in json.loads(done.out)["files"]
    swapped = cli("export", tmp_path / "pid.json", tmp_path / "model.json", "-o", tmp_path / "c")
    assert swapped.status == 2
    assert "holds a model" in swapped.err


def test_a_provider_that_is_missing_or_falls_back_is_an_error(folder, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="has no TensorrtExecutionProvider"):
        open_session(folder / "model.onnx", "tensorrt")
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda graph, *_, **__: real(graph, providers=["CPUExecutionProvider"]),
    )
    with pytest.raises(DeviceError, match="fell back to CPU"):
        open_session(folder / "model.onnx", "cuda")


@pytest.mark.parametrize("target", ["host", "cortex-m4f", "atmega328p"])
@pytest.mark.parametrize(
    "plant",
    [
        *({"activation": name} for name in ACTIVATIONS),
        {"neurons": 0, "poles": (), "u_lags": (0,), "inputs": 2, "outputs": 2},
        {"middle": 101325.0, "width": 10.0, "poles": (1.0, 0.9), "speed": 1e-4},
    ],
    ids=[*ACTIVATIONS, "static", "offset"],
)
def test_the_c_vectors_pass_without_a_warning(plant, target, tmp_path):
    model = plant_model(**plant)
    gentle = {"kp": 0.05, "ki": 0.01, "kd": 0.0} if plant.get("poles") == () else {}
    pwlnn.export(tmp_path, model, [scheduled_pid(model, i, **gentle) for i in range(len(model.outputs))])
    assert "selftest passed" in run_on(target, tmp_path)


@pytest.mark.parametrize("target", ["host", "cortex-m4f", "atmega328p"])
def test_the_c_vectors_fail_when_a_weight_changes(target, tmp_path):
    pwlnn.export(tmp_path, pwlnn.Classifier(random_network(), (0, 1)))
    assert "selftest passed" in run_on(target, tmp_path)
    source = tmp_path / "c/pwlnn_step.c"
    source.write_text(
        source.read_text().replace("output_bias[OUTPUTS] FLASH = {", "output_bias[OUTPUTS] FLASH = {0.01f + ")
    )
    assert "selftest FAILED" in run_on(target, tmp_path)


def test_make_selftest_and_a_refusal_of_fast_math(folder):
    need("make", "cc")
    assert "selftest passed" in succeed("make", "selftest", cwd=folder / "c")
    assert "without -ffast-math" in run("make", "selftest", "CFLAGS=-Ofast", cwd=folder / "c").stderr


def test_two_prefixes_link_as_cpp_whatever_the_signals_are_called(tmp_path):
    need("c++")
    model = plant_model(names=('*/ #error "x" /* ??/\n', "B0 \\"))
    for prefix in ("left", "right"):
        pwlnn.export(tmp_path / prefix, model, scheduled_pid(model), prefix=prefix)
    (tmp_path / "main.cpp").write_text(
        '#include "left/c/left_step.h"\n#include "right/c/right_step.h"\n'
        "int main() { left_pid a; right_pid b;\n"
        "left_pid_reset(&a, 0, 20, 30); right_pid_reset(&b, 0, 40, 30);\n"
        "return left_pid_step(&a, 30, 30) + right_pid_step(&b, 30, 30) != 60.0f; }\n"
    )
    succeed(
        "c++", *STRICT, "-x", "c++", "main.cpp", "left/c/left_step.c", "right/c/right_step.c", cwd=tmp_path
    )
    succeed(tmp_path / "a.out")


def test_the_cost_counts_weights_and_the_struct(model):
    cost = device_cost(model)
    assert cost.weights == 15 * 4 + 15 + 15 + 4 + 1
    assert cost.multiply_adds == 16 * 5 + 4
    assert cost.ram_bytes > 4 * (4 + 2 * 3)
