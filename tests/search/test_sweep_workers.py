import contextlib
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
import psutil
import pytest

import workbench as wb
from tests.search import analytic
from workbench.search import workers as pools

# The real command, on a cost model that is slow enough to be caught in the middle. A shell that runs the tests in the
# background has them ignore Ctrl-C, so it is turned back on.
DRIVER = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    "from tests.search import analytic; from workbench import cli, evaluation;"
    "evaluation.evaluate_with = analytic.uneven; cli.main()"
)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.thorough
def test_kills_and_ctrl_c_change_nothing_in_the_table(quick, tmp_path):
    vary = [f"--vary={name}={','.join(map(str, values))}" for name, values in analytic.SPACE.items()]
    command = [sys.executable, "-c", DRIVER, "sweep", "lenet", "--hw=isaac", *vary, f"--out={tmp_path}", "--jobs=2"]

    def stored():
        return wb.load_sweep(tmp_path).trial_count if (tmp_path / "sweep.json").exists() else 0

    for how, status in (signal.SIGKILL, -9), (signal.SIGINT, 130):
        goal = stored() + 35
        with subprocess.Popen([*command, "--trials=399"], cwd=Path(__file__).parents[2], stderr=subprocess.PIPE) as run:
            wait_until(lambda: stored() >= goal or run.poll() is not None)  # noqa: B023
            workers = psutil.Process(run.pid).children()
            run.send_signal(how)
            assert b"Traceback" not in run.communicate()[1]
        assert run.returncode == status and len(workers) == 2
        wait_until(lambda: all(map(has_ended, workers)))  # noqa: B023
        assert stored() >= goal
    options = {"evaluate": analytic.uneven, "jobs": 2, "trials": stored() + 30, "sampler": "bayes"}
    pd.testing.assert_frame_equal(quick(out=tmp_path, **options).results, quick(**options).results)


def test_trials_that_raise_hang_or_kill_their_worker(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("KILLED_ONCE", str(tmp_path / "marker"))
    results = quick(
        space={"core_count": [8, 10, 12, 14, 16]}, evaluate=analytic.troubled, time_limit_s=2, jobs=2
    ).results
    assert list(results["status"]) == ["ok", "error", "error", "error", "ok"]
    for reason, words in zip(results["reason"][1:4], ["on purpose", "time limit of 2 s", "died 3 times"], strict=True):
        assert words in reason
    assert (tmp_path / "marker").exists()


def test_a_trial_that_took_the_driver_down_does_not_do_so_again(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("KILLED_ONCE", str(tmp_path / "marker"))
    command = [sys.executable, "-c", DRIVER.replace("uneven", "troubled"), "sweep", "lenet", "--hw=isaac"]
    command += ["--vary=core_count=8,14,20", f"--out={tmp_path}"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True).returncode == -9
    results = quick(space={"core_count": [8, 14, 20]}, evaluate=analytic.troubled, out=tmp_path).results
    assert list(results["status"]) == ["ok", "error", "ok"]


@pytest.mark.thorough
def test_dask_survives_a_killed_worker_and_keeps_the_time_limit(quick, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    monkeypatch.setenv("KILLED_ONCE", str(tmp_path / "marker"))
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings, local_directory=str(tmp_path)) as cluster:
        space = {"core_count": range(16, 40)}
        remote = quick(space=space, evaluate=analytic.troubled, scheduler=cluster.scheduler_address)
        with distributed.Client(cluster) as client:
            late = quick(space={"core_count": [8, 12]}, evaluate=analytic.troubled, client=client, time_limit_s=1)
    assert (tmp_path / "marker").exists()
    pd.testing.assert_frame_equal(remote.results, quick(space=space).results)
    assert list(late.results["status"]) == ["ok", "error"] and "time limit" in late.results["reason"][1]


@pytest.fixture
def dask_command(tmp_path):
    """Starts `dask scheduler` or `dask worker` on loopback, as a process that can be killed or lack our package."""
    pytest.importorskip("distributed", reason="needs the dask extra")
    with contextlib.ExitStack() as stack:

        def start(role, lacks_package=False):
            code = "import sys; sys.modules['workbench'] = None;" * lacks_package
            command = [sys.executable, "-c", code + "from dask.__main__ import main; main()", role, "--host=127.0.0.1"]
            command += ["--no-dashboard", "--dashboard-address=127.0.0.1:0", "--scheduler-file=scheduler.json"]
            command += ["--port=0"] if role == "scheduler" else ["--nthreads=1", "--no-nanny"]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        yield start


def run_on_dask(folder, **options):
    from distributed import Client

    with Client(scheduler_file=str(folder / "scheduler.json"), set_as_default=False) as client:
        client.wait_for_workers(1)
        study = wb.Study("lenet", "systolic-16", {"array_size": [4, 8, 16]}, out=folder / "sweep")
        return study.run(client=client, progress=False, **options)


@pytest.mark.thorough
def test_a_sweep_says_that_it_waits_for_a_worker_and_goes_on_with_one(dask_command, tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "QUIET_S", 0.1)
    dask_command("scheduler")
    worker, said = dask_command("worker"), []

    def answer(message, *_):
        if "Waiting for a worker" in str(message):
            said.append(dask_command("worker"))

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = answer
        study = run_on_dask(tmp_path, on_row=lambda row: worker.kill())
    assert len(said) == 1 and list(study.results["status"]) == ["ok"] * 3


@pytest.mark.thorough
def test_a_dead_scheduler_is_named(dask_command, tmp_path, monkeypatch):
    monkeypatch.setattr(pools, "CONNECT_TIMEOUT_S", 2)
    monkeypatch.setattr(pools, "QUIET_S", 0.1)
    scheduler, _ = dask_command("scheduler"), dask_command("worker")
    with pytest.raises(wb.WorkbenchError, match="scheduler at .* does not answer"):
        run_on_dask(tmp_path, on_row=lambda row: scheduler.kill())
    assert wb.load_sweep(tmp_path / "sweep").trial_count == 1


@pytest.mark.parametrize(("role", "message"), [("scheduler", "scheduler cannot import"), ("worker", "workers need")])
def test_the_process_that_lacks_the_package_is_named(dask_command, tmp_path, role, message):
    for each in "scheduler", "worker":
        dask_command(each, lacks_package=each == role)
    with pytest.raises(wb.WorkbenchError, match=message):
        run_on_dask(tmp_path)
