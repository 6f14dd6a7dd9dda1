"""Records a run once, with the rounding error of everything in it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax import loglinear
from pgjax.backend import programs, tuning
from pgjax.criteria import equations_of
from pgjax.criteria.search import system_of
from pgjax.driver import launch
from pgjax.evaluation.iterate import Iterate
from pgjax.evaluation.visitation import visitation_of
from pgjax.linear import Automatic, Elimination, Solver
from pgjax.linear.attempts import first_sound
from pgjax.loglinear.npg import LogLinear
from pgjax.methods.base import Method
from pgjax.methods.geometry import infinite_step
from pgjax.methods.natural import NaturalPG
from pgjax.methods.projected import ProjectedPG
from pgjax.methods.protocol import knows_its_step_size
from pgjax.methods.softmax import SoftmaxPG
from pgjax.model.arrays import einsum, epsilon, float_type, is_traced, namespace
from pgjax.model.criterion import Criterion
from pgjax.model.mdp import MDP, Names
from pgjax.model.node import Node
from pgjax.model.policy import Policy
from pgjax.model.status import monitored
from pgjax.regularisers import Regulariser
from pgjax.runs.plan import Plan
from pgjax.theory.terms import Term, limits

# The rounding of one recorded number, in units of the spacing of floats.
_ROUNDING = 8


class Fit(NamedTuple):
    """The regression of a log-linear method. Vectors in the space of features are their norms."""

    phi: Term  # the longest feature vector
    theta: Term
    w: Term
    g: Term  # w - tau theta
    prediction: Term  # w . phi, for each state and action
    G_w: Term  # the Fisher matrix times w, as a vector
    gradient: Term  # of V(mu) in theta, as a vector
    sigma_G: Term
    sigma_F: Term


class Run(Node):
    """What a run leaves behind. The first axis is the step, of length 1 for the optimum."""

    mdp: MDP
    available: Array
    rho: Array
    tau: Array
    regulariser: Regulariser
    status: Array
    eta: Term
    pi: Term
    log_pi: Term
    A: Term
    e: Term
    d_mu: Term
    d_rho: Term
    V_star: Term
    A_star: Term
    pi_star: Term
    log_pi_star: Term
    d_star: Term
    d_star_mu: Term
    comparator: Policy | None
    fit: Fit | None
    history: dict[str, Any] | None = None


def snapshot(at: Iterate) -> dict[str, Any]:
    """The metric that a check records."""
    # A subclass is held to its parent's theorems, at its parent's step size.
    known = isinstance(at.method, ProjectedPG | SoftmaxPG | NaturalPG) or knows_its_step_size(at)
    return {
        "eta": jnp.asarray(at.method.eta(at) if known else jnp.nan, float_type()),
        "pi": at.policy,
        "log_pi": at.log_policy,
        "A": at.advantage,
        "e": at.error,
        "d_mu": at.visitation,
        "d_rho": at.visitation if at.rho is at.mdp.initial else at.visitation_from(at.rho),
        "optimum": (_optimal_worth(at), at.optimum.centred_q, at.optimum.policy.argmax(-1)),
        "fit": _fit(at) if isinstance(at.method, LogLinear) else None,
    }


def _optimal_worth(at: Iterate) -> Array:
    equations = equations_of(at.mdp)
    return equations.worth(equations.unknowns(at.optimum.v, at.optimum.value))


def _fit(at: Iterate) -> Fit:
    features, theta, w = loglinear.features(at), loglinear.theta(at), loglinear.direction(at)
    norm, dimension = jnp.linalg.norm, len(w)
    phi = norm(features, axis=-1).max()
    # A pseudo-inverse drops the directions whose singular values are below sqrt(eps).
    dropped = abs(at.advantage).max() * epsilon() ** -0.5 + at.resolution.max() / epsilon()
    return Fit(
        phi=rounded(phi),
        theta=rounded(norm(theta), (1 + at.k.astype(phi.dtype)) * norm(theta)),
        w=rounded(norm(w), dimension * norm(w)),
        g=rounded(norm(w - at.temperature * theta), dimension * norm(w)),
        prediction=rounded(einsum("sad,d->sa", features, w), phi * norm(w)),
        G_w=rounded(einsum("ij,j->i", loglinear.fisher(at), w), phi * (dropped + phi * norm(w))),
        gradient=rounded(einsum("sad,sa->d", features, at.gradient)),
        sigma_G=rounded(loglinear.least_fisher_eigenvalue(at), dimension * phi**2),
        sigma_F=rounded(loglinear.regularity(at), dimension * phi**2),
    )


def record(mdp: MDP, method: Method, plan: Plan, key: Array) -> Run:
    """Run a plan that records `snapshot`."""
    mdp = mdp.replace(names=Names())
    return first_sound(lambda s: _record(mdp, method, plan.replace(solver=s), key), mdp, None)


def _record(mdp: MDP, method: Method, plan: Plan, key: Array) -> Run:
    result = launch(mdp, method, plan, key)
    rho = mdp.initial if plan.rho is None else plan.rho
    kind = isinstance(method, ProjectedPG), isinstance(method, SoftmaxPG)
    rows = result.history["snapshot"]
    known = _optimal(mdp, rho, method.tau, method.weighed, plan.solver, result.status, rows)
    if is_small(rows["pi"]):
        rows = on_host(rows)
        with np.errstate(all="ignore"):
            terms = _with_errors(on_host(known), rows, *kind)
    else:
        terms = programs.jit(_with_errors)(known, rows, *kind)
    # The large tables join only now, since `jit` would copy them.
    terms |= {name: terms[name].replace(value=rows[name]) for name in ("pi", "log_pi", "A")}
    own = {name: x for name, x in result.history.items() if name != "snapshot"}
    return Run(
        mdp=mdp, available=known.available, rho=rho, tau=known.tau, regulariser=method.weighed,
        status=known.status, comparator=None, fit=rows["fit"], history=own, **known.terms, **terms,
    )  # fmt: skip


def is_small(table: Array) -> bool:
    """Tell whether a table of a run is concrete, and too small to be worth compiling for."""
    return not is_traced(table) and table.size <= tuning.HOST_TABLE


def on_host[T](tree: T) -> T:
    """Return concrete floats as NumPy doubles, and traced ones as they are."""
    if is_traced(tree):
        return tree
    return jax.tree.map(lambda x: np.asarray(x, float if x.dtype.kind == "f" else None), tree)


def rounded(value: Array, size: Any = None) -> Term:
    """Return a number that was computed from terms of the given size, by default its own."""
    xp = namespace(value)
    size = xp.where(xp.isinf(value), 0, abs(value)) if size is None else size
    return Term.of(value, _ROUNDING * epsilon() * size)


def visitation(mdp: MDP, d: Array) -> Term:
    """Elimination keeps the digits of every entry, but iteration only those of the largest."""
    system = jax.eval_shape(lambda: system_of(mdp, mdp.dynamics.under(jnp.asarray(mdp.rewards))))
    iterated = not isinstance(Automatic().choice(system), Elimination)
    return rounded(d, 4 * d + (d.max(-1, keepdims=True) / mdp.complement if iterated else 0))


class _Optimal(NamedTuple):
    """The part of a run's record that needs the MDP."""

    available: Array
    tau: Array
    h: Array
    slack: Array  # 1 over the number of steps in which an error can be collected
    status: Array
    terms: dict[str, Term]


@programs.jit
def _optimal(
    mdp: MDP,
    rho: Array,
    tau: Any,
    kind: Regulariser,
    solver: Solver[Any],
    status: Array,
    rows: dict[str, Any],
) -> _Optimal:
    tau, slack = jnp.asarray(tau, float_type()), mdp.complement
    v, centred, choice = (x[0] for x in rows["optimum"])
    best = kind.on(mdp, tau).best(jnp.where(mdp.available, centred, -jnp.inf), choice)

    def optimal_visits() -> list[Array]:
        inverse = equations_of(mdp).inverse(mdp.dynamics.under(best.probabilities), solver)
        starts = jnp.stack([rho, mdp.initial])
        return list(lax.map(lambda x: visitation_of(mdp, best.probabilities, x, inverse), starts))

    (d_star, d_star_mu), status = monitored(optimal_visits, status)
    if mdp.criterion is not Criterion.DISCOUNTED:
        longest = 1 / (_ROUNDING * epsilon())
        slack = 1 / (mdp.states * jnp.minimum(rows["d_mu"].sum(-1).max(), longest))
    log_size = 1 - best.finite_log[None]
    terms = {
        "V_star": rounded(v[None], (abs(v).max() + tau) / slack),
        "A_star": rounded(jnp.where(mdp.available, centred, 0)[None]),
        "pi_star": rounded(best.probabilities[None], best.probabilities[None] * log_size),
        "log_pi_star": rounded(best.log[None], log_size),
        "d_star": visitation(mdp, d_star[None]),
        "d_star_mu": visitation(mdp, d_star_mu[None]),
        "d_mu": visitation(mdp, rows["d_mu"]),
        "d_rho": visitation(mdp, rows["d_rho"]),
    }
    return _Optimal(mdp.available, tau, mdp.complement, slack, status, terms)


def _with_errors(
    known: _Optimal, rows: dict[str, Any], direct: Any, softmax: Any
) -> dict[str, Term]:
    """Bound how far each number is from what an exact step from the last iterate would give."""
    available, tau, h, slack, _, optimal = known
    xp, unit, centred = namespace(rows), _ROUNDING * epsilon(), optimal["A_star"].value
    pi, advantage, e = rows["pi"], rows["A"], rows["e"]
    log_size = abs(Policy(pi, rows["log_pi"], pi).finite_log) + 1
    if (fit := rows["fit"]) is not None:
        log_size += (fit.phi.value * fit.theta.value)[:, None, None]
    scale = abs(e).max(-1, keepdims=True) / slack
    advantage_error = unit * (abs(centred) + tau * log_size + scale[..., None])

    # How much the update magnifies an error in the advantage.
    eta = xp.minimum(xp.nan_to_num(rows["eta"]), infinite_step())
    by_state = eta[:, None, None] * rows["d_mu"][..., None] / h
    natural = (eta / (1 + eta * tau))[:, None, None]
    gain = xp.where(direct, by_state, xp.where(softmax, by_state * pi, natural))
    pushed = gain * advantage_error + unit * log_size
    pushed = xp.concatenate([xp.zeros_like(pushed[:1]), pushed[:-1]])

    def normalised(noise: Array) -> Array:
        """A softmax ignores the part of the noise that all actions share."""
        shared = (pi * noise).sum(-1, keepdims=True)
        return abs((1 - 2 * pi) * noise + shared) + unit * log_size

    relative = normalised(xp.minimum(pushed, 1))
    mixed = (pi > 0) & (pi < 1)
    moved = xp.where(mixed, xp.minimum(pushed, 1), 0).max(-1, keepdims=True)
    floor = limits()[1]
    policy_error = xp.where(direct, unit + xp.where(mixed, 2 * moved, 0), pi * relative + floor)
    policy_error = xp.where(available[None], policy_error, 0)
    regret = (policy_error * (abs(advantage) + tau * relative)).sum(-1).max(-1, keepdims=True)

    return {
        "eta": rounded(rows["eta"]),
        "pi": Term(None, policy_error),
        "log_pi": Term(None, normalised(pushed)),
        "A": Term(None, xp.where(available[None], advantage_error, 0)),
        "e": Term.of(e, regret / slack + 4 * unit * scale + floor / (slack * unit)),
    }
