"""The fast paths: each is taken, agrees with the plain path, and cannot fail a call."""

import gc
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from jax import lax
from jax.extend.random import threefry_2x32
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.backend import programs, tuning, xla
from pgjax.backend.hardware import Hardware
from pgjax.backend.lanes import across_lanes
from pgjax.backend.primitives import anywhere
from pgjax.backend.threefry import random_bits, random_words
from pgjax.backend.tuning import Layout

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="these paths are for CPUs")


@pytest.fixture
def taken(monkeypatch):
    """Give sweeps one worker, and collect the layout and the options of what they compile."""
    seen, layout, tuned = [], tuning.layout, programs._tuned

    def spying_layout(*sizes):
        seen.append(layout(*sizes))
        return seen[-1]

    def spying_tuned(function, options, *arguments):
        program = tuned(function, options, *arguments)
        seen.append(program and ("sequential" if options == xla.table_options() else "tuned"))
        return program

    monkeypatch.setattr(Hardware, "detect", lambda: Hardware((jax.devices()[0],), 2**30, False))
    monkeypatch.setattr(tuning, "layout", spying_layout)
    monkeypatch.setattr(programs, "_tuned", spying_tuned)
    return seen


@on_cpu
@pytest.mark.parametrize(
    ("count", "states", "step_sizes", "path"),
    [
        (21, 7, 1, [Layout.PAIRED_LANES, "tuned"]),
        (2, 33, 9, [Layout.LANES, "tuned"]),
        (4, 70, 9, [Layout.VMAP, "tuned"]),
        (7, 40, 2, ["sequential"]),
    ],
)
def test_every_kind_of_tile_and_the_plain_path_match_numpy(count, states, step_sizes, path, taken):
    """Slow and fast chains share the tiles, so both solvers run."""
    actions = 3 if states < 70 else 17
    mdps = [
        pg.MDP(*reference.random_arrays(i, states, actions, 1 if i % 2 else 0.01)[:2], 0.995)
        for i in range(count)
    ]
    sizes = np.geomspace(0.1, 3, step_sizes)
    sweep = partial(pg.sweep, mdps, pg.NaturalPG, 8, grid={"step_size": sizes}, record="value")
    expected = [[reference.natural_values(mdp, size, 8) for size in sizes] for mdp in mdps]
    assert_allclose(sweep()["value"].squeeze("seed"), expected, rtol=1e-11)
    assert taken == path
    taken.clear()
    with pg.backend.disabled():
        assert_allclose(sweep()["value"].squeeze("seed"), expected, rtol=1e-11)
    assert set(taken) == {Layout.VMAP, None}


@on_cpu
@pytest.mark.parametrize(("states", "actions"), [(7, 1), (16, 2)])
def test_small_loops_with_barriers_compile(states, actions, taken, float32):
    mdps = pg.mdps.ensemble(pg.mdps.uniform, 5, states=states, actions=actions, discount=0.9)
    data = pg.sweep(mdps, pg.NaturalPG, 2, grid={"step_size": [1.0]})
    assert taken[-2:] == [Layout.PAIRED_LANES, "tuned"]
    expected = reference.optimum(mdps[2], 0.9).mean() - reference.natural_values(mdps[2], 1.0, 2)
    assert_allclose(data["gap"][2, 0, 0], expected, atol=1e-5)


@on_cpu
def test_a_call_survives_a_failure_of_tuned_compiling(monkeypatch, taken):
    monkeypatch.setattr(xla, "loop_options", lambda: {"xla_no_such_option": 1})
    mdp, sizes = reference.random_mdp(states=3), [1.0, 2.0, 3.0]
    expected = [reference.natural_values(mdp, size, 14) for size in sizes]
    data = pg.sweep(mdp, pg.NaturalPG, 14, grid={"step_size": sizes}, record="value")
    assert_allclose(data["value"].squeeze(), expected, rtol=1e-12)
    assert taken == [Layout.LANES, None, Layout.VMAP]
    result = pg.run(mdp, pg.NaturalPG(1.0), 14, record="value")
    assert_allclose(result.history["value"], expected[0], rtol=1e-12)
    assert taken[3:] == [None]


@on_cpu
def test_a_generated_model_keeps_the_order_of_its_sums(monkeypatch):
    seen, fitted = [], xla.fitted
    monkeypatch.setattr(xla, "fitted", lambda *x: seen.append(fitted(*x)) or seen[-1])
    pg.mdps.uniform(0, 41, 2, 0.9), pg.mdps.garnet(0, 41, 2, 37, 0.9)
    pg.mdps.ensemble(pg.mdps.uniform, 2, states=41, actions=2, discount=0.9)[1]
    assert seen == [{"xla_backend_optimization_level": 1}] * 3


def options_for(function, shape=2):
    traced = jax.jit(function).trace(np.ones(shape))
    return xla.fitted(xla.table_options(), traced.jaxpr.jaxpr, traced.lower())


@on_cpu
def test_only_short_sums_lose_their_tree():
    def whole(function, shape):
        return "tree" in options_for(function, shape).get("xla_disable_hlo_passes", "")

    assert whole(lambda x: x.sum(1), (5000, 50))
    assert not whole(lambda x: x.sum(0), (5000, 50))
    assert not whole(lambda x: lax.map(jnp.sum, x), (3, 70, 70))


@on_cpu
def test_many_actions_alone_in_a_batch_and_under_derivatives():
    mdp, sizes = pg.MDP(*reference.random_arrays(0, 5, 27)[:2], 0.9), [0.3, 1.0, 3.0]
    expected = [reference.natural_values(mdp, size, 6) for size in sizes]

    def values(size):
        return pg.run(mdp, pg.NaturalPG(size), 6, record="value").history["value"]

    assert "= mix " in str(jax.make_jaxpr(values)(1.0))
    assert_allclose(values(1.0), expected[1], rtol=1e-12)
    assert_allclose(jax.vmap(values)(np.array(sizes)), expected, rtol=1e-12)
    assert_allclose(jax.jit(partial(across_lanes, values))(np.array(sizes)), expected, rtol=1e-12)
    above, below = (reference.natural_values(mdp, 1 + h, 6)[-1] for h in (1e-5, -1e-5))
    assert_allclose(jax.grad(lambda x: values(x)[-1])(1.0), (above - below) / 2e-5, rtol=1e-6)


def test_optax_is_traced_once_and_a_users_schedule_every_time(monkeypatch):
    traces, step, rates = [], pg.GradientAscent.step, [1.0]
    monkeypatch.setattr(pg.GradientAscent, "step", lambda *x: traces.append(0) or step(*x))

    def best_chance(method):
        traces.clear()
        return float(pg.run(pg.mdps.bandit([1, 0]), method, 1, record="value").policy[0, 0])

    library = pg.GradientAscent(optax.sgd(optax.constant_schedule(1.0)))
    assert best_chance(library) == best_chance(library) == pytest.approx(1 / (1 + np.exp(-0.5)))
    assert not traces
    own = pg.GradientAscent(optax.sgd(lambda k: rates[0]))
    for rates[0] in 1.0, 4.0:
        assert best_chance(own) == pytest.approx(1 / (1 + np.exp(-rates[0] / 2)))


@on_cpu
def test_no_program_with_a_narrow_float_gets_wide_vectors():
    assert "xla_cpu_prefer_vector_width" in options_for(jnp.exp)
    for kind in jnp.float32, jnp.bfloat16:
        narrow = options_for(lambda x, kind=kind: jnp.exp(x.astype(kind)).astype(float))
        assert "xla_cpu_prefer_vector_width" not in narrow


def test_a_newer_jax_gets_the_plain_path():
    code = """
import jax
jax.__version_info__ = 0, 99, 0
from pgjax.backend import switch
assert not any(map(switch.enabled, switch.FastPath))
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=200)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_programs_that_leave_the_caches_free_their_memory_mappings():
    def mappings_after(steps):
        pg.sweep(mdp, pg.NaturalPG(1.0), steps, record="value")
        pg.run(mdp, pg.NaturalPG(1.0), steps, record="value")
        programs.clear()
        gc.collect()
        return Path("/proc/self/maps").read_text().count("r-xp")

    mdp = reference.random_mdp(states=2)
    assert mappings_after(11) >= mappings_after(12)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_a_long_run():
    code = """
import signal, pgjax as pg
from pgjax import driver
signal.signal(signal.SIGINT, signal.default_int_handler)
mended = driver.may_be_mended
driver.may_be_mended = lambda status: print("running", flush=True) or mended(status)
pg.run(pg.mdps.uniform(0, 5, 3, 0.9), pg.NaturalPG(1.0), 2 * 10**9, record="value", save_at=[0])
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@pytest.mark.parametrize("save_at", [None, [0, 4, 10]])
def test_a_run_in_stretches_is_the_same_run(save_at, monkeypatch):
    mdp = reference.random_mdp(states=2)
    monkeypatch.setattr(tuning, "UNINTERRUPTED_WORK", 0)
    monkeypatch.setattr(tuning, "STRETCH_WORK", 4 * tuning.step_work(12, 6))
    monkeypatch.setattr(pg.driver, "execute", None)
    result = pg.run(mdp, pg.NaturalPG(0.3), 10, record="value", save_at=save_at)
    expected = reference.natural_values(mdp, 0.3, 10)
    assert_allclose(result.history["value"], expected[save_at or slice(None)], rtol=1e-13)
    assert_allclose(pg.objective(mdp, result.policy), expected[-1], rtol=1e-13)


def test_lanes_agree_with_vmap_on_control_flow_and_products():
    shared = np.random.default_rng(0).normal(size=(30, 4, 30))

    def function(x, n):
        y = lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, jnp.tanh(c[1] @ x)), (0, x))[1]
        y = lax.cond(n > 2, jnp.sin, jnp.sort, y) + lax.cond(
            anywhere(n > 3), lambda: x.T, lambda: y
        )
        carry, rows = lax.scan(lambda c, row: (c + row, c.max()), jnp.zeros(4), y, reverse=True)
        wide = jnp.resize(carry, 30)
        return (
            jnp.einsum("t,sat->as", wide, shared),
            jnp.einsum("a,sat->ts", rows, shared),
            jnp.einsum("ij,ij->j", x, y) + jnp.concatenate([rows[n % 4][None], jnp.ones(3)]),
            jnp.float64(7),
        )

    x, n = np.random.default_rng(1).normal(size=(4, 4, 4)), np.array([0, 5, 2, 3])
    ours = jax.jit(partial(across_lanes, function))(x, n)
    for found, expected in zip(ours, jax.jit(jax.vmap(function))(x, n), strict=True):
        assert_allclose(found, expected, atol=1e-12)


def test_our_threefry_is_jaxs():
    key, a, b = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32)
    found = jax.jit(random_words)(tuple(key), (a, b))
    assert (np.ravel(found) == threefry_2x32(tuple(key), np.r_[a, b])).all()


@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_our_random_bits_are_jaxs(kind, partitionable):
    key, draw = jax.random.key(7, impl=kind), partial(random_bits, shape=(3, 5))
    with jax.threefry_partitionable(partitionable):
        assert (draw(key) == jax.random.bits(key, (3, 5), np.uint32)).all()
        own = "random_bits" not in str(jax.make_jaxpr(draw)(key))
    assert own == (partitionable and kind != "rbg" and jax.default_backend() == "cpu")
