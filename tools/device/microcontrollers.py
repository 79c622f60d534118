"""What one step of a 15-neuron model and its scheduled PID costs on four cores, under emulation.

python tools/device/microcontrollers.py
"""

from dataclasses import replace
from functools import cache

from targets import UNITS, make, time_calls

import pwlnn
from pwlnn.numerics.activations import ACTIVATIONS
from pwlnn.results import table
from pwlnn.targets.c_source import c_sources
from pwlnn.targets.subject import Subject

# Random inputs over the tank's range, in the same state-keeping calls that a device makes.
STEPS = """
#include "tank_step.h"
static tank_model model;
static tank_pid pid;
void nothing(const float *x, float *y) { y[0] = 50.0f + 40.0f * x[0], y[1] = 38.0f + 20.0f * x[1]; }
void model_step(const float *x, float *y) { nothing(x, y); tank_model_step(&model, y, y + 1, y + 2); }
void pid_step(const float *x, float *y)
{
    nothing(x, y);
    if (pid.low == pid.high) tank_pid_reset(&pid, 0, y[0], y[1]);
    y[2] = tank_pid_step(&pid, y[0], y[1]);
}
"""
MAIN = """
void nothing(const float *, float *), model_step(const float *, float *), pid_step(const float *, float *);
static float x[2], y[3];
int main(void) { CALLS; return 0; }
"""


@cache
def tank() -> tuple[pwlnn.Model, pwlnn.PID]:
    """A network of 5 regressors and 15 neurons fitted to the tank, and a PID with nine knots."""
    data, lags = pwlnn.plants.TANK.log(rows=3000), pwlnn.Lags(y=[1, 2], u=[2, 3, 4])
    model = pwlnn.identify(data, lags=lags, neurons=0, effort="quick", jobs=1)
    network = pwlnn.fit_network(lags.regressors(data.u, data.y), data.y, neurons=15, bypass=True, epochs=20)
    model = replace(model, equation=replace(model.equation, network=network))
    knots = tuple(range(15, 60, 5))
    kp = tuple(0.2 * knot for knot in knots)
    return model, pwlnn.PID(kp, 0.1, 5.0, 2.0, dt=model.dt, knots=knots, limits=(0, 100), setpoint_weight=0.5)


def main() -> None:
    rows = []
    for target in list(UNITS)[1:]:
        for activation in ACTIVATIONS:
            model, pid = tank()
            network = replace(model.network, activation=activation)
            model = replace(model, equation=replace(model.equation, network=network))
            sources = c_sources(Subject.of(model, [pid]), "tank") | {"steps.c": STEPS}
            (floor, _), *timed = time_calls(target, sources, ["nothing", "model_step", "pid_step"], 2)
            used, bare = (
                make(target, sources | {"main.c": MAIN.replace("CALLS", calls)}, timed=False)[1]
                for calls in ("model_step(x, y), pid_step(x, y)", "(void)x, (void)y")
            )
            text, data, bss = (a - b for a, b in zip(used, bare, strict=True))
            costs = [f"{cost - floor:,.0f}" for cost, _ in timed]
            stack = max(stack for _, stack in timed)
            rows.append([target, activation, UNITS[target], *costs, text + data, data + bss, stack])
    print(table(rows, ["core", "activation", "unit", "model", "PID", "flash", "static RAM", "stack"]))


if __name__ == "__main__":
    main()
