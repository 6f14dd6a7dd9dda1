"""The methods and metrics in NumPy and float64, from the papers' equations.

Arrays of a run have the axes (copy, start, state, action). Copy 0 is exact. The others come in
pairs with opposite errors of rounding size in each quantity, so their distance from copy 0 shows
how far rounding can move each result, and one of a pair falls on the other side of any near-tie.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import wrightomega

PAIRS = 6
MOMENTUM = 0.5


class Model(NamedTuple):
    """An MDP, with the distribution that weights its errors and features for its policies."""

    transitions: np.ndarray
    rewards: np.ndarray
    discount: float
    initial: np.ndarray
    rho: np.ndarray
    features: np.ndarray


def log_softmax(logits):
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def finite(x):
    return np.where(x == -np.inf, 0, x)


def greedy(q, tau):
    """Return the log of the policy that maximises <Q, pi> + tau H(pi)."""
    return log_softmax(q / tau) if tau else np.log(np.eye(q.shape[-1])[q.argmax(-1)])


def project(points):
    """Project onto the simplex, by sorting."""
    totals = np.cumsum(-np.sort(-points), -1) - 1
    level = (totals / np.arange(1, points.shape[-1] + 1)).max(-1, keepdims=True)
    return np.maximum(points - level, 0)


def project_with_entropy(points, weight):
    """Return log p for the p on the simplex that minimises |p - points|^2 / 2 - weight H(p)."""
    points = points - points.max(-1, keepdims=True) + 1
    for _ in range(100):
        omega = wrightomega(points / weight - np.log(weight))
        excess = weight * omega.sum(-1, keepdims=True) - 1
        if abs(excess).max() < 1e-14:
            break
        points = points - excess / (omega / (1 + omega)).sum(-1, keepdims=True)
    return log_softmax(np.where(omega > 1, np.log(weight * omega), points / weight - omega))


def within_ball(gram, moment, radius):
    """Minimise w G w / 2 - w b over |w| <= radius, by bisection on the multiplier."""
    values, vectors = np.linalg.eigh(gram)
    along = np.einsum("...de,...d->...e", vectors, moment)
    low, high = -200.0, 200.0
    for _ in range(70):
        w = along / (abs(values) + np.exp(middle := (low + high) / 2))
        outside = np.linalg.norm(w, axis=-1, keepdims=True) > radius
        low, high = np.where(outside, middle, low), np.where(outside, high, middle)
    return np.einsum("...de,...e->...d", vectors, w)


class Run:
    """One method on one model, from each of some starting policies."""

    def __init__(self, model, method, eta, tau, starts, rounding):
        self.model, self.method, self.eta, self.tau = model, method, eta, tau
        self.rounding, self.random = rounding, np.random.default_rng(0)
        self.available, self.k, self.velocity = model.rewards > -np.inf, 0, 0
        log = np.broadcast_to(np.log(starts), (1 + 2 * PAIRS, *starts.shape))
        self.best_q = self.rounded(np.broadcast_to(self.optimal_q(), log.shape))
        self.move_to(log)

    def rounded(self, x):
        """Add errors relative to the largest entry: one that all share, and one for each entry."""
        own = tuple(range(2, x.ndim))
        size = abs(finite(x)).max(own, keepdims=True)
        errors = self.random.uniform(-1, 1, (PAIRS, 1, *x.shape[2:]))
        errors += self.random.uniform(-1, 1, (PAIRS, 1, *size.shape[2:]))
        return x + self.rounding * size * np.concatenate([0 * errors[:1], errors, -errors])

    def evaluate(self, log):
        """Return V, and Q = r + gamma P V, and keep the matrix I - gamma P_pi."""
        model, policy = self.model, np.exp(log)
        chain = (policy[..., None, :] @ model.transitions)[..., 0, :]
        self.system = np.eye(chain.shape[-1]) - model.discount * chain
        income = (policy * (finite(model.rewards) - self.tau * finite(log))).sum(-1, keepdims=True)
        v = np.linalg.solve(self.system, income)[..., 0]
        return v, model.rewards + model.discount * np.tensordot(v, model.transitions, (-1, -1))

    def optimal_q(self):
        q = self.model.rewards
        for _ in range(30):
            last, q = q, self.evaluate(greedy(q, self.tau))[1]
            if np.array_equal(q, last):
                break
        return q

    def move_to(self, logits):
        self.log = log_softmax(np.where(self.available, self.rounded(logits), -np.inf))
        self.policy = np.exp(self.log)
        self.v, self.q = map(self.rounded, self.evaluate(self.log))
        self.advantage = finite(self.q - self.tau * finite(self.log) - self.v[..., None])
        vars(self).pop("visits", None)

    @cached_property
    def visits(self):
        """d_mu / (1 - gamma), as a column."""
        return self.rounded(np.linalg.solve(self.system.mT, self.model.initial))[..., None]

    @property
    def gradient(self):
        return self.visits * self.policy * self.advantage

    def step(self):
        eta, tau = self.eta, self.tau
        match self.method:
            case "ProjectedPG":
                logits = np.log(project(self.rounded(self.policy + eta * self.visits * self.q)))
            case "SoftmaxPG":
                logits = self.log + eta * self.gradient
            case "NaturalPG" | "MirrorDescent, KL":
                logits = (self.log + eta * (self.q - self.v[..., None])) / (1 + eta * tau)
            case "PolicyIteration":
                logits = greedy(self.q, tau)
            case "MirrorDescent, Euclidean":
                points = self.rounded(self.policy + eta * (self.q - self.v[..., None]))
                logits = project_with_entropy(points, eta * tau) if tau else np.log(project(points))
            case "GradientAscent":
                self.velocity = MOMENTUM * self.velocity + self.gradient
                logits = self.log + eta * self.velocity
            case "a user's own":
                self.velocity = MOMENTUM * self.velocity + self.advantage
                logits = self.log + eta / (1 + eta * tau) * self.velocity
            case "LogLinearNPG":
                logits = self.log + eta * self.regress(self.advantage, np.inf, centred=True)
            case "QNPG":
                fitted = self.regress(finite(self.q), eta, centred=False)
                logits = (self.k * finite(self.log) + fitted / tau) / (self.k + 1)
        self.k += 1
        self.move_to(logits)

    def regress(self, target, radius, centred):
        """Return w . phi for the least-squares w of least norm, under the weights d_mu x pi."""
        features = self.model.features
        first = features[np.arange(len(features)), self.available.argmax(-1), None]
        _, sizes, axes = np.linalg.svd((features - centred * first)[self.available], False)
        design = features = features @ axes[sizes > 1e-12].T
        if not features.size:
            return np.zeros_like(target)
        if centred:
            design = features - self.policy[..., None, :] @ features
        weighted = ((1 - self.model.discount) * self.visits * self.policy)[..., None] * design
        gram = self.rounded((weighted.swapaxes(-1, -2) @ design).sum(-3))
        moment = self.rounded((weighted * target[..., None]).sum((-3, -2)))
        return np.tensordot(within_ball(gram, moment, radius), features, (-1, -1))

    def metrics(self, names):
        rho, tau = self.model.rho, self.tau
        below = self.best_q.max(-1, keepdims=True) - self.best_q
        ties = np.zeros_like(below)
        ties[1:] = self.rounding * abs(finite(self.best_q)).max()
        optimal = below <= ties
        # A logarithm has an absolute error, however small it is.
        log = self.log + self.rounded(np.ones_like(self.log)) - 1
        if tau:
            best = greedy(self.best_q, tau)
            excess = finite(log) - finite(best)
            regret, kl = tau * (self.policy * excess).sum(-1), -(np.exp(best) * excess).sum(-1)
        else:
            regret = (self.policy * np.where(self.available, below, 0)).sum(-1)
            kl = -np.logaddexp.reduce(np.where(optimal, log, -np.inf), -1)
        # The performance difference lemma.
        error = regret
        if {"gap", "sup_gap"} & names:
            error = self.rounded(np.linalg.solve(self.system, regret[..., None])[..., 0])
        gradient = self.gradient if "gradient_norm" in names else self.policy
        special = {"PolicyIteration": np.inf, "QNPG": np.divide(1, tau * (self.k + 1))}
        everything = {
            "value": self.v @ self.model.initial,
            "values": self.v,
            "gap": error @ rho,
            "sup_gap": error.max(-1),
            "non_optimal_mass": np.where(optimal, 0, self.policy).sum(-1) @ rho,
            "kl": (kl * rho).sum(-1),
            "gradient_norm": np.sqrt((gradient**2).sum((-2, -1))),
            "step_size": np.full(self.v.shape[:2], special.get(self.method, self.eta)),
            "min_probability": self.policy[..., self.available].min(-1),
            "policy": self.policy,
        }
        return {name: everything[name] for name in names}


def history(run, steps, names):
    """Return some metrics with the axes (copy, start, step, ...)."""
    rows = [run.metrics(names)]
    for _ in range(steps):
        run.step()
        rows.append(run.metrics(names))
    return {name: np.stack([row[name] for row in rows], 2) for name in rows[0]}
