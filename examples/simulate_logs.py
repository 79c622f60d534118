"""Write the manual's example logs: experiments on simulated plants, with sensor noise.

python examples/simulate_logs.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from scipy.signal import lsim

import pwlnn
from pwlnn.plants import MOTOR, QUAD, TANK, VALVE

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
random = np.random.default_rng(0)


def write(name, title, names, columns, decimals):
    header = f"# Simulated, not measured: {title}\ntime (s),{names}"
    formats = [f"%.{count}f" for count in decimals]
    np.savetxt(
        folder / f"simulated_{name}.csv", np.column_stack(columns), formats, ",", header=header, comments="",
        encoding="utf-8",
    )  # fmt: skip


log = TANK.log(rows=6000)
write("tank", "a conical tank", "pump (%),level (cm)", [log.t, log.u, log.y], (0, 1, 2))

# 0.8 degrees for each percent, lags of 120 s and 15 s, and a dead time of 5 s. The sensor has steps of 0.1.
t, power = np.arange(900.0), np.repeat([0.0, 60.0, 25.0], [40, 460, 400])
rise = lsim(([0.8], np.polymul([120, 1], [15, 1])), np.append(np.zeros(5), power[:-5]), t, interp=False)[1]
temperature = 21 + rise + 0.08 * random.standard_normal(len(t))
write("heater", "a step test of a heater", "power (%),temperature (°C)", [t, power, temperature], (0, 0, 1))

plant, pid, rows = VALVE.start(y=40.0), pwlnn.PID(0.2, 0.006, dt=VALVE.dt, limits=VALVE.limits), []
pid.reset(u=plant.u, y=plant.y)
setpoints = np.repeat([40, 48, 36, 44], [100, 500, 500, 700])
loads = np.repeat([0, -4, 0, 4, 0], [350, 500, 500, 250, 200])
for k, (setpoint, load) in enumerate(zip(setpoints, loads, strict=True)):
    measured = plant.y + 0.1 * random.standard_normal()
    rows.append((k * VALVE.dt, setpoint, measured, pid.step(setpoint, measured)))
    plant.step(rows[-1][-1], load)
write("loop", "a steam valve under a slow PI", "SP (K),PV (K),OP (%)", np.transpose(rows), (0, 0, 2, 2))

log = MOTOR.log(rows=1500, noise=0.001)
write("motor", "a motor that lifts an arm", "voltage (V),angle (deg)", [log.t, log.u, log.y], (2, 2, 2))

log = QUAD.log(rows=1200)
names = "pump1 (V),pump2 (V),level1 (cm),level2 (cm)"
write("four_tanks", "the quadruple tank", names, [log.t, *log.u.T, *log.y.T], (0, 2, 2, 2, 2))
