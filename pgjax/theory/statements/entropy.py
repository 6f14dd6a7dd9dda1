"""Liu, Li and Wei, Section 6: entropy regularisation."""

# Inequalities face the way that the sources print them.
# ruff: noqa: SIM300

import math

import jax.numpy as jnp
import numpy as np

from pgjax.backend.tuning import DENSE_STATES
from pgjax.linear import Elimination, System
from pgjax.methods.natural import NaturalPG
from pgjax.methods.policy_iteration import PolicyIteration
from pgjax.model.arrays import epsilon
from pgjax.model.special import log_omega
from pgjax.theory.claims import Hypothesis, claim
from pgjax.theory.quantities import Quantities, compiled, over_tables
from pgjax.theory.recording import rounded
from pgjax.theory.statements import general, natural
from pgjax.theory.statements import hypotheses as needs
from pgjax.theory.statements.general import Parts, after_a_step, geometric
from pgjax.theory.statements.hypotheses import CONSTANT, DISCOUNTED, FINITE, FULL_RHO, SOFT
from pgjax.theory.terms import Relation, Term, first_step, maximum, where

PG = (needs.SOFTMAX, *SOFT, needs.FULL_MU, FINITE)
NPG = (needs.NPG, *SOFT, FINITE)
NPG_OR_PI = (needs.method_is(NaturalPG, PolicyIteration), *SOFT, CONSTANT)
PI = (needs.PI, *SOFT)


def _B(q: Quantities) -> Term:
    return (1 + q.tau * q.n.log()) / q.h


def f(q: Quantities, eta: Term) -> Term:
    """Return the factor of Lemma 6.7, whose root is beta."""
    return (-2 * eta * _B(q) / q.h).exp() - q.tau * eta / (2 * q.h)


def alpha(q: Quantities) -> Term:
    """Return the step size of Remark 6.1."""
    return q.h**3 / (8 + q.tau * (4 + 8 * q.n.log()))


def decrease(q: Quantities) -> Term:
    """Return the c of Theorem 6.9, from the smallest probability at step k."""
    return 2 * q.h * q.eta * q.mu_min * q.tau * f(q, q.eta) * (2 * q.log_pi_min).exp()


def _K(q: Quantities) -> Term:
    return 2 * q.tau * q.h / q.gamma**2


def _k_0(q: Quantities) -> Term:
    a_0 = q.E.first / _K(q)
    return where(a_0 < 1, 1, 2 - maximum(a_0, 1).log() / q.gamma.log())


def _doublings(steps: Term) -> Term:
    return (steps * math.log(2)).exp()


@compiled
def _beta(q: Quantities) -> Term:
    return q.h * rounded(jnp.exp(log_omega((4 * _B(q) / q.tau).log().value))) / (2 * _B(q))


@compiled
def _soft_bellman(q: Quantities) -> tuple[Term, Term]:
    future = q.run.mdp.dynamics.expect(q.V_star.value[0])[None]
    Q = q.r + q.gamma * Term.of(future, q.V_star.error.max())
    return where(q.available, Q - q.tau * q.log_pi_star, q.V_star), q.V_star


@over_tables
def _log_ratios(q: Quantities) -> tuple[Term, Term, Term]:
    """Return the span and norm of log pi^(k+1) - log pi^k, and the span of log pi* - log pi^k."""

    def span(x: Term) -> Term:
        return where(q.available, x, -np.inf).max() - where(q.available, x, np.inf).min()

    step = q.log_pi.next - q.log_pi
    return span(step), abs(where(q.available, step, 0)).max(), span(q.log_pi_star - q.log_pi)


@compiled
def _stationary(q: Quantities) -> Term:
    """Return a stationary law of the optimal chain: its visitation as gamma tends to 1."""
    leak, chain = jnp.asarray(epsilon() ** 2), q.run.mdp.dynamics.under(q.pi_star.value[0])
    system = System(chain, jnp.ones(()), leak, transposed=True)
    law = Elimination().inverse(system).solve(jnp.full(q.S, leak / q.S))[0].x
    return rounded(law[None], 1.0)


SMALL_STEP = Hypothesis("a step size of at most beta", lambda q: needs.at_least(_beta(q), q.eta))


@claim("lemma-6.1", *SOFT)
def lemma_6_1(q: Quantities) -> Relation:
    return general.performance_difference(q)


@claim("eq-6.1", *SOFT)
def eq_6_1(q: Quantities) -> Relation:
    left, right = _soft_bellman(q)
    return left.equals(right)


@claim("lemma-6.2", *SOFT)
def lemma_6_2(q: Quantities) -> Parts:
    least, V, Q, *_ = general.extremes(q)
    return {"": V <= _B(q), "sign": least >= 0, "q": Q <= (1 + q.gamma * q.tau * q.n.log()) / q.h}


@claim("lemma-6.3", *SOFT)
def lemma_6_3(q: Quantities) -> Relation:
    return q.subtracted_gap.equals(q.tau / q.h * (q.d_rho * q.kl_to_star).sum())


@claim("lemma-6.4", *SOFT, needs.MONOTONE)
def lemma_6_4(q: Quantities) -> Relation:
    return general.contraction(q, q.J)


@claim("lemma-6.5", *SOFT)
def lemma_6_5(q: Quantities) -> Relation:
    return q.a_hat.max() <= _B(q)


@claim("lemma-6.6", *SOFT)
def lemma_6_6(q: Quantities) -> Parts:
    span, norm, _ = _log_ratios(q)
    return {"": q.kl_backward <= span**2 / 8, "log": q.kl_backward <= norm**2 / 2}


@claim("lemma-6.7", *PG, SMALL_STEP)
def lemma_6_7(q: Quantities) -> Relation:
    return q.I >= q.eta * q.mu_min * f(q, q.eta) * q.a_hat**2


@claim("lemma-6.7/any-step", *PG)
def lemma_6_7_any_step(q: Quantities) -> Relation:
    y = q.eta_s
    return q.I >= y * ((-2 * y * _B(q)).exp() - q.tau * y / 2) * q.a_hat**2


@claim("lemma-6.8", *PG, SMALL_STEP)
def lemma_6_8(q: Quantities) -> Relation:
    """What a finite run can show of convergence: the values rise."""
    return q.e.next <= q.e


@claim("theorem-6.9", *PG, CONSTANT, SMALL_STEP)
def theorem_6_9(q: Quantities) -> Parts:
    c = decrease(q)
    return {"": geometric(q, q.E, (1 - c.min_before()) ** q.k), "step": q.E - q.E.next >= c * q.E}


@claim("remark-6.1", *PG)
def remark_6_1(q: Quantities) -> Parts:
    step = alpha(q)
    c = q.h * step * q.mu_min * q.tau * (2 * q.log_pi_min.min_before()).exp()
    mei = q.L <= _B(q) / (q.h * q.mu_min) * (-(q.k - 1) * c / (q.S * q.D_mu)).exp()
    hypothesis = needs.near(q.eta, step), "the step size alpha"
    return {
        "": (q.E <= _B(q) * (-q.k * c).exp()).given(*hypothesis),
        "eq-6.5": after_a_step(q, mei.given(*hypothesis)),
        "beta": 2 * step <= _beta(q),
        "f": f(q, step) >= 0.5,
    }


def linear_rate(q: Quantities) -> tuple[Term, Term]:
    """Return C_1 and q^(k - 1) of Theorem 6.10. Soft policy iteration has an infinite step."""
    inertia = 1 / (1 + q.eta.first * q.tau)
    C_1 = general.extremes(q).Q_error.first + 2 * q.tau * inertia * q.log_distance.first
    return C_1, (q.gamma + q.h * inertia) ** (q.k - 1)


@claim("theorem-6.10", *NPG_OR_PI)
def theorem_6_10(q: Quantities) -> Parts:
    C_1, decay = linear_rate(q)
    return {
        "": after_a_step(q, q.E <= (2 + q.gamma) * C_1 * decay),
        "q": after_a_step(q, general.extremes(q).Q_error <= C_1 * q.gamma * decay),
        "policy": after_a_step(q, q.log_distance <= 2 * C_1 / q.tau * decay),
    }


@claim("theorem-6.11", *NPG_OR_PI)
def theorem_6_11(q: Quantities) -> Relation:
    C_1, decay = linear_rate(q)
    return after_a_step(q, q.E <= 2 * (C_1 * decay) ** 2 / (q.h * q.tau))


@claim("lemma-6.12", *PI)
def lemma_6_12(q: Quantities) -> Parts:
    t = Term.of(np.arange(16)[None])
    bounds = _K(q) * (q.E.first / _K(q) * q.gamma ** (q.k - t)) ** (2**t.value)
    best = where(t > q.k, np.inf, bounds).min()
    return {
        "": after_a_step(q, q.E <= best).given(q.gamma > 0, DISCOUNTED.what),
        "linear": q.E.next <= q.gamma * q.E,
        "quadratic": q.E.next <= (q.gamma * q.E) ** 2 / (2 * q.tau * q.h),
    }


@claim("theorem-6.13", *PI, DISCOUNTED)
def theorem_6_13(q: Quantities) -> Relation:
    bound = _K(q) * (q.gamma.log() * _doublings(q.k - _k_0(q))).exp()
    return (q.E <= bound).once(q.k >= _k_0(q), "k >= k_0")


@claim("remark-6.3", *PI, DISCOUNTED)
def remark_6_3(q: Quantities) -> Parts:
    """From the first j with ||e_j|| < K; and with epsilon = K gamma^8, three steps after k_0."""
    K = _K(q)
    j = first_step(q.E < K)
    bound = K * ((q.E.at(j) / K).log() * _doublings(q.k - j)).exp()
    return {
        "": (q.E <= bound).once(q.k > j, "an earlier ||e|| < K"),
        "steps": (q.E <= K * q.gamma**8).once(q.k >= _k_0(q) + 3, "k >= k_0 + 3"),
    }


@claim(
    "eq-6.14",
    *PI,
    DISCOUNTED,
    Hypothesis(f"at most {DENSE_STATES} states", lambda q: q.S <= DENSE_STATES),
    Hypothesis("a positive stationary law", lambda q: _stationary(q) > epsilon() ** 0.5),
)
def eq_6_14(q: Quantities) -> Relation:
    nu = _stationary(q)
    K, j = q.h * q.tau * nu.min() / (4 * q.gamma**2), first_step(q.log_distance < 1)
    decay = (((nu * q.e.at(j)).sum() / K).log() * _doublings(q.k - j)).exp()
    return (q.L <= (q.rho / nu).norm() * K * decay).once(q.k > j, "an earlier policy near pi*")


@claim("lemma-6.14", *SOFT)
def lemma_6_14(q: Quantities) -> Relation:
    relation = abs((q.kl_to_star / q.kl_from_star).log()) <= _log_ratios(q)[2]
    return relation.once((q.kl_to_star > 0) & (q.kl_from_star > 0), "both divergences above 0")


@claim("lemma-6.15", *SOFT, FULL_RHO)
def lemma_6_15(q: Quantities) -> Relation:
    u = q.log_distance
    relation = (1 - q.d_star / q.d_rho).norm() <= 2 * (1 / (q.h * q.theta) - 1) * u
    return relation.once(u < 1, "||log pi - log pi*|| <= 1")


@claim("eq-6.18", *NPG)
def eq_6_18(q: Quantities) -> Relation:
    return natural.symmetric_identity(q)


@claim("eq-6.19", *NPG)
def eq_6_19(q: Quantities) -> Relation:
    return natural.three_point_identity(q)


def local_constants(q: Quantities) -> tuple[Term, Term]:
    """Return the epsilon and delta of Lemma 6.16, measured at steps k and k + 1."""

    def imbalance(a: Term, b: Term) -> Term:
        return where((a > 0) | (b > 0), maximum(a / b, b / a) - 1, 0).max()

    star, visits = imbalance(q.kl_to_star, q.kl_from_star), imbalance(q.d_star, q.d_rho)
    step = imbalance(q.kl_forward, q.kl_backward)
    return maximum(step, maximum(star, star.next)), maximum(visits, visits.next)


def _sandwich(q: Quantities) -> tuple[Term, ...]:
    """Return the factors of L_k and L_(k+1) in Lemma 6.16's lower bound, then in its upper."""
    (eps, delta), x = local_constants(q), q.eta * q.tau
    U, D = (1 + eps) * (1 + delta), (1 - eps) * (1 - delta)
    g_1, g_2 = 1 + 1 / ((1 + x) * (1 + eps)), 1 + 1 / ((1 + x) * (1 - eps))
    lower = g_1 * (1 - U / x), g_1 * (1 + 1 / x) * D
    return *lower, g_2 * (1 - D / x), g_2 * (1 + 1 / x) * U, eps, delta


def _locally(q: Quantities, eps: Term, delta: Term, parts: Parts) -> Parts:
    """Claim relations near the optimum, allowing for the pairs that epsilon takes as equal."""
    star, step = (general.left_out(x, x > 0) for x in (q.kl_to_star, q.kl_forward))
    rounding = 4 * q.tau / q.h * (1 + 1 / (q.eta * q.tau)) * (star + star.next + step)
    return {
        name: (part.lhs <= part.rhs + rounding).once((eps < 1) & (delta < 1), "epsilon, delta < 1")
        for name, part in parts.items()
    }


@claim("lemma-6.16", *NPG, FULL_RHO)
def lemma_6_16(q: Quantities) -> Parts:
    a_1, b_1, a_2, b_2, eps, delta = _sandwich(q)
    lower, upper = a_1 * q.L + b_1 * q.L.next, a_2 * q.L + b_2 * q.L.next
    return _locally(q, eps, delta, {"": lower <= q.Lambda, "upper": q.Lambda <= upper})


@claim("theorem-6.17", *NPG, FULL_RHO)
def theorem_6_17(q: Quantities) -> Parts:
    a_1, b_1, a_2, b_2, eps, delta = _sandwich(q)
    rho_u = (1 - (1 - delta) * a_1) / (1 + (1 - delta) * b_1)
    rho_l = (1 - (1 + delta) * a_2) / (1 + (1 + delta) * b_2)
    return _locally(q, eps, delta, {"": q.L.next <= rho_u * q.L, "lower": rho_l * q.L <= q.L.next})
