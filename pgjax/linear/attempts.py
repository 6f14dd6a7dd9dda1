"""Provisional solvers: each is tried on a whole computation, which is repeated if it fails.

What is rarely needed still takes long to compile, and on an accelerator every branch and open loop
waits for the host. So the default solver is preceded by ones that leave those out.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from pgjax.backend import tuning
from pgjax.backend.jaxprs import is_transformed
from pgjax.backend.switch import FastPath, enabled
from pgjax.linear.automatic import Automatic, check_solver
from pgjax.linear.elimination import SAFE_SLACK, Elimination
from pgjax.linear.series import TOLERANCE, Series
from pgjax.linear.squaring import Squaring
from pgjax.linear.system import Root, Solver, System
from pgjax.model.arrays import epsilon, is_traced
from pgjax.model.control import Control
from pgjax.model.criterion import Criterion
from pgjax.model.dense import Dense
from pgjax.model.mdp import MDP
from pgjax.model.node import static
from pgjax.model.status import Status


class Provisional(Solver[Any]):
    """A solver whose caller will repeat a failed computation with another."""

    provisional = True

    solver: Solver[Any]
    control: Control = static(default=Control.OPEN)

    def choice(self, system: System) -> Solver[Any]:
        return self.solver.choice(system)

    def init(self, system: System) -> Any:
        return self.solver.init(system)

    def compute(self, system: System, state: Any, b: Array) -> tuple[Root, Any]:
        return self.solver.compute(system, state, b)


def attempts(solver: Solver[Any], sample: Callable[[], MDP]) -> list[Solver[Any]]:
    """Return the solvers to try in turn, for MDPs like a sample."""
    if type(solver) is not Automatic:
        return [solver]
    if enabled(FastPath.STRAIGHT_STEPS):
        return [*_straight(sample()), solver]
    if enabled(FastPath.PROVISIONAL) and not is_transformed():
        return _brief(sample(), solver)
    return [solver]


def may_be_mended(status: Any) -> Any:
    """Tell whether a provisional solver may have caused any of these statuses."""
    status = status if is_traced(status) else np.asarray(status)
    return ((status == int(Status.NOT_CONVERGED)) | (status == int(Status.DIVERGED))).any()


def first_sound[T: Any](compute: Callable[[Solver[Any]], T], mdp: MDP, solver: Any) -> T:
    """Compute something with a `status`, by the first of the `attempts` that succeeds."""
    solver = check_solver(solver)
    *provisional, last = [solver] if is_transformed() else attempts(solver, lambda: mdp)
    for result in map(compute, provisional):
        if not may_be_mended(result.status):
            return result
    return compute(last)


def _brief(mdp: MDP, default: Automatic) -> list[Solver[Any]]:
    """Return solvers that leave out what this model is unlikely to need. The last always works."""
    discounted = mdp.criterion is Criterion.DISCOUNTED
    mixing = discounted or mdp.criterion is Criterion.AVERAGE
    if mixing and mdp.states > tuning.DIRECT_STATES and isinstance(mdp.dynamics, Dense):
        rows = _some_rows(mdp)
        # Where the rows overlap, every chain mixes fast.
        if np.minimum(rows, rows.mean(0)).sum(1).min() > 0.5:
            return [Provisional(Series(3)), default]
    if tuning.DIRECT_STATES < mdp.states <= tuning.SLOW_STATES and _may_mix_slowly(mdp):
        default = default.replace(direct_states=tuning.SLOW_STATES)
    if not discounted or _needs_refining(mdp):
        return [default]
    return [Provisional(default.replace(direct=Elimination(refine=False))), default]


def _may_mix_slowly(mdp: MDP) -> bool:
    """Tell whether the series would mostly be abandoned for elimination."""
    if not isinstance(mdp.dynamics, Dense):
        return not mdp.horizon
    affordable = tuning.products_per_factorisation(mdp.states, mdp.states**2)
    return _products_needed(mdp) > 3 * affordable


def _straight(mdp: MDP) -> list[Solver[Any]]:
    """Return solvers with fixed counts, whose steps never wait for the host."""
    known, controls = not is_traced(mdp), (Control.HOPEFUL, Control.THOROUGH)
    if mdp.horizon:
        return [Provisional(Automatic(), control) for control in controls]
    if not isinstance(mdp.dynamics, Dense) or not (known or mdp.states <= tuning.LANE_STATES):
        return []
    if mdp.criterion is not Criterion.DISCOUNTED:
        return [Provisional(Elimination(rounds=3), control) for control in controls]
    # Each round of refinement gains eps / slack.
    refined = Elimination(rounds=3)
    quick: Solver[Any] = refined if _needs_refining(mdp) else Elimination(refine=False)
    if known and (products := _products_needed(mdp)) <= tuning.straight_products(mdp.states):
        halvings = tuning.squarings(mdp.states, products)
        quick = Series(products=math.ceil(products / 2**halvings))
        for _ in range(halvings):
            quick = Squaring(quick)
    return [Provisional(quick, Control.HOPEFUL), Provisional(refined, Control.THOROUGH)]


def _needs_refining(mdp: MDP) -> bool:
    """Tell whether elimination should be refined, as far as the model's numbers are known."""
    if not is_traced(mdp.discount) and 1 - float(mdp.discount) < SAFE_SLACK:
        return True
    if is_traced(mdp.rewards):
        return False
    # Where some states pay no more than the least reward, their values may be tiny.
    rewards = np.asarray(mdp.rewards)
    return bool((rewards.max(1) == max(rewards[rewards > -np.inf].min(), 0)).any())


def _products_needed(mdp: MDP) -> float:
    """Estimate the length of the series, with a margin.

    Rows that scatter independently about their mean give eigenvalues up to the norm of that
    scatter, by the circular law.
    """
    rows = _some_rows(mdp)
    scatter = np.sqrt(((rows - rows.mean(0)) ** 2).sum(1).mean())
    rate = max(1.5 * float(scatter), epsilon())
    return math.ceil(math.log(TOLERANCE * epsilon() / 4, rate)) if rate < 1 else math.inf


def _some_rows(mdp: MDP) -> np.ndarray:
    rows = np.asarray(mdp.dynamics.dense()).reshape(-1, mdp.states)
    return rows[np.linspace(0, len(rows) - 1, 64, dtype=int)]
