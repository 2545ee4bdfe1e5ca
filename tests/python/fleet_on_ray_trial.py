"""Serves a fleet and sweeps a task on a one-node Ray cluster, and kills a replica."""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from cluster_trial import start_ray
from running_fleet import serving_fleet, write_fleet
from support import PROGRAM, output_of


def serve(folder, address):
    with serving_fleet(write_fleet(folder), "--ray", address) as fleet:
        robot = fleet.robot()
        os.kill(fleet.workers[0], signal.SIGKILL)  # It is idle, so no request may be lost.
        while fleet.figure("lost_workers") == 0 or fleet.figure("workers") < 2:
            time.sleep(0.2)
        assert robot.infer({"state": np.float32([5, 0, 1])})["fallback"] is None
        assert robot.infer({"state": np.float32([-2, 0, 0])})["fallback"] == "lost"
        while True:
            assert robot.infer({"state": np.float32([5, 0, 1])})["actions"][1, 0] == 10
            if fleet.figure("lost_workers") == 2 and fleet.figure("workers") == 2:
                break
            time.sleep(0.2)
        fleet.process.terminate()
        assert fleet.process.wait() == 0


def sweep(folder, address):
    run = PROGRAM, "lag", "run", "insert", "--policy=expert", "--mode=lazy", "--episodes=5", "-o"
    output_of(*run, folder / "here.csv", "--jobs=1")
    output_of(*run, folder / "there.csv", "--ray", address)
    assert (folder / "here.csv").read_text() == (folder / "there.csv").read_text()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as own, start_ray(own, 3) as context:
        for trial in serve, sweep:
            trial(Path(sys.argv[1]), context.address_info["address"])
