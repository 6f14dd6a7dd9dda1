"""Liu, Li and Wei, Section 2: statements about any policy, and about any improving method."""

# Inequalities face the way that the sources print them.
# ruff: noqa: SIM300

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from pgjax.methods.natural import NaturalPG
from pgjax.methods.projected import ProjectedPG
from pgjax.model.arrays import namespace
from pgjax.theory.claims import Hypothesis, claim
from pgjax.theory.quantities import Quantities, over_tables
from pgjax.theory.statements import hypotheses as needs
from pgjax.theory.statements.hypotheses import FULL_RHO, MONOTONE, PLAIN
from pgjax.theory.terms import Relation, Term, first_step, maximum, where

Parts = Mapping[str, Relation]


def performance_difference(q: Quantities) -> Relation:
    """The difference of two values, for pi^(k+1) and pi^k."""
    return (q.value.next - q.value).equals((q.d_rho.next * q.I).sum() / q.h)


def left_out(x: Term, kept: Any) -> Term:
    """Return 0, blurred by what the states that a constant ignores as rounding could hide."""
    return Term.of(0.0, 4.0) * where(kept, 0, Term.of(x.radius)).max()


def doubt(size: Term) -> Term:
    """Return 0, with the given size as its error."""
    return Term(namespace(size.value).zeros_like(size.value), size.value)


def contraction(q: Quantities, target: Term) -> Relation:
    """The error shrinks by 1 - hC if every state gains a share C of a target."""
    resolved = target > target.radius
    share = where(resolved, q.I / target, 1).clip(0, 1).min()
    # A loss too small to fail the hypothesis of improvement may still be collected 1 / h times.
    lost = doubt((-q.I).clip(0).max() / q.h)
    return q.E.next <= (1 - q.h * share) * q.E + left_out(target, resolved) + lost


def slow_from_some_time(q: Quantities, C: Term, sigma: float = 0.5) -> Relation:
    """A gap that falls by at most C L^2 a step ends above (1 - sigma) / (2Ck)."""
    T_1 = first_step(q.L < sigma / C)
    T = maximum(maximum(T_1, 1), (1 - sigma) / (C * q.L.at(T_1)))
    return (q.L >= (1 - sigma) / (2 * C * q.k)).once(q.k.value >= T.value, "k >= T(sigma)")


def after_a_step(q: Quantities, relation: Relation) -> Relation:
    """Claim a relation for k >= 1."""
    return relation.once(q.k > 0, "k >= 1")


def geometric(q: Quantities, error: Term, factor: Term) -> Relation:
    """An error is at most a factor, which depends on k >= 1, times its first value."""
    return after_a_step(q, error <= factor * error.first)


class Extremes(NamedTuple):
    """The extreme entries at each step, found in one pass over Q."""

    least: Term  # of V and Q
    V: Term  # the largest
    Q: Term  # the sup norm, as are the rest
    A: Term
    Q_error: Term
    A_error: Term


@over_tables
def extremes(q: Quantities) -> Extremes:
    """Return the range of the values, and the distance of Q and A from their optima."""
    V, error = q.V_star - q.e, q.Q_error
    Q = q.V_star + q.A_star - error
    return Extremes(
        least=-maximum((-V).max(), where(q.available, -Q, -np.inf).max().max()),
        V=V.max(),
        Q=where(q.available, Q, 0).norm(),
        A=q.A.norm(),
        Q_error=error.norm(),
        A_error=where(q.available, error - q.e, 0).norm(),
    )


@over_tables
def greedy_set(q: Quantities) -> tuple[Term, Term, Term]:
    """Return log pi^k(G), the lead of G over the other actions, and the spread of A^k within G.

    G holds each state's actions that rounding cannot tell from the greedy one. They may earn less
    than J by up to the spread.
    """
    behind = ~q.available | (q.A < q.J)
    lead = q.J - where(behind & q.available, q.A, -np.inf).max()
    return q.log_mass(~behind), lead, q.J - where(behind, np.inf, q.A).min()


@claim("lemma-2.1", *PLAIN)
def lemma_2_1(q: Quantities) -> Relation:
    return performance_difference(q)


@claim("lemma-2.2", *PLAIN)
def lemma_2_2(q: Quantities) -> Parts:
    least, V, Q, A, *_ = extremes(q)
    return {
        "": maximum(V, Q) <= 1 / q.h,
        "sign": least >= 0,
        "advantage": A <= 1 / q.h,
    }


@claim("lemma-2.3", *PLAIN)
def lemma_2_3(q: Quantities) -> Parts:
    return {"": extremes(q).Q_error <= q.gamma * q.E, "advantage": extremes(q).A_error <= q.E}


@claim("lemma-2.4", *PLAIN)
def lemma_2_4(q: Quantities) -> Parts:
    gap, lower = q.subtracted_gap, q.Delta * (q.rho * q.b).sum()
    return {
        "": gap <= (q.d_rho * q.b).sum() / q.h**2,
        "lower": (lower <= gap).given(q.Delta < np.inf, needs.NOT_ALL_OPTIMAL.what),
        "mu": (q.L <= (q.rho / q.mu).norm() * q.ell).given(q.mu > 0, needs.FULL_MU.what),
    }


@claim("lemma-2.7", *PLAIN)
def lemma_2_7(q: Quantities) -> Parts:
    middle = q.star(q.J) / q.h
    return {
        "": q.L <= middle,
        "upper": (middle <= q.L / (q.h * q.rho_min)).given(q.rho > 0, FULL_RHO.what),
    }


@claim("theorem-2.8", *PLAIN, FULL_RHO, MONOTONE)
def theorem_2_8(q: Quantities) -> Relation:
    C = (q.Lambda / q.L / q.L).min_before()
    return after_a_step(q, q.L <= 1 / (q.k * q.h * C * q.theta)).once(C > 0, "C > 0")


@claim("remark-2.1", *PLAIN)
def remark_2_1(q: Quantities) -> Relation:
    C = ((q.L - q.L.next) / q.L / q.L).min_before()
    return after_a_step(q, q.L <= 1 / (C * q.k)).once(C > 0, "C > 0")


@claim("theorem-2.9", *PLAIN, MONOTONE)
def theorem_2_9(q: Quantities) -> Relation:
    """With C = 1."""
    return after_a_step(q, q.L <= (1 / q.h**2 + (q.L - q.Lambda).sum_before()) / q.k)


@claim("theorem-2.10", *PLAIN, MONOTONE, needs.FULL_D_STAR)
def theorem_2_10(q: Quantities) -> Parts:
    C = (q.Lambda / q.L / q.L).max_before().last / q.d_star.min()
    return {
        "": slow_from_some_time(q, C).given(q.L > 0, "a gap above 0 at every step"),
        "step": q.L - q.L.next <= q.Lambda / q.d_star.min(),
    }


@claim("theorem-2.11", *PLAIN, FULL_RHO, MONOTONE)
def theorem_2_11(q: Quantities) -> Relation:
    return q.L - q.L.next >= q.h * q.theta * q.Lambda


@claim("theorem-2.12", *PLAIN, MONOTONE)
def theorem_2_12(q: Quantities) -> Relation:
    return contraction(q, q.J)


@claim("theorem-2.13", *PLAIN, MONOTONE)
def theorem_2_13(q: Quantities) -> Relation:
    return contraction(q, q.A_of_pi_star)


@claim("theorem-2.14", *PLAIN, MONOTONE)
def theorem_2_14(q: Quantities) -> Parts:
    """With C = 1, so that the rate is gamma."""
    shortfall = (q.J - q.I).max()
    return {
        "": after_a_step(q, q.E <= q.gamma**q.k * q.E.first + shortfall.sum_before(q.gamma)),
        "step": q.E.next <= q.gamma * q.E + shortfall,
    }


@claim(
    "remark-2.4",
    needs.method_is(ProjectedPG, NaturalPG),
    *PLAIN,
    Hypothesis(
        "mu > 0 for ProjectedPG, or policies without zeros for NaturalPG",
        lambda q: (needs.FULL_MU if isinstance(q.method, ProjectedPG) else needs.POSITIVE).test(q),
    ),
)
def remark_2_4(q: Quantities) -> Parts:
    if isinstance(q.method, ProjectedPG):
        divergence, c_0, spread = 2 / q.mu_min, needs.rule_constant(q), 0 * q.k
    else:
        log_mass, _, spread = greedy_set(q)
        divergence, c_0 = -log_mass.min(), 1 / q.h
    least_step = divergence / (q.h * c_0 * q.gamma ** (2 * q.k + 1))
    return {
        "": q.J - q.I <= divergence / q.eta + doubt(spread),
        "rate": (q.E <= q.gamma**q.k * (q.E.first + c_0) + doubt(spread.norm().sum_before(q.gamma)))
        .given(q.gamma > 0, needs.DISCOUNTED.what)
        .given(needs.at_least(q.eta, least_step) | (divergence.value == 0), "the growing steps"),
    }
