"""Record a simulated device, design its controller, and run the bundle against it. Takes about half a minute."""

import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import pwlnn

folder = Path(mkdtemp(prefix="pwlnn-"))

# A valve and a heater, 50 times faster than life. With hardware, the port would be "/dev/ttyACM0" or "COM3".
with pwlnn.SimulatedDevice("valve", speed=50) as device:
    log = folder / "experiment.csv"
    timing = {"dt": 0.04, "hold": 0.6, "duration": 24}
    print(pwlnn.record(device.port, log, signal="aprbs", limits=(35, 92), safe=60, **timing))

    model = pwlnn.identify(pwlnn.read_log(log, inputs=["valve"], outputs=["rise"]), effort="quick")
    pid = pwlnn.tune_pid(model, setpoints=(25, 55), limits=(0, 100))
    print(pwlnn.export(folder / "bundle", model, pid))

    # This is the command to give on the device itself, where pwlnn need not be installed.
    device.load = -3.0
    options = f"--port {device.port} --setpoint 45 --safe 0 --trip 0 90 --duration 5 -o run.csv".split()
    subprocess.run([sys.executable, "bundle/run.py", "control", *options], cwd=folder, check=True)
