import base64
import csv
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from browser import visit
from bs4 import BeautifulSoup
from design_logs import QUICK, crossed_log, plant_log, write_log
from device_tools import need, succeed
from known_models import equation, logged
from matplotlib import pyplot

import pwlnn
from pwlnn.report import page_words, render
from pwlnn.report.brief import Brief
from pwlnn.report.brief_words import next_log
from pwlnn.report.images import data_urls

INPUT, OUTPUT = '*/ <script>alert(1)</script> "><img src=x> $a^$ 温度', "=1+1"
IN_THE_BROWSER = """({
    text: document.body.innerText,
    scripts: document.querySelectorAll("script").length,
    widths: [...document.images].map(image => image.naturalWidth),
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
})"""


def soup_of(result):
    return BeautifulSoup((result.directory / "report.html").read_text(encoding="utf-8"), "html.parser")


def plots(soup):
    images = [image["src"].split(",")[1] for image in soup.select('img[src^="data:image/svg"]')]
    return [ElementTree.fromstring(base64.b64decode(image)) for image in images]


def plot_texts(soup):
    return [text for plot in plots(soup) for text in plot.itertext()]


@pytest.fixture(scope="module")
def curved(tmp_path_factory):
    """A plant whose gain rises fivefold across its range."""
    log = plant_log(1500, shape=lambda u: u + 0.2 * u**2)
    return pwlnn.design(log, tmp_path_factory.mktemp("curved"), derivative=False, **QUICK)


@pytest.fixture(scope="module")
def odd_names(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    log = write_log(folder / "run & more.csv", plant_log(names=(INPUT, OUTPUT)))
    return pwlnn.design(pwlnn.read_log(log, 2, 3), folder, neurons=0, **QUICK)


def test_the_browser_reports_requests_and_errors(tmp_path):
    (tmp_path / "page.html").write_text("<!doctype html><img src='gone.png'><script>missing()</script>")
    seen = visit(tmp_path / "page.html", "1 + 1", tmp_path / "profile")
    assert seen.value == 2 and seen.requests == [(tmp_path / "gone.png").as_uri()]
    assert "missing is not defined" in str(seen.problems)


@pytest.mark.parametrize("name", ["curved", "odd_names"])
def test_chromium_shows_the_report_with_no_error_and_no_request(name, request, tmp_path):
    result = request.getfixturevalue(name)
    seen = visit(result.directory / "report.html", IN_THE_BROWSER, tmp_path)
    assert (seen.requests, seen.problems, seen.value["scripts"], seen.value["overflow"]) == ([], [], 0, 0)
    assert len(seen.value["widths"]) == 5 and min(seen.value["widths"]) > 500
    assert f"{result.pid.input.name} controls {result.pid.output.name}" in seen.value["text"]


def test_odd_names_stay_text_in_the_plots_the_csv_files_and_the_c(odd_names, cli, tmp_path):
    folder = odd_names.directory
    assert (odd_names.pid.input.name, odd_names.pid.output.name) == (INPUT, OUTPUT)
    assert {f"{INPUT} (W)", f"{OUTPUT} (degC)"} <= set(plot_texts(soup_of(odd_names)))

    assert (
        cli("validate", folder / "model.json", folder / "run & more.csv", "-o", tmp_path / "a.csv").status
        == 0
    )
    assert (
        cli("simulate", folder / "model.json", folder / "controller.json", "-o", tmp_path / "b.csv").status
        == 0
    )
    for name in ("a.csv", "b.csv"):
        header = next(csv.reader((tmp_path / name).read_text(encoding="utf-8").splitlines()))
        assert any(OUTPUT in cell for cell in header) and not any(cell.startswith("=") for cell in header)

    need("cc")
    sources = [path for path in (folder / "bundle/c").rglob("*") if path.suffix in (".c", ".h", ".ino")]
    assert any("alert(1)" in path.read_text(encoding="utf-8") for path in sources)
    for path in sources:
        without_comments = succeed("cc", "-x", "c++", "-fpreprocessed", "-dD", "-E", "-P", path)
        assert "alert" not in re.sub(r'"(\\.|[^"\\])*"', "", without_comments)


def test_a_control_character_in_a_name_does_not_break_the_plots():
    result = pwlnn.design(plant_log(names=("a\x1b[0m", "b\x00")), neurons=0, **QUICK)
    assert "a [0m (W)" in plot_texts(BeautifulSoup(result.to_html(), "html.parser"))


def test_the_users_plot_style_does_not_change_the_report(odd_names):
    with pyplot.style.context("dark_background"):
        dark = BeautifulSoup(odd_names.to_html(), "html.parser")
    styles = [[part.get("style") for part in plots(soup)[0].iter()] for soup in (dark, soup_of(odd_names))]
    assert styles[0] == styles[1]


def test_the_evidence_has_the_saved_numbers(curved):
    verdict = soup_of(curved).select_one("#evidence")
    pid = pwlnn.load(curved.directory / "controller.json")
    held = pwlnn.load(curved.directory / "model.json").held_out[0]
    rows = [[float(cell.text) for cell in row.select("td")] for row in verdict.select("tr:has(td)")]
    expected = np.column_stack([pid.knots, pid.kp, pid.ki, pid.kp, np.divide(pid.kp, pid.ki)])
    assert np.array(rows) == pytest.approx(expected, rel=1e-3)
    for phrase in (
        f"held-out data with an RMS error of {held.rmse:.3g} degC",
        f"linear model's {held.linear_rmse:.3g} degC",
        "Set points from {:.4g} to {:.4g} degC".format(*pid.setpoints),
        f"Ms is {curved.tuning.margins.ms:.2f}",
        "Scheduling pays",
        "only its range in the log",
    ):
        assert phrase in verdict.text


def test_the_first_page_has_the_plant_and_three_paces_and_no_neurons(curved):
    first = soup_of(curved).section
    rows = {row.td.text: [cell.text for cell in row.select("td")[2:]] for row in first.select("tr:has(td)")}
    assert [float(ms) for ms in rows["sensitivity peak Ms"]] == pytest.approx([1.2, 1.4, 1.7], abs=0.1)
    assert rows["kp"][1] == f"{curved.pid.kp[0]:.3g} to {curved.pid.kp[-1]:.3g}"
    true = np.sqrt(1 + 0.8 * (np.linspace(*curved.pid.setpoints, 3) - 20))
    assert [float(cell.split()[0]) for cell in rows["gain"]] == pytest.approx(true, rel=0.1)
    assert float(rows["time constant"][1].split()[0]) == pytest.approx(-0.5 / np.log(0.9), rel=0.05)
    assert not re.search("neuron|ONNX|Lags|held-out", first.text + str(curved))


def test_a_loop_in_automatic_gets_its_blocks_settings_with_before_and_after(cli, tmp_path):
    pid, random, line, x, rows = pwlnn.PID(0.2, 0.01, dt=1), np.random.default_rng(0), [40.0] * 3, 80.0, []
    pid.reset(40, 80)
    for t, r in enumerate(np.repeat([80.0, 90, 75, 85, 70, 80], 150)):
        y = x + random.normal(0, 0.05)
        line.append(pid.step(r, y))
        rows.append((t, r, y, line[-1]))
        x += 0.1 * (2 * line.pop(0) - x)
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="t (s),SP,PV (degC),OP (%)", comments="")
    job = (
        "design",
        tmp_path / "log.csv",
        "-u",
        "OP",
        "-y",
        "PV",
        "-r",
        "SP",
        "-o",
        tmp_path,
        "--neurons",
        0,
        "--pi",
    )
    asked = cli(*job, "--for", "deltav")
    assert asked.status == 2 and "--span" in asked.err and "Identifying" not in asked.err
    (found,) = json.loads(cli(*job, "--for", "deltav", "--span", 0, 300, "--json").out)["controllers"]
    present = found["present"]
    assert (present["kp"], present["ki"], present["settings"]["GAIN"]) == pytest.approx(
        (0.2, 0.01, 0.6), rel=1e-3
    )
    assert (
        present["finding"] == "slow"
        and present["replay"]["after"]["iae"] < present["replay"]["before"]["iae"]
    )
    first = BeautifulSoup((tmp_path / "report.html").read_text(encoding="utf-8"), "html.parser").section
    assert "Before and after" in first.text and f"{found['settings']['RESET']:g}" in first.text
    typed = [f"{name}={found['settings'][name]}" for name in ("GAIN", "RESET")]
    assert cli(*job, "--present", *typed, "--for", "deltav", "--span", 0, 300).out.startswith(
        "Keep the present"
    )


def test_a_further_log_is_advised_only_where_it_would_pay():
    def advice(*lags):
        own, *others = (equation(pwlnn.Lags([1], [lag]), [0.95, 0.1]) for lag in lags)
        return next_log(Brief(pwlnn.tune(logged(own, alternatives=others), derivative=False)))

    assert advice(4, 4) == ""
    assert re.match(r"A better log could cut .* by up to \d\d%. Step u1 about eight times", advice(4, 4, 12))


def test_warnings_are_in_the_verdict():
    t = np.arange(900.0)
    log = plant_log(900)
    log.u[:, 0] = 5 + 4 * np.sin(t / 30)
    log.y[:, 0] = 30 + 7.6 * np.sin((t - 11) / 30) + np.random.default_rng(0).normal(0, 0.05, 900)
    result = pwlnn.design(log, **QUICK)
    verdict = BeautifulSoup(result.to_html(), "html.parser").section
    assert [item.text for item in verdict.select(".box li")] == [w.replace("`", "") for w in result.warnings]
    assert "sinusoid" in verdict.text


def test_gains_that_may_be_unstable_are_not_called_ready(curved):
    assert "ready for a trial" in page_words.headline(curved)
    bold = replace(curved.tuning, pid=replace(curved.pid, kp=np.multiply(curved.pid.kp, 50)))
    assert "Do not use" in page_words.headline(replace(curved, briefs=(Brief(bold),)))


def test_the_split_is_told_as_it_was(curved):
    assert "came from all the data" in page_words.split(curved)
    thinned = replace(curved.model, origin=replace(curved.model.origin, rows=700))
    assert "700 of the 1,500 samples" in page_words.split(replace(curved, model=thinned))


def test_a_million_rows_stay_under_3_mb_and_keep_their_peaks(curved):
    log = plant_log(1_000_000, shape=lambda u: u + 0.2 * u**2)
    log.y[654_321] = 99.0
    validation = pwlnn.validate(curved.model, log)
    assert len(replace(curved, logs=(log,), validation=validation).to_html().encode()) < 3_000_000
    measured = render(validation).axes[0].lines[0]
    assert len(measured.get_xdata()) < 3000
    assert measured.get_xydata()[np.argmax(measured.get_ydata())].tolist() == [654_321 * 0.5, 99.0]


def test_a_plot_with_too_many_lines_is_drawn_in_pixels(curved):
    kind, content = data_urls([lambda: render(curved.pid)], 1000)[0].split(",")
    assert kind == "data:image/webp;base64" and base64.b64decode(content)[8:12] == b"WEBP"


def test_results_plot_themselves_with_labelled_axes(curved):
    crossed = pwlnn.design([crossed_log(), crossed_log(300)], neurons=0, **QUICK)
    for result in (curved, curved.model, curved.validation, crossed, crossed.model, crossed.validation):
        figure = result.plot()
        assert all(axes.get_ylabel() or axes.get_xlabel() for axes in figure.axes)
        assert pyplot.fignum_exists(figure.number)
        pyplot.close(figure)
    lines = {line.get_label(): line.get_ydata() for line in render(curved.validation).axes[0].lines}
    assert lines["model"][100:] == pytest.approx(curved.model.simulate(curved.logs[0])[100:], abs=0.01)
    assert lines["measured"] == pytest.approx(curved.logs[0].y[:, 0]) and "linear ARX" in lines
