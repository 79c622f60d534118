"""Every public function, in this process, after a first call on a small log has loaded what it needs."""

import sys
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

import pwlnn
from pwlnn.report import render
from speed.cases import Case
from speed.meter import Cost, of_call

Job = Callable[[], object]


def measure(case: Case, effort: str, folder: Path, wanted: Callable[[str], bool]) -> dict[str, Cost]:
    warnings.simplefilter("ignore", pwlnn.PwlnnWarning)
    _warm_up(folder, wanted)
    costs = {}
    for name, (needs, job) in _jobs(case, effort, folder).items():
        if wanted(name):
            needs()
            costs[name] = of_call(job)
            print(f"{case}: {name}: {costs[name]}", file=sys.stderr)
    return costs


@cache
def _warm_up(folder: Path, wanted: Callable[[str], bool]) -> None:
    for name, (_, job) in _jobs(Case(400), "quick", folder).items():
        if wanted(name):
            job()


def _autotune() -> None:
    plant = pwlnn.plants.VALVE.start(y=20.0)
    tuner = pwlnn.Autotuner(setpoints=(25, 60), limits=(0, 100), trip=(5, 80), dt=1.0, safe=0)
    tuner.reset(u=plant.u, y=plant.y)
    while not tuner.done:
        plant.step(tuner.step(plant.y))


def _jobs(case: Case, effort: str, folder: Path) -> dict[str, tuple[Job, Job]]:
    """By name: what a job needs from earlier ones, which is not timed, and the job."""
    data, log, rows, saved = case.data(), case.log(folder), case.rows, folder / f"{case}.json"
    signals, search = (case.input_names, case.output_names), {"effort": effort, "activation": case.activation}
    loop = {"loop": "u1:y1", "hold": case.held} if case.inputs * case.outputs > 1 else {}
    level, image = float(np.median(data.y[:, 0])), folder / "plot.png"
    # A static map of as many rows: the next outputs, from the present signals.
    x, target = np.hstack([data.u, data.y])[:-1], data.y[1:]
    labels, shape = target[:, 0] > level, {"neurons": 15, "activation": case.activation, "epochs": 20}
    process = pwlnn.ProcessModel([2.0], [30.0, 13.0, 1.0], delay=1.5)

    model = cache(lambda: pwlnn.identify(data, **search))
    validation = cache(lambda: pwlnn.validate(model(), data))
    tuning = cache(lambda: pwlnn.tune(model(), **loop))
    mpc = cache(lambda: pwlnn.tune_mpc(model()))
    automatic = cache(case.in_automatic)
    loop_model = cache(lambda: pwlnn.identify(automatic(), effort=effort))
    network = cache(lambda: pwlnn.fit_network(x, target, **shape))
    classifier = cache(lambda: pwlnn.fit_classifier(x, labels, **shape))
    inspection = cache(lambda: pwlnn.inspect_log(log))
    save = cache(lambda: pwlnn.save(model(), saved))

    def steps() -> None:
        pid = tuning().pid
        pid.reset(u=5.0, y=level)
        for _ in range(10_000):
            pid.step(level + 1, level)

    def plans() -> None:
        y, u = np.median(data.y, axis=0), np.full(case.inputs, 5.0)
        mpc().reset(u=u, y=y)
        for _ in range(1000):
            mpc().step(y + 1, y)

    groups: dict[Job, dict[str, Job]] = {
        lambda: None: {
            "aprbs": lambda: pwlnn.aprbs(rows, (0, 10), 10),
            "prbs": lambda: pwlnn.prbs(rows, (0, 10), 10),
            "multisine": lambda: pwlnn.multisine(rows, (0, 10), 10),
            "steps": lambda: pwlnn.steps(rows, (0, 10), 10),
            "Data": lambda: pwlnn.Data(data.u, data.y),
            "Data.resample": lambda: data.resample(2.5),
            "read_log": lambda: pwlnn.read_log(log, *signals),
            "read_logs, two": lambda: pwlnn.read_logs([log, log], *signals),
            "inspect_log": inspection,
            "fit_network": network,
            "fit_classifier": classifier,
            "compare": lambda: pwlnn.compare(
                x, target, activations=[case.activation], neurons=[8], repeats=2, epochs=20
            ),
            "tune_pid, of a ProcessModel": lambda: pwlnn.tune_pid(process),
            "Autotuner, a whole test": _autotune,
            "identify": model,
            "design": lambda: pwlnn.design(
                data, folder / "design", **search, **(loop if case.inputs != case.outputs else {})
            ),
        },
        inspection: {"Inspection.plot": lambda: render(inspection()).savefig(image)},
        network: {"Network.predict": lambda: network().predict(x)},
        classifier: {"Classifier.predict": lambda: classifier().predict(x)},
        model: {
            "Model.simulate": lambda: model().simulate(data.u, data.y[:20]),
            "Model.simulate, of a Data": lambda: model().simulate(data),
            "Model.to_control": lambda: model().to_control(),
            "Model.plot": lambda: render(model()).savefig(image),
            "validate": validation,
            "linearize": lambda: pwlnn.linearize(model(), u=[5.0] * case.inputs),
            "static_curve": lambda: pwlnn.static_curve(model(), **loop),
            "save": save,
            "bench": lambda: pwlnn.bench(model()),
            "tune": tuning,
            "tune_pid": lambda: pwlnn.tune_pid(model(), **loop),
            "tune_pid, for a block": lambda: pwlnn.tune_pid(model(), block="simple-pid", **loop),
            "tune_mpc": mpc,
        },
        automatic: {"identify, in closed loop with d": loop_model},
        loop_model: {"assess": lambda: pwlnn.assess(loop_model(), log=automatic())},
        mpc: {
            "MPC.step, 1,000 times": plans,
            "simulate_loops, an MPC": lambda: pwlnn.simulate_loops(
                model(), mpc(), np.tile(np.median(data.y, axis=0), (min(rows, 100_000), 1))
            ),
            "export, an MPC": lambda: pwlnn.export(folder / f"bundle {case}", mpc()),
        },
        save: {"load": lambda: pwlnn.load(saved)},
        validation: {
            "Validation.plot": lambda: render(validation()).savefig(image),
            "Validation.write_csv": lambda: validation().write_csv(folder / f"{case}.csv"),
        },
        tuning: {
            "Tuning.plot": lambda: render(tuning()).savefig(image),
            "PID.step, 10,000 times": steps,
            "simulate_loop": lambda: pwlnn.simulate_loop(model(), tuning().pid, np.full(rows, level)),
            "export": lambda: pwlnn.export(folder / f"bundle {case}", model(), tuning().pid),
            "export, fixed point": lambda: pwlnn.export(
                folder / f"bundle {case}", model(), tuning().pid, fixed_point=True
            ),
        },
    }
    if case.kinked:
        groups[model]["visited_regions"] = lambda: pwlnn.visited_regions(model(), data)
    if case.inputs == case.outputs > 1:
        groups[model]["pair_signals"] = lambda: pwlnn.pair_signals(model())
        groups[model]["tune_loops"] = lambda: pwlnn.tune_loops(model())
        inner = cache(lambda: pwlnn.tune_pid(model(), fixed=True, feedforward=False, **loop))
        groups[inner] = {"with_inner_loop": lambda: pwlnn.with_inner_loop(model(), inner())}
    return {name: (needs, job) for needs, jobs in groups.items() for name, job in jobs.items()}
