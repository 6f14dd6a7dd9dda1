"""Each solver against 60 digits, and against the others on whole runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.linear import Automatic, Elimination, Refinement, Series, System
from pgjax.linear.attempts import attempts
from pgjax.model.dense import DenseChain
from pgjax.model.sparse import Sparse

SOLVERS = {"elimination": Elimination(), "series": Series(), "refinement": Refinement()}
each_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)


@jax.jit
def both_ways(solver, system, b):
    root, inverse = solver.inverse(system).solve(b)
    return root, inverse.transpose().solve(b)[0]


@each_solver
@pytest.mark.parametrize("each_state", [False, True], ids=["one slack", "a slack for each state"])
def test_a_system_and_its_transpose(solver, each_state):
    random, n = np.random.default_rng(0), 11
    slack = random.uniform(0.01, 0.2, n) * (np.arange(n) % 2) if each_state else np.float64(0.02)
    for concentration in (1, 0.05):
        chain = 0.5 * random.dirichlet(np.full(n, concentration), n) + 0.5 * np.roll(
            np.eye(n), 1, 1
        )
        flows, b = np.reshape(1 - slack, (-1, 1)) * chain, random.normal(size=n)
        system = System(DenseChain(jnp.asarray(chain)), jnp.asarray(1 - slack), jnp.asarray(slack))
        for root, matrix in zip(both_ways(solver, system, b), (flows, flows.T), strict=True):
            expected = reference.precise_solve(matrix, b, 1)
            assert root.converged
            for x in root.x, root.base + root.correction:
                assert_allclose(x, expected, rtol=0, atol=1e-12 * abs(expected).max())


@pytest.mark.parametrize("solver", [*SOLVERS.values(), None], ids=[*SOLVERS, "automatic"])
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_every_solver_gives_the_same_run(solver, sparse):
    mdp = pg.mdps.garnet(0, 101 if sparse else 27, 3, 2, 0.95)
    assert isinstance(mdp.dynamics, Sparse) == sparse
    result = pg.run(mdp, pg.SoftmaxPG(30.0), 6, solver=solver)
    values = reference.softmax_values(mdp, 30.0, 6)
    assert result.status == pg.Status.OK
    assert_allclose(result.history["value"], values, rtol=1e-12)
    assert_allclose(result.history["gap"], reference.optimum(mdp).mean() - values, rtol=1e-10)


def test_a_solver_that_is_asked_for_is_used_and_its_failure_is_reported():
    cycle = pg.MDP(np.roll(np.eye(7), 1, 1)[:, None], np.eye(7)[:, :1], 0.9999)
    policy, brief = np.ones((7, 1)), Series(effort=1)
    assert pg.evaluate(cycle, policy, solver=brief).status == pg.Status.NOT_CONVERGED
    assert np.isnan(pg.objective(cycle, policy, solver=brief))
    assert pg.evaluate(cycle, policy, solver=Elimination(refine=False)).status != pg.Status.OK
    with pytest.raises(ValueError, match="solver must be"):
        pg.solve(cycle, solver="elimination")


def test_a_provisional_solver_that_fails_is_replaced():
    """The first MDP mixes fast, so the series alone is tried; the second is a slow cycle."""
    fast = reference.random_mdp(states=31, actions=2, discount=0.999)
    cycle = np.roll(np.eye(31), 1, 1)[:, None].repeat(2, 1)
    mdps = [fast, pg.MDP(cycle, fast.rewards, 0.999)]
    first, _ = attempts(Automatic(), lambda: fast)
    assert isinstance(first.solver, Series) and first.provisional
    assert pg.evaluate(mdps[1], np.full((31, 2), 0.5), solver=first).status
    data = pg.sweep(mdps, pg.NaturalPG(1.0), 3, record="value")
    assert not data["status"].any()
    expected = [reference.natural_values(mdp, 1.0, 3) for mdp in mdps]
    assert_allclose(data["value"][:, 0], expected, rtol=1e-11)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="this path is for CPUs")
@pytest.mark.parametrize("side", [6, 11])
def test_a_small_model_that_mixes_slowly_never_tries_the_series(side, monkeypatch):
    monkeypatch.setattr(Series, "attempt", None)
    maze = pg.mdps.grid(["." * side] * (side - 1) + ["." * (side - 1) + "G"], 0.9)
    assert isinstance(maze.dynamics, Sparse) == (side == 11)
    expected = reference.natural_values(maze, 2.0, 3)
    data = pg.sweep(maze, pg.NaturalPG(2.0), 3, record="value")
    assert_allclose(data["value"].squeeze(), expected, rtol=1e-11)
    assert_allclose(pg.solve(maze).v, reference.optimum(maze), atol=1e-13)
