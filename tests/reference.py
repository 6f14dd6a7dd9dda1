"""Independent answers in NumPy and mpmath, and the models that the tests share."""

import mpmath
import numpy as np

import pgjax as pg


def random_arrays(seed, states, actions, concentration=1.0):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(states, concentration), (states, actions))
    policy = rng.dirichlet(np.ones(actions), states)
    return transitions, rng.random((states, actions)), policy


def random_mdp(seed=0, states=5, actions=3, discount=0.9):
    return pg.MDP(*random_arrays(seed, states, actions)[:2], discount)


def values(transitions, rewards, discount, policy, temperature=0.0):
    """Return V and the visitation from the uniform distribution, by LAPACK."""
    system = np.eye(len(rewards)) - discount * np.einsum("sa,sat->st", policy, transitions)
    income = (policy * (rewards - temperature * np.log(np.where(policy > 0, policy, 1)))).sum(1)
    start = np.full(len(rewards), (1 - discount) / len(rewards))
    return np.linalg.solve(system, income), np.linalg.solve(system.T, start)


def precise_solve(chain, b, discount):
    """Solve (I - discount chain) x = b with 60 digits."""
    with mpmath.workdps(60):
        system = mpmath.eye(len(b)) - mpmath.mpf(discount) * mpmath.matrix(chain.tolist())
        return np.array([float(x) for x in mpmath.lu_solve(system, mpmath.matrix(b.tolist()))])


def natural_values(mdp, step_size, steps):
    """Return V^k(mu) along NPG."""
    transitions, rewards = np.asarray(mdp.transitions), np.asarray(mdp.rewards)
    discount, logits, history = float(mdp.discount), np.zeros(rewards.shape), []
    for _ in range(steps + 1):
        policy = np.exp(logits - logits.max(1, keepdims=True))
        v, _ = values(transitions, rewards, discount, policy / policy.sum(1, keepdims=True))
        history.append(v.mean())
        logits += step_size * (rewards + discount * transitions @ v - v[:, None])
    return np.array(history)


def arrays(mdp, discount=None):
    """Return a model in float64, with rows that sum to 1."""
    transitions, rewards = np.asarray(mdp.transitions, float), np.asarray(mdp.rewards, float)
    transitions = transitions / np.maximum(transitions.sum(-1, keepdims=True), 0.5)
    return transitions, rewards, float(mdp.discount) if discount is None else discount


def softmax_values(mdp, step_size, steps):
    """Return V^k(mu) along softmax PG."""
    transitions, rewards, discount = arrays(mdp)
    logits, history = np.zeros(rewards.shape), []
    for _ in range(steps + 1):
        policy = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        v, d = values(transitions, rewards, discount, policy)
        history.append(v.mean())
        advantage = rewards + discount * transitions @ v - v[:, None]
        logits += step_size * d[:, None] * policy * advantage / (1 - discount)
    return np.array(history)


def optimum(mdp, discount=None):
    """Return V*, by policy iteration."""
    transitions, rewards, discount = arrays(mdp, discount)
    v = np.zeros(mdp.states)
    for _ in range(50):
        greedy = np.eye(mdp.actions)[(rewards + discount * transitions @ v).argmax(1)]
        v, _ = values(transitions, rewards, discount, greedy)
    return v


def gap(mdp, policy, discount):
    """Return the mean of V* - V, as the value of the regret."""
    transitions, rewards, discount = arrays(mdp, discount)
    q = rewards + discount * transitions @ optimum(mdp, discount)
    regret = q.max(1, keepdims=True) - q
    return values(transitions, regret, discount, np.asarray(policy, float))[0].mean()


def worth(mdp, policy, discount):
    """Return the values of a deterministic policy, with 60 digits."""
    transitions, rewards, discount = arrays(mdp, discount)
    taken = np.arange(mdp.states), np.argmax(policy, 1)
    return precise_solve(transitions[taken], rewards[taken], discount)


def precise_advantage(mdp, discount):
    """Return the uniform policy's advantages, with 60 digits and rows that sum to exactly 1."""
    with mpmath.workdps(60):
        P, r = (np.vectorize(mpmath.mpf)(x) for x in arrays(mdp)[:2])
        P = P / P.sum(-1, keepdims=True)
        system = mpmath.matrix((np.eye(len(r)) - discount * P.mean(1)).tolist())
        v = np.array(list(mpmath.lu_solve(system, mpmath.matrix(r.mean(1).tolist()))))
        return (r + discount * (P @ v) - v[:, None]).astype(float)
