"""Terminal states: marking them, policies in them, and sweeps over models that differ in them."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgjax as pg
from pgjax.model.policy import check_policy
from pgjax.model.sparse import Sparse
from pgjax.sweeps.models import Collection

P = [[[0.5, 0.5], [0, 1]], [[np.nan, -1], [0, 0]]]
R = [[1, 3], [np.nan, -np.inf]]
SUCCESSORS = [[[0, 1]] * 2, [[-1, 9]] * 2]
MARKS = np.array([False, True])
BUILDERS = {
    "dense": lambda marks: pg.MDP(P, R, 0.5, terminal=marks),
    "each transition": lambda marks: pg.MDP(P, np.stack([R, R], -1), 0.5, terminal=marks),
    "successors": lambda marks: pg.MDP.from_successors(SUCCESSORS, P, R, 0.5, terminal=marks),
    "later": lambda marks: pg.MDP([P[0], P[0]], [R[0], [5, -np.inf]], 0.5).with_terminal(marks),
}


def assert_game(mdp):
    assert mdp.transitions.tolist() == [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 1]]]
    assert mdp.rewards.tolist() == [[1, 3], [0, 0]]
    assert mdp.terminal.tolist() == [False, True]
    assert mdp.available.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_rows_of_a_terminal_state_are_ignored(build, double):
    with jax.enable_x64(double):
        for mdp in build(MARKS), build([1]), jax.jit(build)(MARKS):
            assert_game(mdp)
            assert mdp.rewards.dtype == mdp.transitions.dtype == ("f8" if double else "f4")


def test_traced_rows_and_listed_entries():
    assert_game(jax.jit(lambda p, r: pg.MDP(p, r, 0.5, terminal=[1]))(P, R))
    entries = [0, 0, 0, 1], [0, 0, 1, 0], [0, 1, 1, -1], [0.5, 0.5, 1, np.nan]
    assert_game(pg.MDP.from_entries(*entries, R, 0.5, terminal=[1]))
    over = pg.MDP.from_entries([], [], [], [], np.ones((101, 1)), 0.5, terminal=np.ones(101, bool))
    assert_array_equal(over.transitions[:, 0], np.eye(101))


def test_marks_add_up_in_a_sparse_model_with_long_rows():
    dense = np.stack([np.roll(np.eye(101), 1, 1), np.roll(np.eye(101), 2, 1)], 1)
    dense[[3, 4], 1] = 1 / 101
    mdp = pg.MDP.from_entries(
        *dense.nonzero(), dense[dense > 0], np.ones((101, 2)), 0.5, terminal=[7]
    )
    assert isinstance(mdp.dynamics, Sparse) and mdp.dynamics.coo_rows.size
    dense[[3, 7]] = np.eye(101)[[3, 7], None]
    for marked in mdp.with_terminal([3]), jax.jit(pg.MDP.with_terminal)(mdp, np.arange(101) == 3):
        assert_allclose(marked.transitions, dense, rtol=1e-14)
        assert np.flatnonzero(marked.terminal).tolist() == [3, 7]
        assert np.flatnonzero(marked.rewards[:, 1] == 0).tolist() == [3, 7]


@pytest.mark.parametrize("none", [None, [], [False] * 3])
def test_no_marks_are_kept_if_no_state_is_terminal(none):
    assert pg.mdps.forest().with_terminal(none).terminal_marks is None


@pytest.mark.parametrize("terminal", [[0, 0, 1], [3], [-1], [0.5], [True], 2, ["a"]])
def test_bad_marks(terminal):
    with pytest.raises(ValueError, match="terminal"):
        pg.mdps.forest().with_terminal(terminal)


@pytest.mark.parametrize("row", [[0, 0], [np.nan, -3], [0.5, 0.5]])
def test_a_policy_is_ignored_in_a_terminal_state(row):
    mdp, given = BUILDERS["dense"](MARKS), np.array([[0.5, 0.5], row])
    for policy in given, pg.Policy.of(given):
        for checked in check_policy(mdp, policy), jax.jit(check_policy)(mdp, policy):
            assert checked.probabilities.tolist() == [[0.5, 0.5], [1, 0]]
            assert checked.log[1].tolist() == checked.logits[1].tolist() == [0, -np.inf]
    assert_allclose(pg.evaluate(mdp, given, 1.0).v, [(2 + np.log(2)) / (1 - 0.5 / 4), 0])


def test_a_sweep_mixes_models_with_and_without_terminal_states():
    forest = pg.mdps.forest()
    mdps = [forest, forest.with_terminal([2]), forest.with_terminal([1])]
    assert not Collection(mdps).separate
    data = pg.sweep(mdps, pg.NaturalPG(1.0, temperature=1.0), 0, record="value")
    expected = [pg.objective(mdp, np.full((3, 2), 0.5), 1.0) for mdp in mdps]
    assert_allclose(data["value"].values.ravel(), expected, rtol=1e-13)


def test_a_sweep_fits_its_first_policy_to_each_model():
    forest, halves = pg.mdps.forest(), np.full((3, 2), 0.5)
    mdps = [forest.with_terminal([2]), forest, forest.with_terminal([1])]
    data = pg.sweep(mdps, pg.NaturalPG(1.0, temperature=1.0), 0, record="value", init=halves)
    expected = [pg.objective(mdp, halves, 1.0) for mdp in mdps]
    assert_allclose(data["value"].values.ravel(), expected, rtol=1e-13)
