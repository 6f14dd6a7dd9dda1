"""Cayci, He and Srikant's two algorithms for log-linear policies. Their lambda is `tau`."""

# Inequalities face the way that the sources print them.

from typing import NamedTuple

import numpy as np

from pgjax.evaluation.iterate import Iterate
from pgjax.loglinear.npg import LogLinearNPG
from pgjax.loglinear.q_npg import QNPG
from pgjax.theory.claims import Hypothesis, claim
from pgjax.theory.quantities import Quantities, compiled, kl
from pgjax.theory.recording import rounded, visitation
from pgjax.theory.statements import hypotheses as needs
from pgjax.theory.statements.general import Parts, after_a_step
from pgjax.theory.terms import Relation, Term, maximum, where

_SETTING = (
    needs.ENTROPY,
    Hypothesis("rewards of at least 0", lambda q: q.r.value >= 0),
    Hypothesis("features of norm at most 1", lambda q: q.fit.phi <= 1),
)
NPG = (needs.method_is(LogLinearNPG), *_SETTING)
Q_NPG = (
    needs.method_is(QNPG),
    *_SETTING,
    FROM_ZERO := Hypothesis("the start theta = 0", lambda q: q.fit.theta.first.value == 0),
)
DAMPED = Hypothesis("step size times temperature at most 1", lambda q: q.eta * q.tau <= 1)


class Compared(NamedTuple):
    """The slides' quantities. Ebar averages over the comparator's d_mu x pi."""

    gap: Term  # the comparator's V(mu) minus V_t(mu)
    Phi: Term
    C: Term
    M: Term
    bias: Term  # Ebar[w . psi - A]
    V_bar: Term  # Ebar[V_t]
    V_squared: Term  # E[V_t^2]
    loss: Term  # E[(w . psi - Q + tau log pi)^2]
    centred_loss: Term  # E[(w . psi - A)^2]
    q_loss: Term  # E[(w . phi - Q)^2]


@compiled
def compared(q: Quantities) -> Compared:
    """Return the quantities of each step, against the run's comparator."""
    pi, log_pi, d, gap = q.pi_star, q.log_pi_star, q.d_star_mu, q.ell
    if (policy := q.run.comparator) is not None:
        at = Iterate(q.run.mdp, policy, q.run.tau)
        pi, log_pi = (
            rounded(at.policy[None]),
            rounded(policy.log[None], 1 - policy.finite_log[None]),
        )
        d = visitation(at.mdp, at.visitation[None])
        gap = gap - (q.mu * (q.V_star - Term.of(at.v[None], q.V_star.error))).sum()

    def mean(x: Term) -> Term:
        return (q.d_mu * (q.pi * where(q.available, x, 0)).sum()).sum()

    V, Q = q.V_star - q.e, q.V_star + q.A_star - q.Q_error
    score = q.fit.prediction - (q.pi * q.fit.prediction).sum()
    mismatch = where(d.value > 0, d**2 / q.d_mu, 0)
    return Compared(
        gap=gap,
        Phi=(d * kl(pi, log_pi, q.pi, q.log_pi)).sum(),
        C=(mismatch * where(log_pi.value > -np.inf, (2 * log_pi - q.log_pi).exp(), 0).sum()).sum(),
        M=mismatch.sum(),
        bias=(d * (pi * (score - q.A)).sum()).sum(),
        V_bar=(d * V).sum(),
        V_squared=(q.d_mu * V**2).sum(),
        loss=mean((score - Q + q.tau * q.log_pi) ** 2),
        centred_loss=mean((score - q.A) ** 2),
        q_loss=mean((q.fit.prediction - Q) ** 2),
    )


def _small_steps(q: Quantities) -> Relation:
    """The condition that the printed step size is meant to secure."""
    return q.eta * q.fit.w**2 / 2 <= compared(q).V_bar


def regression_error(q: Quantities) -> Term:
    """Return sqrt(M L) (1 + 1 / p_min) at each step of Algorithm 2."""
    c = compared(q)
    return (c.M * c.q_loss) ** 0.5 * (1 + (-q.log_pi_min).exp())


def averaged_bound(q: Quantities, harmonic: Term) -> Term:
    """Return tau times the right side of Theorem 2, for H_T or what stands in for it."""
    c = compared(q)
    Z = (c.M.max_before() * c.q_loss.max_before()) ** 0.5 * (1 + (-q.log_pi_min).max_before().exp())
    return Z + 2 * Term.of(q.method.radius) ** 2 * harmonic / (q.tau * q.k)


@claim("slides-compatible", *NPG)
def compatible(q: Quantities) -> Parts:
    c = compared(q)
    return {
        "": q.fit.G_w.equals(q.h * q.fit.gradient),
        "loss": c.loss.equals(c.centred_loss + c.V_squared),
    }


@claim("slides-drift-1", *NPG)
def drift_1(q: Quantities) -> Parts:
    c = compared(q)
    pull = q.tau * c.Phi + q.h * c.gap + c.bias
    return {
        "": c.Phi.next - c.Phi + q.eta * pull <= (q.eta * q.fit.w) ** 2 / 2,
        "error": c.V_bar - c.bias <= (c.C * c.loss) ** 0.5,
    }


@claim("slides-drift-1-centred", *NPG, needs.CONSTANT, DAMPED)
def drift_1_centred(q: Quantities) -> Parts:
    c, rate = compared(q), 1 - q.eta.first * q.tau
    z = q.eta * (c.C * c.centred_loss) ** 0.5 + (q.eta * q.fit.w) ** 2 / 2
    progress = q.eta * q.h * c.gap
    bound = rate**q.k * c.Phi.first + z.sum_before(rate)
    return {
        "": after_a_step(q, c.Phi + progress.sum_before(rate) <= bound),
        "step": c.Phi.next + progress <= rate * c.Phi + z,
    }


@claim("slides-regularity", needs.method_is(LogLinearNPG, QNPG), needs.ENTROPY)
def regularity(q: Quantities) -> Relation:
    fewest = Term.of(q.available.sum(-1).min())
    return q.fit.sigma_G >= q.h * fewest * q.log_pi_min.exp() * q.fit.sigma_F


@claim("slides-step-size", *NPG)
def step_size(q: Quantities) -> Parts:
    span = (q.r.norm() + q.tau * q.n.log()) / q.h
    printed = (q.fit.sigma_G / span) ** 2 * where(q.available, q.r, np.inf).min().min()
    return {
        "": (q.fit.w**2 <= span**2 / q.fit.sigma_G).once(q.fit.sigma_G > 0, "a regular G"),
        "condition": _small_steps(q).once(q.eta < printed, "a step size below the printed one"),
    }


@claim(
    "slides-theorem-1",
    *NPG,
    FROM_ZERO,
    needs.CONSTANT,
    DAMPED,
    Hypothesis("eta |w|^2 / 2 to be at most the mean value", _small_steps),
    Hypothesis("no iterate to beat the comparator", lambda q: compared(q).gap >= 0),
)
def theorem_1(q: Quantities) -> Parts:
    c = compared(q)
    C, error = (maximum(x, x.max_before()) for x in (c.C, c.loss))
    bound = (1 - q.eta * q.tau) ** q.k * q.n.log() + (C * error) ** 0.5 / q.tau
    return {"": c.gap <= bound / (q.eta * q.h), "potential": c.Phi <= bound}


@claim("slides-bounded", *Q_NPG)
def bounded(q: Quantities) -> Parts:
    R = Term.of(q.method.radius)
    return {
        "": q.fit.theta <= R / q.tau,
        "gradient": q.fit.g <= 2 * R,
        "probability": q.log_pi_min.exp() >= (-2 * R / q.tau).exp() / q.n,
    }


@claim("slides-drift-2", *Q_NPG)
def drift_2(q: Quantities) -> Relation:
    c, R = compared(q), Term.of(q.method.radius)
    drift = c.Phi.next - q.k / (q.k + 1) * c.Phi + q.eta * q.h * c.gap
    return drift <= q.eta * regression_error(q) + 2 * (q.eta * R) ** 2


@claim("slides-theorem-2", *Q_NPG)
def theorem_2(q: Quantities) -> Parts:
    c, bound = compared(q), averaged_bound(q, (1 / (q.k + 1)).sum_before())
    total = c.gap.sum_before()
    parts = {
        "": c.gap.min_before() <= bound / q.h,
        "average": c.Phi + q.h / (q.tau * q.k) * total <= bound / q.tau,
        "potential": (c.Phi <= bound / q.tau).once(total >= 0, "gaps that sum to at least 0"),
    }
    return {name: after_a_step(q, part) for name, part in parts.items()}
