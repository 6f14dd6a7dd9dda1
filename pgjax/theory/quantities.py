"""The quantities that claims share, under the names that Liu, Li and Wei give them."""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from pgjax.backend import programs, xla
from pgjax.backend.primitives import anywhere
from pgjax.evaluation.iterate import Iterate
from pgjax.model.arrays import is_traced, namespace
from pgjax.model.criterion import Criterion
from pgjax.model.policy import Policy, kl_terms
from pgjax.model.special import log_sum_exp
from pgjax.regularisers import Entropy
from pgjax.theory.recording import Run, is_small, on_host, rounded, visitation
from pgjax.theory.terms import Term, limits, where


def compiled[T](quantity: Callable[[Quantities], T]) -> Callable[[Quantities], T]:
    """Compute a quantity that needs JAX as one program, and once."""
    return _once(quantity, lambda q: q.traced)


def over_tables[T](quantity: Callable[[Quantities], T]) -> Callable[[Quantities], T]:
    """Compute a quantity of (step, state, action) tables once; compiled, if those are large."""
    return _once(quantity, lambda q: q.traced or is_small(q.run.pi.value))


def _once[T](
    quantity: Callable[[Quantities], T], directly: Callable[[Quantities], bool]
) -> Callable[[Quantities], T]:
    alone = programs.jit(
        lambda run, entropy: quantity(Quantities(run, None, entropy)), xla.table_options
    )

    @wraps(quantity)
    def once(q: Quantities) -> T:
        if quantity not in q.known:
            with np.errstate(all="ignore"):
                found = quantity(q) if directly(q) else alone(q.run, entropy=bool(q.entropy))
            q.known[quantity] = found if q.traced else on_host(found)
        return q.known[quantity]

    return once


def _table[T](quantity: Callable[[Quantities], T]) -> cached_property[T]:
    return cached_property(over_tables(quantity))


def _recorded(name: str) -> cached_property[Any]:
    return cached_property(lambda q: on_host(getattr(q.run, name)))


class Quantities:
    """Everything that a claim can mention. Each is a `Term`, computed when first asked for.

    Axes are (step, state, action); what does not change with the step has a first axis of
    length 1, or none. With a temperature, everything is regularised.

    Attributes:
        method: The method that ran.
        criterion: The MDP's. Unless it is the discounted one, `h` is 1.
        eta: The step size; NaN if the method has none.
        pi: The policy pi^k. `log_pi` is its logarithm.
        A: The advantage A^k; 0 at unavailable actions.
        e: The error V* - V^k in each state.
        d_mu: The visitation of pi^k from mu. `d_rho` starts from rho.
        V_star: The optimal values.
        A_star: Q* - V*; 0 at unavailable actions.
        pi_star: One fixed optimal policy. `log_pi_star` is its logarithm.
        d_star: Its visitation from rho. `d_star_mu` starts from mu.
        fit: The regression of a log-linear method.
        history: The metrics that the claims record, by name.
    """

    eta, pi, log_pi, A, e = map(_recorded, ("eta", "pi", "log_pi", "A", "e"))
    d_mu, d_rho, d_star, d_star_mu = map(_recorded, ("d_mu", "d_rho", "d_star", "d_star_mu"))
    V_star, A_star = map(_recorded, ("V_star", "A_star"))
    pi_star, log_pi_star = map(_recorded, ("pi_star", "log_pi_star"))
    fit = _recorded("fit")

    def __init__(self, run: Run, method: Any = None, entropy: bool | None = None) -> None:
        self.run, self.method, self.traced = run, method, is_traced(run.e)
        self.known: dict[Any, Any] = {}
        mdp = run.mdp.replace(dynamics=None)
        mdp, rho, tau, available = on_host((mdp, run.rho, run.tau, run.available))
        eps = limits()[0]
        self.entropy = tau > 0 if entropy is None else np.bool_(entropy)
        self.k = Term.of(np.arange(len(run.e.value)))
        self.gamma, self.tau = Term.of(mdp.discount, eps * mdp.discount), Term.of(tau)
        self.criterion, self.regulariser = mdp.criterion, run.regulariser
        discounted = mdp.criterion is Criterion.DISCOUNTED
        h = (1 - mdp.discount) - mdp.discount_rounding if discounted else np.float64(1)
        self.h = Term.of(h, eps * h)
        self.mu, self.rho = (Term.of(x[None], eps * x[None]) for x in (mdp.initial, rho))
        self.mu_min, self.rho_min = self.mu.min(), self.rho.min()
        self.available = available[None]
        self.r = where(self.available, mdp.rewards[None], 0)
        self.S, self.n = mdp.states, Term.of(self.available.sum(-1).max())

    @cached_property
    def history(self) -> dict[str, Any]:
        return on_host(
            jax.tree.map(lambda x: rounded(namespace(x).asarray(x, float)), self.run.history)
        )

    def star(self, x: Term) -> Term:
        """Return the mean of a quantity of each state under d*."""
        return (self.d_star * x).sum()

    @cached_property
    def E(self) -> Term:
        """The sup norm of the error."""
        return self.e.norm()

    @cached_property
    def L(self) -> Term:
        """The gap under rho."""
        return (self.rho * self.e).sum()

    @cached_property
    def ell(self) -> Term:
        """The gap under mu."""
        return (self.mu * self.e).sum()

    @_table
    def value(self) -> Term:
        """V^k(rho), from the raw rewards and so independent of `e`."""
        self._require_entropy("value")
        paid = self.r - self.tau * where(self.pi.value > 0, self.log_pi, 0)
        return (self.d_rho * (self.pi * paid).sum()).sum() / self.h

    @cached_property
    def subtracted_gap(self) -> Term:
        """V*(rho) - V^k(rho) by subtraction, for the lemmas from which `e` is computed."""
        return (self.rho * self.V_star).sum() - self.value

    @_table
    def I(self) -> Term:  # noqa: E743
        """The improvement in each state: sum_a pi^(k+1) A^k - tau KL(pi^(k+1) || pi^k)."""
        self._require_entropy("I")
        gain = ((self.pi.next - self.pi) * self.A).sum()
        if not is_traced(self.entropy) and not self.entropy:
            return gain
        return gain - self._if_entropy(lambda q: q.tau * q.kl_forward)

    @_table
    def J(self) -> Term:
        """The best possible improvement: max_a A^k, or tau KL(pi^k || softmax(Q^k / tau))."""
        self._require_entropy("J")

        def soft(q: Quantities) -> Term:
            logits = q.log_pi + q.A / where(q.entropy, q.tau, 1)
            shifted = logits.value - logits.value.max(-1, keepdims=True)
            log = shifted - log_sum_exp(shifted)[..., None]
            greedy = namespace(log).exp(log)
            noise = logits.radius + (greedy * logits.radius).sum(-1, keepdims=True)
            return q.tau * kl(q.pi, q.log_pi, Term.of(greedy), Term(log, noise))

        hard = where(self.available, self.A, -np.inf).max()
        return where(self.entropy, self._if_entropy(soft), hard)

    def _require_entropy(self, name: str) -> None:
        if not isinstance(self.regulariser, Entropy):
            raise ValueError(f"q.{name} is defined for entropy, not {self.regulariser}")

    def _if_entropy(self, quantity: Callable[[Quantities], Term]) -> Term:
        zero = Term.of(namespace(self.e.value).zeros_like(self.e.value))
        if not is_traced(self.entropy):
            return quantity(self) if self.entropy else zero
        soft = lax.cond(
            anywhere(self.entropy), lambda: quantity(Quantities(self.run)), lambda: zero
        )
        return where(self.entropy, soft, zero)

    @cached_property
    def Lambda(self) -> Term:
        """The mean improvement under d*, divided by h."""
        return self.star(self.I) / self.h

    @cached_property
    def theta(self) -> Term:
        """1 / ||d* / rho||."""
        return 1 / (self.d_star / self.rho).norm()

    @cached_property
    def D_mu(self) -> Term:
        """||d_mu^pi* / mu||."""
        return (self.d_star_mu / self.mu).norm()

    @cached_property
    def eta_s(self) -> Term:
        """The step size that a gradient method takes in each state: eta d_mu(s) / h."""
        return self.eta * self.d_mu / self.h

    @cached_property
    def optimal(self) -> Any:
        """Which actions are optimal, without entropy."""
        return self.available & (self.A_star.value == 0)

    @cached_property
    def m(self) -> Term:
        """The largest number of optimal actions in a state."""
        return Term.of(self.optimal.sum(-1).max())

    @cached_property
    def Delta(self) -> Term:
        """The smallest |A*| of a non-optimal action; infinite if there is none."""
        return where(self.available & ~self.optimal, -self.A_star, np.inf).min().min()

    @_table
    def b(self) -> Term:
        """The mass on non-optimal actions in each state."""
        return where(self.optimal, 0, self.pi).sum()

    @_table
    def log_optimal_mass(self) -> Term:
        """log(1 - b), which keeps its digits where b is near 1."""
        return self.log_mass(self.optimal)

    @cached_property
    def kappa(self) -> Term:
        """The smallest mass that a state puts on its optimal actions at step k."""
        return self.log_optimal_mass.min().exp()

    @_table
    def log_pi_min(self) -> Term:
        """The logarithm of the smallest probability of an available action."""
        return where(self.available, self.log_pi, 0).min().min()

    @_table
    def a_hat(self) -> Term:
        """max_a |pi A| in each state."""
        return abs(self.pi * self.A).max()

    @_table
    def gradient_norm(self) -> Term:
        """The Euclidean norm of the gradient of V(mu) in the logits."""
        gradient = self.d_mu * (self.pi * self.A) / self.h
        largest = Term.of(gradient.norm().value.clip(limits()[1] ** 0.9))
        return largest * ((gradient / largest) ** 2).sum().sum() ** 0.5

    @_table
    def A_of_pi_star(self) -> Term:
        """sum_a pi* A^k in each state."""
        return (self.pi_star * self.A).sum()

    @property
    def xi(self) -> Term:
        """pi^k restricted to the optimal actions and renormalised."""
        return where(self.optimal, (self.log_pi - self.log_optimal_mass).exp(), 0)

    @cached_property
    def D_mu_of_xi(self) -> Term:
        """D_mu with xi^k as the optimal policy."""
        fixed = self.D_mu * np.ones(len(self.k.value))
        if not self.traced:
            return _D_mu_of_each_xi(self) if self.m.value > 1 else fixed
        tied = anywhere(self.m.value > 1)
        return lax.cond(tied, lambda: _D_mu_of_each_xi(Quantities(self.run)), lambda: fixed)

    @property
    @compiled
    def Q_error(self) -> Term:
        """Q* - Q^k = gamma P e; 0 at unavailable actions."""
        expected = jax.vmap(self.run.mdp.dynamics.expect)(jnp.asarray(self.e.value, float))
        error = rounded(expected).error + self.e.error.max(-1)[:, None, None]
        return where(self.available, self.gamma * Term(expected, error), 0)

    @_table
    def log_distance(self) -> Term:
        """||log pi^k - log pi*||."""
        return where(self.available, self.log_pi - self.log_pi_star, 0).norm()

    @_table
    def kl_forward(self) -> Term:
        """KL(pi^(k+1) || pi^k) in each state."""
        return kl(self.pi.next, self.log_pi.next, self.pi, self.log_pi)

    @_table
    def kl_backward(self) -> Term:
        """KL(pi^k || pi^(k+1)) in each state."""
        return kl(self.pi, self.log_pi, self.pi.next, self.log_pi.next)

    @_table
    def kl_from_star(self) -> Term:
        """KL(pi* || pi^k) in each state."""
        return kl(self.pi_star, self.log_pi_star, self.pi, self.log_pi)

    @_table
    def kl_to_star(self) -> Term:
        """KL(pi^k || pi*) in each state."""
        return kl(self.pi, self.log_pi, self.pi_star, self.log_pi_star)

    def log_mass(self, actions: Any) -> Term:
        """Return the logarithm of the mass on a set of actions in each state."""
        value = -Policy(self.pi.value, self.log_pi.value, self.log_pi.value).surprise(actions)
        outside = where(actions, 0, self.pi).sum()
        xp = namespace(value)
        inside = xp.where(actions, self.log_pi.error, 0).max(-1)
        error = xp.where(outside.value < 0.5, 2 * outside.error, inside)
        return Term(value, error + rounded(value).error)


@compiled
def _D_mu_of_each_xi(q: Quantities) -> Term:
    d = lax.map(lambda p: Iterate(q.run.mdp, Policy.of(p)).visitation, q.xi.value)
    return (visitation(q.run.mdp, d) / q.mu).norm()


def kl(p: Term, log_p: Term, q: Term, log_q: Term) -> Term:
    """Return KL(p || q) in each state."""
    first, second = (Policy(x.value, log.value, log.value) for x, log in ((p, log_p), (q, log_q)))
    terms, dp, dq = kl_terms(first, second), log_p.error, log_q.error
    slope = p.value * abs(first.finite_log - second.finite_log) * dp + abs(p.value - q.value) * dq
    error = slope + namespace(terms).maximum(p.value, q.value) * (dp + dq) ** 2 + limits()[1]
    return Term(terms, error).sum()
