"""Each block gets the settings that `tune_pid` gives, and runs the loop: as its own code where that can be
installed, and otherwise as its maker's equations."""

import ctypes
import json
import re
from importlib.util import find_spec
from pathlib import Path

import control
import numpy as np
import pytest
from device_tools import need, succeed
from known_models import equation, logged

import pwlnn
from pwlnn.controllers.blocks.catalogue import BLOCKS
from pwlnn.controllers.pid.in_block import InBlock

FULL, SPAN = 40.0, (-50.0, 350.0)
"""The logged input at full output, and the sensor's range."""


def simple_pid(s, dt, _):
    pid = pytest.importorskip("simple_pid").PID(**s)

    def step(r, y):
        pid.setpoint = r
        return pid(y, dt=dt)

    return step


def wpilib(s, dt, _):
    pid = pytest.importorskip("wpimath.controller").PIDController(s["Kp"], s["Ki"], s["Kd"], s["period"])
    pid.setIntegratorRange(s["minimumIntegral"], s["maximumIntegral"])
    return lambda r, y: np.clip(pid.calculate(y, r), 0, FULL)


def esphome(s, dt, folder):
    need("g++")
    source = Path((find_spec("esphome") or pytest.skip("needs esphome")).origin).parent / "components/pid"
    (folder / "esphome/core").mkdir(parents=True, exist_ok=True)
    (folder / "esphome/core/hal.h").write_text("#include <cstdint>\nuint32_t millis();")
    (folder / "esphome/core/helpers.h").write_text(
        "#include <deque>\ntemplate <class T> struct FixedRingBuffer : std::deque<T> {"
        "void pop() { this->pop_front(); } void push(T x) { this->push_back(x); } };"
    )
    names = ("kp", "ki", "kd", "min_integral", "max_integral")
    (folder / "main.cpp").write_text(f"""
        #include "pid_controller.cpp"
        static uint32_t now;
        uint32_t millis() {{ return now += {round(1000 * s["update_interval"])}; }}
        namespace esphome::pid {{ class PIDClimate {{ public: static PIDController made() {{
            PIDController c; {"".join(f"c.{name}_ = {s[name]};" for name in names)} return c; }} }}; }}
        static auto pid = esphome::pid::PIDClimate::made();
        extern "C" float step(float r, float y) {{ return pid.update(r, y); }}""")
    library = folder / f"pid{len(list(folder.iterdir()))}.so"
    succeed(
        "g++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-I",
        folder,
        "-I",
        source,
        folder / "main.cpp",
        "-o",
        library,
    )
    step = ctypes.CDLL(str(library)).step
    step.argtypes, step.restype = [ctypes.c_float] * 2, ctypes.c_float
    return lambda r, y: FULL * np.clip(step(r, y), 0, 1)


def started(law):
    def make(s, dt, _):
        running = law(s, dt)
        next(running)
        return lambda r, y: running.send((r, y))

    return make


@started
def arduino(s, _):
    dt, total, on_error = s["SampleTime"] / 1000, 0.0, s["POn"] == "P_ON_E"
    r, y = yield
    last = y
    while True:
        total = np.clip(total + s["Ki"] * dt * (r - y) - s["Kp"] * (y - last) * (not on_error), 0, FULL)
        u, last = total + s["Kp"] * (r - y) * on_error - s["Kd"] / dt * (y - last), y
        r, y = yield np.clip(u, 0, FULL)


@started
def marlin(s, _):
    dt, total, d = 16 * 10 / (16e6 / 64 / 256), 0.0, 0.0
    r, y = yield
    last = y
    while True:
        total = np.clip(total + r - y, 0, 255 / (s["Ki"] * dt))
        d, last = d + (1 - s["PID_K1"]) * (s["Kd"] / dt * (last - y) - d), y
        u = s["Kp"] * (r - y) + s["Ki"] * dt * total + d
        if abs(r - y) > s["PID_FUNCTIONAL_RANGE"]:
            u, total, d = 255 * (r > y), 0.0, 0.0
        r, y = yield FULL * np.clip(u, 0, 255) / 255


@started
def klipper(s, _):
    dt, total, slope = 0.3, 0.0, 0.0
    r, y = yield
    last = y
    while True:
        slope, last = (slope * (s["smooth_time"] - dt) + y - last) / s["smooth_time"], y
        u = (s["pid_Kp"] * (r - y) + s["pid_Ki"] * (total + (r - y) * dt) - s["pid_Kd"] * slope) / 255
        total += (r - y) * dt * (0 <= u <= 1)
        r, y = yield FULL * np.clip(u, 0, 1)


@started
def pide(s, dt):
    p, i, d = s["PGain"], s["IGain"], s["DGain"]
    i, d = (p / i, p * d) if s["DependIndepend"] else (i, d)
    cv, past = 0.0, []
    r, y = yield
    while True:
        pv, e = np.array([y, r - y]) * 100 / (s["PVEUMax"] - s["PVEUMin"])
        (_, pv2), (e1, pv1) = past = past or [(e, pv)] * 2
        change = p * (pv1 - pv if s["PVEProportional"] else e - e1) + i / 60 * e * dt
        cv, past = np.clip(cv + change - 60 * d * (pv - 2 * pv1 + pv2) / dt, 0, 100), [past[1], (e, pv)]
        r, y = yield FULL * cv / 100


def standard_form(gain, ti, td, ratio, b, dt):
    """Neither Siemens nor Emerson says how it is sampled, so this takes another way than ours: Tustin's."""
    s = control.tf("s")
    paths = (gain * (b + 1 / (ti * s)), -gain * (1 + 1 / (ti * s) + td * s / (ratio * td * s + 1)))
    (a, b, c, d), x = (
        control.ssdata(control.append(*(control.ss(one) for one in paths)).sample(dt, "tustin")),
        None,
    )
    x = np.zeros(len(a))

    def step(r, y):
        u, x[:] = np.sum(c @ x + d @ [r, y]), a @ x + b @ [r, y]
        return FULL * u / 100

    return step


def pid_compact(s, dt, _):
    return standard_form(s["Gain"], s["Ti"], s["Td"], s["TdFiltRatio"], s["PWeighting"], s["Cycle"])


def deltav(s, dt, _):
    return standard_form(s["GAIN"] * 100 / np.ptp(SPAN), s["RESET"], s["RATE"], s["ALPHA"], s["BETA"], dt)


LAWS = {
    "simple-pid": simple_pid, "wpilib": wpilib, "esphome": esphome, "arduino": arduino, "marlin": marlin,
    "klipper": klipper, "pide-independent": pide, "pide-dependent": pide, "pid-compact": pid_compact,
    "deltav": deltav,
}  # fmt: skip
HEATER = pwlnn.ProcessModel([8], np.polymul([60, 1], [12, 1]), delay=4.9152)


def tuned(block, plant=HEATER, **options):
    dt = None if block in ("marlin", "klipper") else 0.25
    options = {"limits": (0, FULL), "dt": dt, "output_span": (0, FULL), "span": SPAN, "noise": 0.01} | options
    return pwlnn.tune(plant, block=block, **options)


def closed(step, dt, setpoints, pulse_at=None, pulse=0.0):
    """The measurement and the input, from cold."""
    a, b, c, _ = control.ssdata(control.ss(control.tf(HEATER.num, HEATER.den)).sample(dt))
    whole, part = divmod(round(HEATER.delay / dt, 6), 1)
    x, line, rows = np.zeros(2), [0.0] * (int(whole) + 1), []
    for k, r in enumerate(setpoints):
        y = c[0] @ x + pulse * (k == pulse_at)
        line.append(float(step(float(r), float(y))))
        rows.append((y, line[-1]))
        x = a @ x + b[:, 0] * (part * line.pop(0) + (1 - part) * line[0])
    return np.transpose(rows)


def test_every_block_has_a_law_here():
    assert LAWS.keys() == BLOCKS.keys()


@pytest.mark.parametrize("block", LAWS)
def test_the_blocks_own_law_has_the_ms_that_we_give(block, tmp_path):
    tuning = tuned(block)
    pid, n = tuning.pid, round(400 / tuning.pid.dt)
    assert pid.kd > 0 and 1.3 < max(tuning.margins.ms, tuning.margins.mt) < 1.41
    setpoints = np.r_[np.linspace(0, 100, n), np.full(2 * n, 100.0)]
    y = [
        closed(LAWS[block](pid.settings, pid.dt, tmp_path), pid.dt, setpoints, 2 * n, size)[0]
        for size in (0, 0.1)
    ]
    assert abs(np.fft.rfft((y[1] - y[0])[2 * n :] / 0.1, 8 * n)).max() == pytest.approx(
        tuning.margins.ms, abs=0.02
    )


@pytest.mark.parametrize("block", [name for name in LAWS if name not in ("pid-compact", "deltav")])
def test_our_simulation_follows_the_block_through_its_limits(block, tmp_path):
    pid = tuned(block).pid
    setpoints = np.repeat([0.0, 330.0, 285.0, -20.0], round(200 / pid.dt))
    y, u = closed(LAWS[block](pid.settings, pid.dt, tmp_path), pid.dt, setpoints)
    assert u.max() == FULL and u[-len(u) // 4 :].min() == 0
    assert pwlnn.simulate_loop(HEATER, InBlock(pid), setpoints).y == pytest.approx(y, abs=0.5)


@pytest.mark.parametrize("block", LAWS)
def test_settings_typed_back_are_the_same_controller(block):
    tuning = tuned(block)
    typed = " ".join(f"{name}={tuning.pid.settings[name]}" for name in BLOCKS[block].gains)
    again = pwlnn.assess(HEATER, typed, **vars(tuning.options))
    assert again.pid.table[0, :3] == pytest.approx(tuning.pid.table[0, :3], rel=2e-3)


def test_reverse_action_is_said_in_each_blocks_own_way():
    cooler = pwlnn.ProcessModel([-8], [60, 1], delay=5)
    said = {
        "pid-compact": ("InvertControl", True), "pide-dependent": ("ControlAction", True),
        "deltav": ("Direct Acting", True), "arduino": ("ControllerDirection", "REVERSE"),
        "esphome": ("min_integral", -1), "wpilib": ("minimumIntegral", -FULL),
    }  # fmt: skip
    for block, (name, value) in said.items():
        settings = tuned(block, cooler, derivative=False).pid.settings
        assert settings[name] == value and settings[BLOCKS[block].gains[0]] > 0
    assert tuned("simple-pid", cooler, derivative=False).pid.settings["Kp"] < 0
    with pytest.raises(pwlnn.TuningError, match="can only heat"):
        tuned("marlin", cooler)


def test_a_span_is_asked_for_and_never_guessed():
    with pytest.raises(pwlnn.OptionError, match="Give `span=`"):
        tuned("deltav", span=None)
    with pytest.raises(pwlnn.OptionError, match="Give `output_span=`"):
        tuned("marlin", output_span=None, limits=(0, 80))
    with pytest.raises(pwlnn.OptionError, match="Choose from pid-compact, pide-independent"):
        tuned("pide")
    assert tuned("PID_Compact", output_span=None, limits=(0, 255)).pid.block.output_span == (0, 255)


def test_pide_has_no_derivative_until_its_period_is_known():
    pid = tuned("pide-dependent", control.tf([8], [720, 72, 1]).sample(2.0), dt=None).pid
    assert pid.settings["DGain"] == 0 and "give the period" in pid.warnings[0]


def test_a_rule_gets_the_blocks_filter_and_no_derivative_without_one():
    assert tuned("marlin", method="amigo").pid.tf == pytest.approx(19 * 0.16384)
    assert tuned("simple-pid", method="amigo").pid.kd == 0


def test_marlins_lines_bring_a_heater_up_from_cold(cli, tmp_path):
    """Behind so long a dead time, the gains are too weak to arrive within Marlin's usual 10 degrees."""
    pwlnn.save(
        logged(equation(pwlnn.Lags([1], [40]), [0.9, 0.25]), high=100.0, dt=0.16384), tmp_path / "m.json"
    )
    command = ("tune", tmp_path / "m.json", "--for", "marlin", "--pi")
    lines, answer = cli(*command).out, json.loads(cli(*command, "--json").out)
    settings, hottest = answer["settings"], answer["setpoints"][1]
    assert re.search(r"^M301 P[\d.]+ I[\d.]+ D0$", lines, re.MULTILINE)
    assert f"PID_FUNCTIONAL_RANGE {settings['PID_FUNCTIONAL_RANGE']}" in lines

    def last_errors(**changed):
        step, y, u = marlin(settings | changed, None, None), [0.0], [0.0] * 39
        for _ in range(4000):
            u.append(step(hottest, y[-1]) * 100 / FULL)
            y.append(0.9 * y[-1] + 0.25 * u[-40])
        return np.abs(np.array(y[-500:]) - hottest).max()

    assert last_errors() < 0.5 < 5 < last_errors(PID_FUNCTIONAL_RANGE=10)
