"""Stored sweeps: resuming, refusing, and surviving what clusters do to jobs."""

import errno
import multiprocessing
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import optax
import pytest
import sweep_script
import xarray
import zarr
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.sweeps import api, engine
from pgjax.sweeps.fingerprint import digest


def ensemble(seed=0, discount=0.9):
    return pg.mdps.ensemble(pg.mdps.uniform, 7, seed, states=3, actions=2, discount=discount)


def small(store, **changes):
    grid = {"step_size": {"=1+1": 0.1, "007": 1.0, "NA": 3.0}}
    options = {"mdps": ensemble(), "method": pg.NaturalPG, "steps": 5, "grid": grid}
    return pg.sweep(**options | {"record": "value", "store": store} | changes)


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_plain_xarray_reads_the_store(tmp_path):
    small(tmp_path / "new" / "a.zarr")
    stored = xarray.open_zarr(tmp_path / "new" / "a.zarr")
    xarray.testing.assert_equal(stored, small(None))
    assert stored["step_size"].values.tolist() == ["=1+1", "007", "NA"]
    assert stored.attrs["pgjax_format"] == 1
    assert f"jax {jax.__version__}" in stored.attrs["versions"]


def test_an_unfinished_store_of_format_1_is_resumed(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "data" / "store-v1.zip", tmp_path)
    kept = {file: data for file, data in contents(tmp_path).items() if "c/2/" not in str(file)}
    assert (xarray.open_zarr(tmp_path)["status"] == pg.Status.PENDING).sum() == 9
    xarray.testing.assert_allclose(small(tmp_path), small(None), rtol=1e-13, atol=0)
    assert kept.items() <= contents(tmp_path).items()


def test_another_sweep_is_refused_and_changes_nothing(tmp_path):
    small(tmp_path)
    before = contents(tmp_path)
    for part, changes in [
        ("mdps", {"mdps": ensemble(seed=1)}),
        ("mdps", {"mdps": ensemble(discount=0.8)}),
        ("method", {"method": pg.SoftmaxPG}),
        ("method", {"method": partial(pg.NaturalPG, temperature=0.1)}),
        ("steps", {"steps": 6}),
        ("init", {"init": "random"}),
        ("seeds", {"seeds": 2}),
        ("record", {"record": {"value": "gap"}}),
    ]:
        with pytest.raises(ValueError, match=f"different sweep .other {part}"):
            small(tmp_path, **changes)
    with jax.enable_x64(False), pytest.raises(ValueError, match="precision"):
        small(tmp_path)
    small(tmp_path)
    assert contents(tmp_path) == before


def test_other_folders_and_files_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr")
    before = contents(tmp_path)
    for path in (tmp_path, tmp_path / "notes.txt", tmp_path / "other.zarr"):
        with pytest.raises(ValueError, match="not a pgjax store"):
            small(path)
    assert contents(tmp_path) == before


def test_digests_see_into_closures_and_code():
    def method(source):
        scope = {"pg": pg, "optax": optax, "__name__": __name__}
        exec(compile(source, "notebook.py", "exec"), scope)
        return digest(scope["method"])

    own = "c = {}\nclass M(pg.Method):\n  def step(self, x, at): return x {} c\nmethod = M()"
    sources = [
        *(f"method = pg.NaturalPG(optax.linear_schedule({x}, 0, 9))" for x in (1, 2)),
        *(f"method = pg.NaturalPG(lambda k: {x} / (k + 1))" for x in (1, 2)),
        *(own.format(*pair) for pair in ((1, "+"), (1, "-"), (2, "+"))),
    ]
    assert list(map(method, sources)) == list(map(method, sources))
    assert len(set(map(method, sources))) == len(sources)


def test_a_full_disk_is_reported_and_only_the_rest_is_computed_later(tmp_path, monkeypatch):
    monkeypatch.setattr(api, "_BLOCK_WORK", 0)
    monkeypatch.setattr(engine.Hardware, "width", lambda *_: 3)
    write, written = zarr.Array.__setitem__, []

    def failing(array, where, values):
        written.append(array.basename)
        if written.count("status") == 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(array, where, values)

    with monkeypatch.context() as disk, pytest.raises(OSError, match=r"No space left.*resumes"):
        disk.setattr(zarr.Array, "__setitem__", failing)
        small(tmp_path)
    partial_data = xarray.open_zarr(tmp_path)
    assert partial_data["status"][:, 0, 0].values.tolist() == [0] * 2 + [pg.Status.PENDING] * 5
    assert partial_data["value"][3:].isnull().all()
    fetch, tiles = engine._fetch, []
    monkeypatch.setattr(engine, "_fetch", lambda *call: tiles.append(1) or fetch(*call))
    resumed = small(tmp_path)
    assert len(tiles) == 5
    xarray.testing.assert_equal(resumed, small(None))


@pytest.fixture(scope="module")
def expected():
    return sweep_script.sweep()


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A compilation cache that all runs of the script share."""
    return str(tmp_path_factory.mktemp("compiled"))


@pytest.fixture(scope="module")
def launch(cache):
    shared, started = {"CACHE": cache}, []

    def start(*arguments, **variables):
        command = [sys.executable, sweep_script.__file__, *map(str, arguments)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | shared | variables, **streams))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finished_blocks(store):
    return sum(name.isdigit() for _, _, names in os.walk(store / "status") for name in names)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert (process is None or process.poll() is None) and time.monotonic() < deadline
        time.sleep(0.002)


def finish(process):
    output, _ = process.communicate(timeout=180)
    assert process.returncode == 0
    return output.split()


def assert_complete(store, expected):
    xarray.testing.assert_allclose(xarray.open_zarr(store), expected, rtol=1e-13, atol=0)


def test_killed_at_twenty_random_moments(tmp_path, launch, cache, expected):
    store, rng = tmp_path / "a.zarr", random.Random(0)
    forked = multiprocessing.get_context("forkserver")  # imports once, not twenty times
    forked.set_forkserver_preload(["pytest", "pgjax.sweeps.api", "pgjax.sweeps.store"])
    for _ in range(20):
        before = finished_blocks(store)
        process = forked.Process(target=sweep_script.main, args=(store, cache), daemon=True)
        process.start()
        wait_for(lambda before=before: finished_blocks(store) > before)
        time.sleep(rng.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        seen = xarray.open_zarr(store)
        done = seen["status"].values != pg.Status.PENDING
        assert 0 < done.mean() < 1
        assert_allclose(seen["value"].values[done], expected["value"].values[done], rtol=1e-13)
    finish(launch(store))
    assert_complete(store, expected)


def test_an_interrupt_does_not_wait_for_long_runs(tmp_path, launch):
    process = launch(tmp_path / "a.zarr", STEPS=str(10**9))
    wait_for((tmp_path / "a.zarr").exists, process)
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=60) == -signal.SIGINT
    assert (xarray.open_zarr(tmp_path / "a.zarr")["status"] == pg.Status.PENDING).all()


def test_two_jobs_on_one_store_one_of_them_with_four_devices(tmp_path, launch, expected):
    jobs = launch(tmp_path / "a.zarr"), launch(tmp_path / "a.zarr", JAX_NUM_CPU_DEVICES="4")
    assert [finish(job) for job in jobs] == [["1", "1"], ["4", "1"]]
    assert_complete(tmp_path / "a.zarr", expected)
    assert os.listdir(tmp_path) == ["a.zarr"]


def test_four_devices_alone(tmp_path, launch, expected):
    finish(launch(tmp_path, JAX_NUM_CPU_DEVICES="4"))
    assert_complete(tmp_path, expected)


def test_two_distributed_processes_and_a_rerun_after_one_is_killed(tmp_path, launch, expected):
    def pair(store):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        return [launch(store, port, 2, rank) for rank in range(2)]

    assert [finish(process) for process in pair(tmp_path / "whole")] == [["1", "2"]] * 2
    assert_complete(tmp_path / "whole", expected)
    first, second = pair(tmp_path / "cut")
    wait_for(lambda: finished_blocks(tmp_path / "cut") > 3, second)
    second.kill()
    finish(launch(tmp_path / "cut"))
    first.kill()
    assert_complete(tmp_path / "cut", expected)
