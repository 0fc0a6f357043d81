import faulthandler
import os
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.traffic import simulated
from netrecover import parallel
from netrecover.cli import main
from netrecover.od.series import posing
from netrecover.od.series.loads import even_runs
from netrecover.parallel import on_cluster, parallel_map

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")

BACKBONE = Path(__file__).parents[1] / "data" / "backbone"
COMMAND = ["od", str(BACKBONE / "links.csv"), str(BACKBONE / "loads.csv")]
PATIENCE = 120


def local_cluster(workers, **options):
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    options["scheduler_kwargs"] = {"dashboard": False}
    return distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **quiet, **options)


@pytest.fixture(scope="module", autouse=True)
def watchdog():
    """Ends the run, with every thread's stack, if these tests or a cluster's shutdown hang."""
    faulthandler.dump_traceback_later(5 * PATIENCE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster, pytest.MonkeyPatch.context() as patch:
        cluster.scheduler.allowed_failures = 1
        patch.setattr(parallel, "_WAIT_SECONDS", PATIENCE)  # a busy machine restarts workers slowly
        # Dask asks a dead worker for its answers until this time is up.
        with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
            yield cluster


@pytest.fixture(scope="module")
def series():
    routing, loads, _ = simulated("affinities", 5, 24, 0)
    return routing, loads.mask(np.random.default_rng(0).random(loads.shape) < 0.02)


def test_the_map_keeps_its_order_on_processes():
    with joblib.parallel_config(n_jobs=2):
        answers = list(parallel_map(lambda item: (item**2, os.getpid()), range(20)))
    assert [square for square, _ in answers] == [item**2 for item in range(20)]
    assert os.getpid() not in {process for _, process in answers}


def test_results_do_not_depend_on_the_workers(cluster, series):
    def tables():
        fit = nr.recover_od(series[0], series[1][:6], causal=True)
        return fit.table, fit.refit(-1).table, fit.score().losses

    alone = tables()
    for workers in (
        joblib.parallel_config("threading", n_jobs=3),
        on_cluster(cluster.scheduler_address),
    ):
        with workers:
            for theirs, ours in zip(tables(), alone, strict=True):
                np.testing.assert_allclose(theirs, ours, rtol=1e-6)


def test_a_task_whose_worker_dies_runs_again(cluster, tmp_path):
    def total(marker, numbers):
        if numbers[0] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return numbers.sum(), os.getpid()

    items = [np.full(10_000, item) for item in range(8)]
    with on_cluster(cluster.scheduler_address):
        answers = list(parallel_map(partial(total, tmp_path / "died"), items))
    assert (tmp_path / "died").exists()
    assert [answer for answer, _ in answers] == [10_000 * item for item in range(8)]
    assert os.getpid() not in {process for _, process in answers}


def test_a_series_survives_a_killed_worker(cluster, series, monkeypatch):
    monkeypatch.setattr(posing, "pieces", lambda times, _: even_runs(times, 12))
    cluster.wait_for_workers(2, timeout=PATIENCE)
    victims = [next(iter(cluster.workers.values())).pid]

    def kill(doing, share):
        if doing == "Fitting the times" and share > 0 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with on_cluster(cluster.scheduler_address):
        fit = nr.recover_od(*series, progress=kill)
    assert not victims
    np.testing.assert_allclose(fit.table, nr.recover_od(*series).table, rtol=1e-6)


def test_an_error_on_a_worker_comes_back_whole(cluster, series):
    routing, loads = series
    broken = loads.copy()
    broken.iloc[20, :4] *= 2
    with on_cluster(cluster.scheduler_address), pytest.raises(nr.InfeasibleError) as caught:
        nr.recover_od(routing, broken, exact=True)
    assert str(caught.value).startswith("At time 20") and caught.value.rows


def test_the_command_runs_on_a_scheduler(cluster, tmp_path):
    command = [*COMMAND, "-o"]
    assert main([*command, str(tmp_path / "here.csv")]) == 0
    done = cluster.scheduler.n_tasks
    assert (
        main([*command, str(tmp_path / "there.csv"), "--scheduler", cluster.scheduler_address]) == 0
    )
    assert cluster.scheduler.n_tasks > done
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / n) for n in ("here.csv", "there.csv")))


def test_a_task_that_kills_every_worker_is_an_error(cluster):
    with on_cluster(cluster.scheduler_address), pytest.raises(nr.NetrecoverError, match="lost"):
        list(parallel_map(os._exit, [1]))


def test_a_cluster_without_workers_is_an_error():
    with local_cluster(0) as empty, distributed.Client(empty, timeout=PATIENCE):
        workers = joblib.parallel_config("dask", wait_for_workers_timeout=0.2)
        with workers, pytest.raises(nr.NetrecoverError, match="no workers"):
            list(parallel_map(abs, [1]))


def test_a_slow_task_is_awaited_and_may_map_in_turn():
    def slow(item):
        time.sleep(0.5)
        return sum(parallel_map(abs, [item, -item]))

    with (
        local_cluster(1, processes=False, protocol="tcp://") as one,
        distributed.Client(one, timeout=PATIENCE),
        joblib.parallel_config("dask", wait_for_workers_timeout=0.2),
    ):
        assert list(parallel_map(slow, [2])) == [4]


def test_a_missing_scheduler_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(parallel, "_WAIT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert main([*COMMAND, "--scheduler", address]) == 1
    error = capsys.readouterr().err
    assert f"no Dask scheduler at {address}" in error and error.count("\n") == 1
