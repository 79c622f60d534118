import subprocess
import sys
import threading
import time

import pytest

from pwlnn.errors import OptionError
from pwlnn.numerics.parallel import run_tasks, stop_if_abandoned


@pytest.mark.parametrize("jobs", [1, 2, 5, None, -1])
def test_answers_come_in_the_order_of_the_tasks(jobs):
    def square(number):
        time.sleep(0.002 * (5 - number))
        return number**2

    assert run_tasks(square, range(5), jobs) == [0, 1, 4, 9, 16]
    assert run_tasks(square, [], jobs) == []


def test_two_jobs_run_at_the_same_time():
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(run_tasks(lambda _: barrier.wait(), range(2), 2)) == [0, 1]


def test_an_error_ends_the_running_tasks_and_starts_no_more():
    running, ended, started = threading.Event(), threading.Event(), []

    def task(number):
        started.append(number)
        if number == 1:
            running.wait(30)
            raise ValueError("broken")
        try:
            while True:
                running.set()
                stop_if_abandoned()
                time.sleep(0.001)
        finally:
            ended.set()

    with pytest.raises(ValueError, match="broken"):
        run_tasks(task, range(50), 2)
    assert ended.wait(30)
    assert len(started) <= 3


@pytest.mark.parametrize("jobs", [1, 2])
def test_tasks_are_made_only_as_the_workers_need_them(jobs):
    done = []

    def tasks():
        for number in range(20):
            assert number - len(done) <= jobs
            yield number

    run_tasks(done.append, tasks(), jobs)
    assert sorted(done) == list(range(20))


def test_no_jobs_is_refused():
    with pytest.raises(OptionError, match="jobs"):
        run_tasks(abs, [1], 0)


ASIDE = """
import os, sys, time
from pwlnn.errors import DataError
from pwlnn.numerics.aside import aside, forks_allowed

def refuse():
    raise DataError("no rows")

parent = os.getpid()
with forks_allowed(int(sys.argv[1])):
    aside(lambda: time.sleep(600))
    print(aside(os.getpid)() == parent, aside(lambda: os.getpid() == parent or os._exit(9))())
    try:
        aside(refuse)()
    except DataError as error:
        print(error, flush=True)
    if sys.argv[2] == "killed":
        os.kill(parent, 9)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")
@pytest.mark.parametrize(
    ("jobs", "end", "here"), [(1, "well", True), (2, "well", False), (2, "killed", False)]
)
def test_work_aside_returns_or_raises_survives_a_crash_and_ends_with_its_command(jobs, end, here):
    """A fork that lived on would hold the pipe open."""
    command = [sys.executable, "-c", ASIDE, str(jobs), end]
    said = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    assert said.splitlines() == [f"{here} True", "no rows"]
