"""Saved files. Those in saved/ were written by a release, and every later release must open them."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pwlnn
from pwlnn.storage import encode

SAVED = Path(__file__).parent / "saved"
MODEL = SAVED / "1" / "model.json"


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_a_saved_file_opens_whole(path):
    assert json.loads(encode(pwlnn.load(path))) == json.loads(path.read_bytes())


def test_a_saved_model_means_what_the_documented_equation_says():
    saved = json.loads(MODEL.read_bytes())["content"]["equation"]
    net = {name: np.array(value) for name, value in saved["network"].items()}
    u, y = 5 + 3 * np.sin(np.arange(60) / 9), [24.0] * 5
    for k in range(5, 60):
        x = (
            [y[k - lag] for lag in saved["lags"]["y"][0]]
            + [u[k - lag] for lag in saved["lags"]["u"][0]]
            - net["center"]
        )
        neurons = np.clip(net["hidden_weights"] @ x + net["hidden_bias"], -1, 1)
        y.append((net["output_bias"] + net["bypass"] @ x + net["output_weights"] @ neurons).item())
    assert pwlnn.load(MODEL).simulate(u, y[:5]) == pytest.approx(y, abs=1e-9)


def test_a_saved_controller_still_knows_its_model():
    assert pwlnn.load(SAVED / "1" / "controller.json").tuned_on == pwlnn.load(MODEL).fingerprint


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version":1', b'"version":99', "Upgrade pwlnn"),
        (b'"format":"pwlnn"', b'"format":"other"', "damaged"),
        (b'"hidden_bias":[', b'"hidden_bias":[1,', "hidden_weights has shape"),
        (b'"output_bias":[', b'"output_bias":[null],"x":[', "not finite"),
        (b'"y":[[1', b'"y":[[-1', "the lag -1"),
        (b'"dt":', b'"dt":-', "period"),
        (b'"activation":"sls"', b'"activation":"swish"', "swish"),
        (b"}\n", b"", "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_with_the_cause(tmp_path, old, new, message):
    (tmp_path / "m.json").write_bytes(MODEL.read_bytes().replace(old, new, 1))
    with pytest.raises(pwlnn.FileError, match=message):
        pwlnn.load(tmp_path / "m.json")


@settings(max_examples=150)
@given(st.data())
def test_any_changed_value_gives_a_working_model_or_our_error(tmp_path_factory, data):
    content = json.loads(MODEL.read_bytes())
    node, key = content, "content"
    while isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5)):
        node = node[key]
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    node[key] = data.draw(st.sampled_from([None, [], [[]], {}, "x", -1, 0, 10**30, [1, [2]], True]))
    path = tmp_path_factory.getbasetemp() / "changed.json"
    path.write_text(json.dumps(content))
    try:
        model = pwlnn.load(path)
    except pwlnn.FileError as error:
        assert "changed.json" in str(error)
    else:
        assert np.isfinite(model.equation.free_run(np.ones((20, 1)), np.ones((1, 1)))).all()


def test_a_file_that_a_windows_editor_saved_again_opens(tmp_path):
    text = json.dumps(json.loads(MODEL.read_bytes()), indent=1, ensure_ascii=False)
    (tmp_path / "m.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert pwlnn.load(tmp_path / "m.json").fingerprint == pwlnn.load(MODEL).fingerprint


def test_the_wrong_kind_of_file_or_value_is_named(tmp_path):
    with pytest.raises(pwlnn.FileError, match=r"holds a model\. Give a controller"):
        pwlnn.load(MODEL, "controller")
    with pytest.raises(pwlnn.OptionError, match="Cannot save a dict"):
        pwlnn.save({}, tmp_path / "x.json")


def test_a_failed_save_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(pwlnn.FileError, match="Cannot write"):
        pwlnn.save(pwlnn.load(MODEL), tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
