import os
import signal
import socket
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

import netrecover as nr
from benchmarks.bench_series import simulated
from netrecover import parallel
from netrecover.cli import main
from netrecover.od.series import fitting
from netrecover.od.series.loads import even_runs
from netrecover.parallel import on_cluster, parallel_map

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=100,
    ) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def series():
    routing, loads, _ = simulated("affinities", 6, 96, 0)
    return routing, loads.mask(np.random.default_rng(0).random(loads.shape) < 0.02)


def test_the_map_keeps_its_order_on_processes():
    with joblib.parallel_config(n_jobs=2):
        answers = list(parallel_map(lambda item: (item**2, os.getpid()), range(20)))
    assert [square for square, _ in answers] == [item**2 for item in range(20)]
    assert os.getpid() not in {process for _, process in answers}


def test_results_do_not_depend_on_the_workers(cluster, series):
    def tables():
        fit = nr.recover_od(*series, causal=True)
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
    monkeypatch.setattr(fitting, "pieces", lambda times, _: even_runs(times, 16))
    cluster.wait_for_workers(2)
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
    broken.iloc[50, 0] *= 2
    with on_cluster(cluster.scheduler_address), pytest.raises(nr.InfeasibleError) as caught:
        nr.recover_od(routing, broken, exact=True)
    assert str(caught.value).startswith("At time 50") and caught.value.rows


def test_the_command_runs_on_a_scheduler(cluster, tmp_path):
    folder = Path(__file__).parents[1] / "data" / "backbone"
    command = ["od", str(folder / "links.csv"), str(folder / "loads.csv"), "-o"]
    assert main([*command, str(tmp_path / "here.csv")]) == 0
    cluster.wait_for_workers(2)  # with one thread at hand, joblib works locally
    done = cluster.scheduler.n_tasks
    assert (
        main([*command, str(tmp_path / "there.csv"), "--scheduler", cluster.scheduler_address]) == 0
    )
    assert cluster.scheduler.n_tasks > done
    pd.testing.assert_frame_equal(*(pd.read_csv(tmp_path / n) for n in ("here.csv", "there.csv")))


def test_a_missing_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(parallel, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(nr.InputError, match="no Dask scheduler at"), on_cluster(address):
            pass
