"""A row that needs more memory than there is becomes one error, and the others go on."""

import functools
import os

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tables.rows import Row
from ascendjax.runs.pool.lack_of_memory import out_of_memory
from ascendjax.runs.pool.row_runner import RowRunner
from ascendjax.runs.pool.shared_launches import run_with_shared_launches
from ascendjax.runs.pool.worker_processes import WorkerProcesses

ROWS = [Row(line, {"testcase_name": 0}, [f"case_{line}"]) for line in range(4)]


def passes_unless_it_is_row_1(row, devices, failure):
    if row.line == 1:
        failure()
    return aj.CaseRecord(name=row.name, line=row.line, status="passed")


def unparsed(row):
    return row


def run_rows(workers, failure):
    work = functools.partial(passes_unless_it_is_row_1, failure=failure)
    task = functools.partial(RowRunner.run, work=work)
    with WorkerProcesses(workers, len(ROWS), RowRunner(unparsed, "cpu")) as pool:
        return list(pool.map(task, ROWS, out_of_memory))


def test_a_failed_allocation():
    records = run_rows(1, lambda: np.empty(2**60, "uint8"))
    assert [record.status for record in records] == ["passed", "error", "passed", "passed"]
    assert "ran out of memory" in records[1].message


def test_another_error_is_not_taken_for_one():
    with pytest.raises(RuntimeError, match="a mistake"):
        run_rows(1, make_a_mistake)


def make_a_mistake():
    raise RuntimeError("a mistake")


@pytest.mark.slow
def test_a_worker_that_is_killed():
    records = run_rows(2, functools.partial(os._exit, 137))
    assert [record.status for record in records] == ["passed", "error", "passed", "passed"]


def test_a_launch_that_is_too_large_fails_only_the_case_that_makes_it_so():
    def launcher(products):
        if "huge" in products:
            raise RuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return products

    def task(product, devices):
        try:
            return devices.compute(product)
        except RuntimeError:
            return "error"

    tasks = [functools.partial(task, product) for product in ("a", "huge", "b")]
    assert run_with_shared_launches(launcher, tasks) == ["a", "error", "b"]
