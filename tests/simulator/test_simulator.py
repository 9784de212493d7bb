"""Each run has a process of its own, as the simulator replaces the standard library's threads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def simulate(arguments, hash_seed="random"):
    done = subprocess.run(
        [sys.executable, "-m", "simulator", *arguments.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )
    assert done.stderr.startswith("speed: "), done.stderr
    return done.returncode, done.stdout


@pytest.mark.parametrize("seed", [1, 2])
def test_every_promise_holds_and_work_goes_on(seed):
    status, output = simulate(f"--seed {seed} --faults 1200")
    assert status == 0, output
    assert "PASSED: 1,200 faults" in output


def test_an_outage_costs_no_good_item_and_a_bad_one_is_given_up_promptly():
    status, output = simulate("--outages --faults 72")
    assert status == 0, output
    assert "PASSED: 72 faults in 24 scenarios" in output


def test_the_seed_alone_decides_what_happens():
    first, again = (simulate("--seed 3 --faults 400", hash_seed) for hash_seed in "12")
    assert first == again
    other = simulate("--seed 4 --faults 0")
    assert other[1].splitlines()[-1] != first[1].splitlines()[-1]


def test_outputs_that_commit_before_their_checkpoint_are_found_doubled():
    status, output = simulate("--break-commit")
    assert status == 1
    assert "doubled" in output


def serial_retries(*arguments):
    command = [sys.executable, "-m", "tests.simulator.serial_retries", *arguments]
    return map(int, subprocess.check_output(command, cwd=Path(__file__).parents[2]).split())


def test_backoffs_that_take_turns_are_not_taken_for_a_stall():
    problems, seconds = serial_retries()
    assert problems == 0
    assert seconds > 140


def test_a_stall_is_reported_after_two_minutes():
    problems, seconds = serial_retries("stalled")
    assert problems > 0
    assert 120 < seconds < 140
