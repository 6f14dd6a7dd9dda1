"""The optimal values and policy, by Newton's method on the Bellman equation."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pgjax.backend.batching import anywhere
from pgjax.evaluation.bellman import best_policy, soft_maximum
from pgjax.linear.automatic import Solver, is_matrix_free
from pgjax.linear.implicit import implicit
from pgjax.linear.series import System, approach
from pgjax.model import checks
from pgjax.model.arrays import Scalar, epsilon
from pgjax.model.mdp import MDP, Names, check_mdp
from pgjax.model.node import Node, static
from pgjax.model.policy import Policy
from pgjax.model.status import status_of
from pgjax.model.transitions import Chain

if TYPE_CHECKING:
    import pandas

# A large sparse model improves its policy after at most this many products with its chain.
_SWEEPS = 48


class Solution(Node):
    """The optimum of an MDP. With a temperature, everything is regularised.

    Attributes:
        v: V*, shaped (S,).
        q: Q* = r + gamma P V*, shaped (S, A); `-inf` at unavailable actions.
        centred_q: Q* - V*. Without entropy this is A*, with ties exactly 0; with entropy it is
            tau log pi*.
        policy: An optimal policy. Without entropy it takes the first best action.
        log_policy: Its logarithm.
        optimal_actions: Which actions maximise Q*, up to rounding, shaped (S, A).
        action_gap: The least shortfall of Q* among the other available actions; infinite if
            there is none.
        status: A `Status` code.
    """

    v: Array
    q: Array
    centred_q: Array
    policy: Array
    log_policy: Array
    optimal_actions: Array
    action_gap: Array
    status: Array
    names: Names = static()

    @property
    def distribution(self) -> Policy:
        """The optimal policy as a `Policy`."""
        return Policy(self.policy, self.log_policy, self.log_policy)

    def table(self) -> "pandas.DataFrame":
        """Return each state's value and likeliest action, under the model's own names."""
        import pandas

        policy = np.asarray(self.policy)
        states = self.names.states or range(len(policy))
        actions = pandas.Index(self.names.actions or range(policy.shape[1]))[policy.argmax(-1)]
        columns = {"value": np.asarray(self.v), "action": actions, "probability": policy.max(-1)}
        return pandas.DataFrame(columns, index=pandas.Index(states, name="state"))


def solve(mdp: MDP, temperature: Scalar = 0.0, *, tolerance: Scalar = 0.0) -> Solution:
    """Find the optimal values and an optimal policy.

    V*(s) = max_a Q*(s, a), or tau log sum_a exp(Q*(s, a) / tau) with entropy.

    Args:
        mdp: The MDP.
        temperature: The weight tau of the entropy bonus.
        tolerance: An absolute error in the values that is good enough. The default asks for
            rounding level; a larger one saves time on large sparse models.

    Examples:
        >>> pg.solve(pg.mdps.forest()).v.round(3).tolist()
        [26.244, 29.484, 33.484]
    """
    temperature = checks.non_negative("temperature", temperature)
    return optimum_of(check_mdp(mdp), temperature, checks.non_negative("tolerance", tolerance))


@jax.jit
def optimum_of(mdp: MDP, temperature: Scalar, tolerance: Scalar = 0.0) -> Solution:
    """Do the work of `solve` on valid arguments."""
    fixed, tau, tolerance = lax.stop_gradient((mdp, jnp.asarray(temperature), tolerance))
    found = _search(fixed, tau, tolerance)
    v = found.base + found.correction
    shortfall = found.residual.max(-1, keepdims=True) - found.residual
    size = abs(v) + abs(found.correction)
    # The values of a large model are accurate relative to the largest of them.
    large = _is_large(mdp)
    ahead, uncertainty = (
        (size.max(), 2 * found.error) if large else (fixed.dynamics.expect(size), 0)
    )
    rounding = 2 * epsilon() * (abs(fixed.rewards) + ahead + size[:, None])
    tied = (shortfall <= rounding + uncertainty) & mdp.available
    # An action within (1 - gamma) times rounding of the best costs the values no digit.
    choice = _first((shortfall <= fixed.complement * rounding) & mdp.available).astype(int)
    centred = jnp.where(
        tau > 0, found.residual - found.best[:, None], jnp.where(tied, 0, -shortfall)
    )

    chain = fixed.dynamics.under(best_policy(centred, tau, choice).probabilities)
    v = implicit(_bellman_error, (mdp, temperature, choice), v, Solver.of(mdp, chain))
    centred = _with_derivative(centred, mdp, temperature, choice, v)
    policy, log_policy = lax.cond(
        anywhere(tau > 0),
        lambda: best_policy(centred, temperature, choice)[:2],
        lambda: _certain(choice, mdp.actions),
    )
    return Solution(
        v=v,
        q=v[:, None] + centred,
        centred_q=centred,
        policy=policy,
        log_policy=log_policy,
        optimal_actions=tied,
        action_gap=jnp.where(tied, jnp.inf, centred.max(-1, keepdims=True) - centred).min(),
        status=status_of(v, found.done),
        names=mdp.names,
    )


def _first(marked: Array, start: Array | int = 0) -> Array:
    """Return each state's first marked action, counting in a circle from `start`."""
    actions = marked.shape[1]
    rank = (jnp.arange(actions, dtype=jnp.int32) - start) % actions
    return (jnp.where(marked, rank[None], actions).min(-1) + start) % actions


def _certain(choice: Array, actions: int) -> tuple[Array, Array]:
    """Return the policy that takes the chosen actions, and its logarithm."""
    taken = jnp.arange(actions)[None] == choice[:, None]
    return taken.astype(float), jnp.where(taken, 0, -jnp.inf).astype(float)


def _bellman_error(parameters: tuple[MDP, Scalar, Array], v: Array) -> Array:
    mdp, temperature, choice = parameters
    q = mdp.rewards + mdp.discount * mdp.dynamics.expect(v)
    return soft_maximum(q, temperature, choice) - v


@jax.custom_jvp
def _with_derivative(centred: Array, mdp: MDP, tau: Scalar, choice: Array, v: Array) -> Array:
    """Return the accurate Q* - V*, with the derivative of its plain formula."""
    return centred


@_with_derivative.defjvp
def _centred_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    def plain(mdp: MDP, tau: Scalar, choice: Array, v: Array) -> Array:
        q = mdp.rewards + mdp.discount * mdp.dynamics.expect(v)
        return jnp.where(mdp.available, q - soft_maximum(q, tau, choice)[:, None], 0)

    return _with_derivative(*primals), jax.jvp(plain, primals[1:], tangents[1:])[1]


class _Search(NamedTuple):
    """The values are `base + correction`, and `residual` is Q - V at those values."""

    base: Array
    correction: Array
    residual: Array
    best: Array  # the soft maximum of the residual: the Bellman error
    error: Array  # a bound on the error of the values
    done: Array
    turns: Array


def _is_large(mdp: MDP) -> bool:
    return is_matrix_free(mdp.states, mdp.dynamics.size)


def _search(mdp: MDP, tau: Array, tolerance: Scalar) -> _Search:
    """Run policy iteration on corrections, so that its progress has no floor of rounding.

    The first pass finds half of the digits. The second starts from the true residual of those
    values, which verifies them, and finds the rest.
    """
    h, eps, large = mdp.complement, epsilon(), _is_large(mdp)
    limit = 200 + mdp.rewards.size + (jnp.minimum(8 / h, 1e6).astype(jnp.int32) if large else 0)

    def shaped(rewards: Array, v: Array) -> Array:
        return rewards + (mdp.discount * mdp.dynamics.drift(v) - h * v[:, None])

    def one_pass(last: Array, previous: _Search) -> _Search:
        base = previous.base + previous.correction

        def allowed(correction: Array) -> Array:
            size = abs(base + correction)
            fine = 4 * eps * (size.max() if large else size + eps * size.max())
            # A tolerance far above rounding is met in the first pass; the second only verifies it.
            coarse = jnp.where(h * tolerance > 256 * eps * size.max(), 0, eps**0.5 * size.max())
            return jnp.where(last > 0, fine, coarse) + 4 * eps * tau / h + tolerance

        def judged(correction: Array, residual: Array, turns: Array) -> _Search:
            best = lax.cond(
                anywhere(tau > 0), lambda: soft_maximum(residual, tau), lambda: residual.max(-1)
            )
            done = ~(abs(best) > h * allowed(correction)).any()
            return _Search(base, correction, residual, best, abs(best).max() / h, done, turns)

        def improve(search: _Search) -> _Search:
            if large:
                # As the policy settles, each turn is worth a more accurate evaluation.
                share = jnp.where(last > 0, 0, 0.25 ** (search.turns.astype(h.dtype) + 1))
                wanted = jnp.maximum(share * search.error, allowed(search.correction) / 2)
                step = _partial_step(mdp, tau, search, wanted)
            else:
                step = _newton_step(mdp, tau, search)
            return judged(search.correction + step, shaped(search.residual, step), search.turns + 1)

        residual = lax.cond(last > 0, lambda: shaped(mdp.rewards, base), lambda: mdp.rewards)
        start = judged(jnp.zeros_like(base), residual, jnp.int32(0))
        return lax.while_loop(lambda s: anywhere(~s.done & (s.turns < limit)), improve, start)

    zero = jnp.zeros(mdp.states)
    blank = _Search(zero, zero, mdp.rewards, zero, zero[0], jnp.array(False), jnp.int32(0))
    return lax.fori_loop(0, 2, one_pass, blank)


def _spread_policy(search: _Search, tau: Array) -> Array:
    """Return the greedy policy. It shares ties, so that distant rewards are felt at once."""
    below = search.residual - search.residual.max(-1, keepdims=True)
    return Policy.softmax(jnp.where(below == 0, 0, below / tau)).probabilities


def _newton_step(mdp: MDP, tau: Array, search: _Search) -> Array:
    chain = mdp.dynamics.under(_spread_policy(search, tau))
    return Solver.of(mdp, chain).solve(search.best)[0]


def _partial_step(mdp: MDP, tau: Array, search: _Search, wanted: Array) -> Array:
    def sweep(chain: Chain) -> Array:
        return approach(System(chain, mdp.discount, mdp.complement), search.best, wanted, _SWEEPS)

    def greedy() -> Array:
        # States that no reward has reached yet have ties. They copy the state that gains most,
        # which lies where rewards are arriving, so that those spread with every product.
        lead = lax.argmax(search.residual[search.best.argmax()], 0, jnp.int32)
        return _first(search.residual == search.best[:, None], lead)

    return lax.cond(
        anywhere(tau > 0),
        lambda: sweep(mdp.dynamics.under(_spread_policy(search, tau))),
        lambda: sweep(mdp.dynamics.taking(greedy())),
    )
