"""Liu, Li and Wei, Section 4 and the remarks of Section 2 on softmax policy gradient."""

# Inequalities face the way that the sources print them.
# ruff: noqa: SIM300

from typing import Any

import numpy as np

from pgjax import step_sizes
from pgjax.theory.claims import Hypothesis, claim
from pgjax.theory.quantities import Quantities, compiled, over_tables
from pgjax.theory.recording import rounded
from pgjax.theory.statements import hypotheses as needs
from pgjax.theory.statements.general import Parts, after_a_step, geometric, slow_from_some_time
from pgjax.theory.statements.hypotheses import CONSTANT, FULL_RHO, NOT_ALL_OPTIMAL, UNIQUE
from pgjax.theory.terms import Relation, Term, first_step, maximum, truth, where

PG = (needs.SOFTMAX, *needs.PLAIN, needs.FULL_MU, needs.POSITIVE, needs.FINITE)
SAFE_STEP = Hypothesis("the step size h^3 / 8", lambda q: needs.near(q.eta, q.h**3 / 8))


def _X(q: Quantities) -> Term:
    return (2 * q.eta / q.h**2).expm1()


def _coverage(q: Quantities) -> Term:
    """Return rho~, or the larger theta if the optimal policy is unique."""
    return where(q.m.value == 1, q.theta, q.rho_min)


def _adaptive_constant(q: Quantities) -> Term:
    """Return the largest C for which step k meets the hypothesis of Theorem 4.7."""
    return q.eta * where(q.a_hat > 0, q.a_hat, np.inf).min()


@over_tables
def _covariance(q: Quantities) -> Term:
    """Return the double sum of Lemma 4.1 as a single one, with exp scaled against overflow."""
    A_hat = q.pi * q.A
    exponent = where(q.available, q.eta_s * A_hat, -np.inf)
    E = (exponent - exponent.max().value).exp()
    mean = E.sum() / Term.of(q.available.sum(-1))
    return (A_hat * (E - mean)).sum() / (q.pi * E).sum()


@compiled
def _normalised_length(q: Quantities) -> Term:
    return rounded(step_sizes.normalised_length(q.run.mdp))


@claim("remark-2.1/b", *PG, SAFE_STEP)
def remark_2_1_b(q: Quantities) -> Relation:
    return q.ell - q.ell.next >= q.h**3 / 16 * q.gradient_norm**2


@claim("remark-2.1/c", *PG)
def remark_2_1_c(q: Quantities) -> Relation:
    return q.gradient_norm**2 >= (q.h * q.kappa * q.ell / q.D_mu_of_xi) ** 2 / (q.S * q.m)


@claim("remark-2.3", *PG)
def remark_2_3(q: Quantities) -> Relation:
    return q.ell - q.ell.next <= (q.eta + 4 * q.eta**2 / q.h**3) * q.gradient_norm**2


@claim("remark-2.3/b", *PG, UNIQUE, NOT_ALL_OPTIMAL)
def remark_2_3_b(q: Quantities) -> Relation:
    return q.gradient_norm <= 2**0.5 * q.ell / (q.h * q.Delta)


@claim("lemma-4.1", *PG)
def lemma_4_1(q: Quantities) -> Relation:
    return q.I.equals(_covariance(q))


@claim("lemma-4.2", *PG)
def lemma_4_2(q: Quantities) -> Relation:
    return q.I >= q.a_hat / q.n * -(-q.eta * q.mu_min * q.a_hat).expm1()


@claim("lemma-4.3", *PG)
def lemma_4_3(q: Quantities) -> Relation:
    return q.I <= _X(q) * q.n * q.h * q.a_hat**2


@claim("theorem-4.4", *PG)
def theorem_4_4(q: Quantities) -> Relation:
    """What a finite run can show of convergence: the values rise, and so does Q."""
    return q.e.next <= q.e


@claim("theorem-4.5", *PG, CONSTANT, FULL_RHO)
def theorem_4_5(q: Quantities) -> Relation:
    top = q.n * q.m**2 * (1 + q.h / (q.eta * q.mu_min))
    return after_a_step(q, q.L <= top / (q.k * _coverage(q) * q.h**3 * q.kappa.min_before() ** 2))


@claim("remark-4.1", *PG, CONSTANT, FULL_RHO, UNIQUE)
def remark_4_1(q: Quantities) -> Parts:
    rate = 1 / (q.k * q.h**3 * q.kappa.min_before() ** 2)
    mei = q.L <= 16 * q.S * q.D_mu**2 * (q.rho / q.mu).norm() / q.h**2 * rate
    small = q.L <= 16 * q.n / (q.h**2 * q.theta * q.mu_min) * rate
    large = q.L <= 2 * q.n / (q.theta * q.mu_min) * rate
    parts = {
        "": mei.given(SAFE_STEP.test(q), SAFE_STEP.what),
        "small-step": small.given(SAFE_STEP.test(q), SAFE_STEP.what),
        "large-step": large.given(needs.at_least(q.eta, q.h / q.mu_min), "eta >= h / mu~"),
    }
    return {name: after_a_step(q, part) for name, part in parts.items()}


@claim("theorem-4.6", *PG, CONSTANT, FULL_RHO, NOT_ALL_OPTIMAL)
def theorem_4_6(q: Quantities) -> Parts:
    C = (q.n / q.rho_min) ** 3 * _X(q).first / q.h
    return {
        "": slow_from_some_time(q, C / q.d_star.min()),
        "improvement": q.Lambda <= C * q.L**2,
        "step": q.L - q.L.next <= C / q.d_star.min() * q.L**2,
    }


@claim("remark-4.2", *PG, CONSTANT, UNIQUE, NOT_ALL_OPTIMAL)
def remark_4_2(q: Quantities) -> Relation:
    eta, scale = q.eta.first, q.h**5 * q.Delta**2
    C_tilde = (8 * eta**2 + 2 * eta * q.h**3) / scale
    C_hat = (12 * eta**2 + 3 * (eta + 1) * q.h**3) / scale
    T_1 = first_step(q.ell < 1 / (6 * C_tilde))
    T = maximum(T_1, 1 / (q.ell.at(T_1) * (C_hat - 1.2 * C_tilde)))
    return (q.ell >= 1 / (C_hat * q.k)).once(q.k.value >= T.value, "k >= T")


@claim("theorem-4.7", *PG, FULL_RHO)
def theorem_4_7(q: Quantities) -> Parts:
    def c(C: Term, kappa: Term) -> Term:
        return q.h * _coverage(q) / q.m * kappa / q.n / (1 + 1 / (C * q.mu_min))

    C = _adaptive_constant(q)
    return {
        "": geometric(q, q.L, (1 - c(C.min_before(), q.kappa.min_before())) ** q.k),
        "step": q.L - q.L.next >= c(C, q.kappa) * q.L,
    }


@claim("remark-4.3/step-size", *PG)
def remark_4_3_step_size(q: Quantities) -> Relation:
    C = _adaptive_constant(q)
    return (q.eta >= C * q.h).once(C.value < np.inf, "an advantage above rounding")


def _has_normalised_steps(q: Quantities) -> Any:
    if not isinstance(q.method.step_size, step_sizes.Normalised):
        return False
    return truth((q.eta * q.gradient_norm).equals(_normalised_length(q))) | (q.eta.value == 0)


@claim(
    "remark-4.3",
    *PG,
    Hypothesis("the steps Normalised(normalised_length(mdp))", _has_normalised_steps),
    UNIQUE,
)
def remark_4_3(q: Quantities) -> Parts:
    length = _normalised_length(q)
    c = q.h * length / (2 * q.D_mu)
    decay = (-q.k * c * q.kappa.min_before() / q.S).exp()
    parts = {
        "": after_a_step(q, q.L <= (q.rho / q.mu).norm() * q.ell.first * decay),
        "ascent": q.ell - q.ell.next >= length / 2 * q.gradient_norm,
        "step": q.ell - q.ell.next >= c * q.kappa / q.S**0.5 * q.ell,
    }
    return {name: part.once(q.eta > 0, "a gradient above 0") for name, part in parts.items()}
