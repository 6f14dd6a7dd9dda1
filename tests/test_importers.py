"""Models from Gymnasium, QuantEcon and pymdptoolbox, against those packages' own answers."""

import subprocess
import sys
from types import SimpleNamespace

import gymnasium
import jax
import mdptoolbox.example
import mdptoolbox.mdp
import numpy as np
import pytest
import reference
import scipy.sparse
from quantecon.markov import DiscreteDP, random_discrete_dp

import pgjax as pg


def table(P):
    return SimpleNamespace(P=P, isd=np.eye(len(P))[0])


class Walk(gymnasium.Env):
    """A slippery walk with a cliff at each end, written as teaching packages write theirs."""

    def __init__(self, first=0):
        self.observation_space = gymnasium.spaces.Discrete(5, start=first)
        self.action_space = gymnasium.spaces.Discrete(2, start=first)
        self.first, self.isd = first, np.array([0, 0.25, 0.75, 0, 0])

        def outcomes(s, a):
            if s in (0, 4):
                return [(1.0, s + first, 0, True)]
            moves = (0.7, s + 2 * a - 1), (0.2, s), (0.1, s - 2 * a + 1)
            return [(p, t + first, t - 2, t in (0, 4)) for p, t in moves]

        self.P = {s + first: {a + first: outcomes(s, a) for a in range(2)} for s in range(5)}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = self.first + self.np_random.choice(5, p=self.isd)
        return self.s, {}

    def step(self, action):
        outcomes = self.P[self.s][action]
        _, self.s, reward, done = outcomes[self.np_random.choice(3, p=[x[0] for x in outcomes])]
        return self.s, reward, done, False, {}


class Costly(gymnasium.Wrapper):
    def step(self, action):
        state, reward, *rest = self.env.step(action)
        return state, reward - 1, *rest


class Tabled(Costly):
    def __init__(self, env):
        super().__init__(env)
        self.P = {
            s: {a: [(p, t, r - 1, end) for p, t, r, end in row] for a, row in actions.items()}
            for s, actions in env.unwrapped.P.items()
        }


def lake():
    return gymnasium.make("FrozenLake-v1")


def taxi(**options):
    return gymnasium.make(next(x for x in gymnasium.registry if x.startswith("Taxi")), **options)


def assert_likely(counts, expected):
    """Counts lie within five standard deviations, and one event, of what is expected."""
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + 1).all()


@pytest.mark.parametrize(
    "make",
    [
        lake,
        lambda: gymnasium.make("FrozenLake8x8-v1"),
        lambda: gymnasium.make("CliffWalking-v1", is_slippery=True),
        taxi,
        lambda: taxi(is_rainy=True),
        Walk,
        lambda: Walk(first=1),
        lambda: Walk(first=-1),
        lambda: gymnasium.wrappers.TransformReward(Tabled(lake()), lambda r: 3 * r),
    ],
)
def test_simulating_the_environment_agrees_with_the_model(make):
    env, random, episodes, discount = make(), np.random.default_rng(0), 400, 0.7
    mdp, first = pg.from_gymnasium(env, discount), env.observation_space.start
    assert mdp.actions == env.action_space.n
    assert mdp.names.actions == (None if first == 0 else (first, first + 1))
    P, R, ended = np.asarray(mdp.transitions), np.asarray(mdp.rewards), np.asarray(mdp.terminal)
    best = np.asarray(mdp.rewards)
    for _ in range(30):
        best = R + discount * P @ best.max(1)
    policy = 0.8 * np.eye(mdp.actions)[best.argmax(1)] + 0.2 / mdp.actions
    starts, counts, returns = np.zeros(mdp.states), np.zeros(P.shape), np.zeros(episodes)
    for episode in range(episodes):
        s = env.reset(seed=episode)[0] - first
        starts[s] += 1
        for step, chance in enumerate(random.random(30)):
            assert not ended[s]
            a = int(policy[s].cumsum().searchsorted(chance))
            t, reward, done, *_ = env.step(a + first)
            counts[s, a, -1 if done else t - first] += 1
            returns[episode] += discount**step * reward
            if done:
                break
            s = t - first
    assert_likely(starts, episodes * np.asarray(mdp.initial))
    assert_likely(counts, counts.sum(-1, keepdims=True) * P)
    value = reference.values(P, R, discount, policy)[0] @ np.asarray(mdp.initial)
    assert returns.mean() == pytest.approx(value, abs=4 * returns.std() / episodes**0.5 + 1e-3)


def test_states_that_only_an_ending_enters_are_terminal():
    assert np.flatnonzero(pg.from_gymnasium(lake(), 0.9).terminal).tolist() == [
        5,
        7,
        11,
        12,
        15,
        16,
    ]
    cliff = gymnasium.make("CliffWalking-v1")
    assert np.flatnonzero(pg.from_gymnasium(cliff, 0.9).terminal).tolist() == [47, 48]
    assert not pg.from_gymnasium(cliff, 0.9, initial=np.ones(48) / 48).terminal[47]


def test_nothing_is_earned_after_the_end_with_a_temperature():
    mdp = pg.from_gymnasium(lake(), 0.99)
    v = np.asarray(pg.solve(mdp, 0.01).v)
    assert v[[5, 7, 11, 12, 15, 16]].tolist() == [0] * 6
    q = np.asarray(mdp.rewards) + 0.99 * np.asarray(mdp.transitions) @ v
    live = ~np.asarray(mdp.terminal)
    np.testing.assert_allclose(v[live], 0.01 * np.logaddexp.reduce(q[live] / 0.01, axis=1))


def test_the_start_is_never_guessed():
    class Elsewhere(gymnasium.Wrapper):
        def reset(self, **options):
            self.env.reset(**options)
            self.unwrapped.s = 3
            return 3, {}

    P = lake().unwrapped.P
    for env in P, SimpleNamespace(P=P), Elsewhere(lake()):
        with pytest.raises(ValueError, match="pass initial="):
            pg.from_gymnasium(env, 0.9)
        mdp = pg.from_gymnasium(env, 0.9, initial=np.arange(16) == 3)
        assert mdp.initial[3] == 1
        np.testing.assert_array_equal(mdp.transitions, pg.from_gymnasium(lake(), 0.9).transitions)


def test_what_may_change_the_model_is_refused():
    class Shaped(gymnasium.RewardWrapper):
        def reward(self, reward):
            return reward - (self.unwrapped.s == 5)

    class Derived(type(lake().unwrapped)):
        def step(self, action):
            return super().step(0)

    aliased = Costly(lake())
    aliased.P = aliased.unwrapped.P
    for env in (
        Costly(lake()),
        aliased,
        Shaped(lake()),
        Derived(),
        gymnasium.wrappers.RepeatAction(lake(), 2),
    ):
        with pytest.raises(ValueError, match=type(env).__name__ + ".*pass a table"):
            pg.from_gymnasium(env, 0.9)
    with pytest.raises(ValueError, match="TaxiEnv"):
        pg.from_gymnasium(taxi(fickle_passenger=True), 0.9)


def test_harmless_wrappers_change_nothing():
    wrappers, env = gymnasium.wrappers, lake()
    env = wrappers.RecordEpisodeStatistics(wrappers.TimeAwareObservation(env))
    env = wrappers.Autoreset(wrappers.FrameStackObservation(wrappers.FlattenObservation(env), 2))
    models = [pg.from_gymnasium(x, 0.9) for x in (env, env.unwrapped)]
    jax.tree.map(np.testing.assert_array_equal, *models)


@pytest.mark.parametrize("each_transition", [False, True])
def test_toolbox_rows_that_are_empty(each_transition):
    P, R = np.array([[[0, 1], [0, 0]], [[0, 0], [0, 0]]]), np.array([[3, -np.inf], [7, 7]])
    R = np.repeat(R.T[..., None], 2, -1) if each_transition else R
    with pytest.raises(ValueError, match=r"state 1, action 0.*-inf.*terminal"):
        pg.from_toolbox(P, R, 0.9)
    assert pg.from_toolbox(P, R, 0.9, terminal=[1]).rewards.tolist() == [[3, -np.inf], [0, 0]]


@pytest.mark.parametrize(
    ("name", "discount", "start", "value"),
    [("FrozenLake-v1", 0.99, 0, 0.5420259320), ("CliffWalking-v1", 0.9, 36, -7.4581341717)],
)
def test_gymnasium_values(name, discount, start, value):
    env = gymnasium.make(name)
    for mdp in pg.from_gymnasium(env, discount), pg.from_gymnasium(env.unwrapped, discount):
        assert mdp.states == env.observation_space.n + 1
        assert mdp.initial[start] == 1
        assert pg.solve(mdp).v[start] == pytest.approx(value, abs=1e-10)


def test_taxi_meets_the_bellman_equation_of_its_table():
    env = gymnasium.make(next(name for name in gymnasium.registry if name.startswith("Taxi")))
    mdp, P = pg.from_gymnasium(env, 0.9), env.unwrapped.P
    v = np.asarray(pg.solve(mdp).v)
    backup = [
        max(sum(p * (r + 0.9 * v[t] * (not end)) for p, t, r, end in P[s][a]) for a in P[s])
        for s in P
    ]
    np.testing.assert_allclose(v, [*backup, 0], atol=1e-12)
    np.testing.assert_allclose(mdp.initial[:-1], env.unwrapped.initial_state_distrib)


def test_termination_and_repeated_successors():
    ends = table({0: {0: [(1, 1, 1, True)]}, 1: {0: [(1, 1, 5, False)]}})
    np.testing.assert_allclose(pg.solve(pg.from_gymnasium(ends, 0.5)).v, [1, 10, 0])
    twice = pg.from_gymnasium(table([[[(0.25, 0, 4, False), (0.75, 0, 0, False)]]]), 0.5)
    assert (twice.rewards.tolist(), twice.transitions.tolist()) == ([[1]], [[[1]]])


def test_wrappers_apply_in_order_or_are_refused():
    env, wrappers = gymnasium.make("FrozenLake-v1"), gymnasium.wrappers
    changed = wrappers.TransformReward(wrappers.TransformReward(env, lambda r: r + 1), np.square)
    plain, mdp = pg.from_gymnasium(env, 0.9), pg.from_gymnasium(changed, 0.9)
    live = ~np.asarray(mdp.terminal)
    np.testing.assert_allclose(mdp.rewards[live], 1 + 3 * plain.rewards[live])
    with pytest.raises(ValueError, match="TransformAction"):
        pg.from_gymnasium(wrappers.TransformAction(env, lambda a: 3 - a, env.action_space), 0.9)


@pytest.mark.parametrize("form", ["product", "pairs", "sparse"])
@pytest.mark.parametrize("seed", range(3))
def test_quantecon_policy_iteration(form, seed):
    options = {"sa_pair": form != "product", "sparse": form == "sparse", "random_state": seed}
    ddp = random_discrete_dp(17, 4, 0.95, k=3, **options)
    if form == "product":
        ddp.R[::2, 1] = -np.inf
    else:
        kept = np.flatnonzero(np.arange(68) % 5)
        ddp = DiscreteDP(ddp.R[kept], ddp.Q[kept], 0.95, ddp.s_indices[kept], ddp.a_indices[kept])
    ours, theirs = pg.solve(pg.from_quantecon(ddp)), ddp.solve("policy_iteration")
    np.testing.assert_allclose(ours.v, theirs.v, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(ours.policy.argmax(-1), theirs.sigma)
    path = ddp.controlled_mc(theirs.sigma).simulate(4000, init=0, random_state=0)
    counts = np.bincount(17 * path[:-1] + path[1:], minlength=17 * 17).reshape(17, 17)
    chain = np.asarray(pg.from_quantecon(ddp).transitions)[np.arange(17), theirs.sigma]
    assert_likely(counts, counts.sum(1, keepdims=True) * chain)


def test_putermans_two_states():
    ddp = DiscreteDP([[5, 10], [-1, -np.inf]], [[[0.5, 0.5], [0, 1]], [[0, 1], [0.5, 0.5]]], 0.95)
    solution = pg.solve(pg.from_quantecon(ddp))
    np.testing.assert_allclose(solution.v, [-60 / 7, -20], rtol=1e-13)
    assert solution.policy.argmax(-1).tolist() == [0, 0]


@pytest.mark.parametrize("shape", [(17,), (17, 4), (4, 17, 17)])
def test_toolbox_policy_iteration(shape):
    random = np.random.default_rng(0)
    P, R = random.random((4, 17, 17)) ** 8, random.normal(size=shape)
    P[P < 0.01] = 0
    P /= P.sum(-1, keepdims=True)
    theirs = mdptoolbox.mdp.PolicyIteration(P, R, 0.9)
    theirs.run()
    for kind in np.array, np.ndarray.tolist, scipy.sparse.csr_matrix, scipy.sparse.coo_array:
        rewards = [kind(matrix) for matrix in R] if R.ndim == 3 else R
        mdp = pg.from_toolbox([kind(matrix) for matrix in P], rewards, 0.9)
        np.testing.assert_allclose(pg.solve(mdp).v, theirs.V, rtol=0, atol=1e-9)
    np.testing.assert_allclose(pg.from_toolbox(P, R, 0.9).rewards, mdp.rewards)


def test_a_full_toolbox_model_is_read_whole_as_its_entries_would_be(monkeypatch):
    random = np.random.default_rng(0)
    P, R = random.dirichlet(np.ones(5), (3, 5)), random.random((5, 3))
    P[1, 2], R[2, 1] = 0, -np.inf
    listed = pg.from_toolbox([*map(scipy.sparse.csr_matrix, P)], R, 0.9, terminal=[4])
    monkeypatch.setattr(pg.MDP, "from_entries", None)
    whole = pg.from_toolbox(P, R, 0.9, terminal=[4])
    offered = np.asarray(listed.available)
    np.testing.assert_array_equal(whole.rewards, listed.rewards)
    np.testing.assert_allclose(whole.transitions[offered], listed.transitions[offered])
    with pytest.raises(ValueError, match="state 2, action 1: probabilities sum to 0"):
        pg.from_toolbox(P, np.ones(5), 0.9)


def test_sparse_toolbox_model_stays_sparse():
    P, R = mdptoolbox.example.forest(S=20_000, is_sparse=True)
    assert pg.from_toolbox(P, R, 0.9).dynamics.size <= 4 * 20_000


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pg.from_gymnasium(gymnasium.make("CartPole-v1"), 0.9), "CartPoleEnv has none"),
        (lambda: pg.from_gymnasium(table({0: {0: [(1, 0)]}}), 0.9), "must list"),
        (lambda: pg.from_gymnasium(table({0: {0: [(1, 3, 0, False)]}}), 0.9), "unknown state 3"),
        (lambda: pg.from_quantecon([1]), "DiscreteDP"),
        (lambda: pg.from_toolbox(np.ones((3, 2, 3)) / 3, np.ones(3), 0.9), r"like \(S, A, S\)"),
        (lambda: pg.from_toolbox([np.eye(3)] * 2, np.ones((2, 3)), 0.9), "R must have shape"),
        (lambda: pg.from_toolbox([np.diag([1, 0])], np.ones((1, 2, 2)), 0.9), "state 1, action 0"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_none_of_the_packages_is_imported():
    code = (
        "import sys; sys.modules.update(gymnasium=None, quantecon=None, mdptoolbox=None);"
        "import pgjax as pg; print(pg.from_toolbox([[[1]]], [2], 0.5).rewards)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[[2.]]"
