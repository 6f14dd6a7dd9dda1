"""Liu, Li and Wei, Section 5 and Remark 2.2: natural policy gradient."""

# Inequalities face the way that the sources print them.
# ruff: noqa: SIM300

import numpy as np

from pgjax.theory.claims import Hypothesis, claim
from pgjax.theory.quantities import Quantities, over_tables
from pgjax.theory.statements import hypotheses as needs
from pgjax.theory.statements.general import Parts, after_a_step, doubt, geometric, greedy_set
from pgjax.theory.statements.hypotheses import CONSTANT, NOT_ALL_OPTIMAL
from pgjax.theory.terms import Relation, Term, first_step, where

NPG = (needs.NPG, *needs.PLAIN, needs.POSITIVE, needs.FINITE)


def _share(log_mass: Term, lead: Term) -> Term:
    """Return c / (1 + c) for c = mass (exp(lead) - 1), safe from overflow."""
    log_c = log_mass + lead.clip(0).through(lambda xp, x: x + xp.log(-xp.expm1(-xp.maximum(x, 0))))
    return log_c.through(lambda xp, x: 1 / (1 + xp.exp(-x)))


def _global_share(q: Quantities) -> Term:
    log_mass, lead, spread = greedy_set(q)
    unearned = where(spread.value > 0, (spread / q.J).clip(0, 1), 0)
    return _share(log_mass, q.eta * lead) + doubt(unearned)


def local_share(q: Quantities, epsilon: Term) -> Term:
    """Return c / (1 + c) for the c of Lemma 5.3."""
    return _share(q.log_optimal_mass, q.eta * (q.Delta - epsilon))


@over_tables
def A_of_xi(q: Quantities) -> Term:
    """Return sum_a xi^k A^k in each state."""
    return (q.xi * q.A).sum()


def symmetric_identity(q: Quantities) -> Relation:
    """Eq. (5.3), or eq. (6.18) with entropy."""
    return (q.eta * q.I).equals(q.kl_forward + (1 + q.eta * q.tau) * q.kl_backward)


def three_point_identity(q: Quantities) -> Relation:
    """Eq. (5.4) for p = pi*, or eq. (6.19) with entropy."""
    progress = (1 + q.eta * q.tau) * (q.kl_from_star.next - q.kl_from_star)
    return (q.eta * q.I).equals(q.eta * q.A_of_pi_star + progress + q.kl_forward)


@claim("remark-2.2", *NPG)
def remark_2_2(q: Quantities) -> Relation:
    D = q.star(q.kl_from_star)
    return q.L <= q.Lambda + (D - D.next) / (q.eta * q.h)


@claim("eq-5.3", *NPG)
def eq_5_3(q: Quantities) -> Relation:
    return symmetric_identity(q)


@claim("eq-5.4", *NPG)
def eq_5_4(q: Quantities) -> Relation:
    return three_point_identity(q)


@claim("theorem-5.1", *NPG, CONSTANT)
def theorem_5_1(q: Quantities) -> Relation:
    return after_a_step(q, q.L <= (1 / q.h**2 + q.star(q.kl_from_star.first) / (q.eta * q.h)) / q.k)


@claim("lemma-5.2", *NPG)
def lemma_5_2(q: Quantities) -> Relation:
    return q.I >= q.J * _global_share(q)


@claim("lemma-5.3", *NPG, NOT_ALL_OPTIMAL)
def lemma_5_3(q: Quantities) -> Relation:
    """With the smallest epsilon allowed, the error itself."""
    return (q.I >= local_share(q, q.E) * A_of_xi(q)).once(q.E < q.Delta / 2, "||e|| < Delta / 2")


@claim("theorem-5.4", *NPG, CONSTANT, NOT_ALL_OPTIMAL)
def theorem_5_4(q: Quantities) -> Parts:
    """With epsilon = Delta / 4."""
    epsilon = q.Delta / 4
    rate = 1 - q.h * where(q.E < epsilon, local_share(q, epsilon), _global_share(q)).min()
    return {"": geometric(q, q.E, rate.product_before()), "step": q.E.next <= rate * q.E}


@claim("eq-5.6", *NPG, CONSTANT)
def eq_5_6(q: Quantities) -> Relation:
    return geometric(q, q.E, (1 - q.h * _global_share(q).min()).product_before())


@claim(
    "example-5.1",
    *NPG,
    Hypothesis("one state and two actions", lambda q: q.r.value.shape == (1, 1, 2)),
    Hypothesis("rewards (1, 0)", lambda q: q.r.value == np.array([[[1.0, 0.0]]])),
    Hypothesis("discount 0", lambda q: q.gamma.value == 0),
)
def example_5_1(q: Quantities) -> Relation:
    return q.E.next.equals(q.E / (1 + q.kappa * q.eta.expm1()))


@claim("theorem-5.5", *NPG, CONSTANT, NOT_ALL_OPTIMAL)
def theorem_5_5(q: Quantities) -> Relation:
    """With lambda = 10."""
    T = first_step(q.E < q.Delta / 10)
    bound = (-q.eta * q.Delta * 0.9 * (q.k - T)).exp() * q.L.at(T) / q.d_rho.min().at(T)
    relation = (q.L <= bound).once(q.k > T, "an earlier ||e|| <= Delta / lambda")
    return relation.given(q.d_rho.at(T) > 0, "d_rho > 0 in every state at time T")


@claim("theorem-5.6", *NPG, CONSTANT, NOT_ALL_OPTIMAL, needs.FULL_RHO)
def theorem_5_6(q: Quantities) -> Relation:
    """With sigma = Delta / 5."""
    sigma = q.Delta / 5
    T = first_step(q.E < sigma / 2)
    decay = (q.log_pi_min.at(T) - q.eta * (q.Delta + sigma) * (q.k - T)).exp()
    return (q.L >= q.rho_min * q.Delta * decay).once(q.k.value >= T.value, "||e|| <= sigma / 2")
