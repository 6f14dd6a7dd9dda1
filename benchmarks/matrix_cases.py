"""Draw an ordinary call from a seed, make it, and compare its results with NumPy's."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matrix_reference import MOMENTUM, Model, Run, history

import pgjax as pg

# The reference's errors, in units of rounding, and the multiple of their effect that may be seen.
ROUNDING, MARGIN = 16, 4
# Once rounding can move a probability this far, the rest of the run is not compared.
UNDECIDED = 0.02


class HeavyBall(pg.Method):
    """NPG with momentum."""

    step_size: float
    temperature: float

    def init(self, mdp, start, key):
        logits = super().init(mdp, start, key)
        return logits, jnp.zeros_like(logits)

    def policy(self, state, mdp):
        return pg.Policy.softmax(state[0], mdp.available)

    def step(self, state, at):
        eta, velocity = self.eta(at), MOMENTUM * state[1] + at.advantage
        return state[0] + eta / (1 + eta * self.temperature) * velocity, velocity


METHODS = {
    "ProjectedPG": lambda eta, tau, phi: pg.ProjectedPG(eta),
    "SoftmaxPG": lambda eta, tau, phi: pg.SoftmaxPG(eta, tau),
    "NaturalPG": lambda eta, tau, phi: pg.NaturalPG(eta, tau),
    "PolicyIteration": lambda eta, tau, phi: pg.PolicyIteration(tau),
    "MirrorDescent, KL": lambda eta, tau, phi: pg.MirrorDescent(eta, tau),
    "MirrorDescent, Euclidean": lambda eta, tau, phi: pg.MirrorDescent(eta, tau, pg.Euclidean()),
    "GradientAscent": lambda eta, tau, phi: pg.GradientAscent(
        optax.sgd(eta, MOMENTUM), temperature=tau
    ),
    "LogLinearNPG": lambda eta, tau, phi: pg.LogLinearNPG(phi, eta, tau),
    "QNPG": lambda eta, tau, phi: pg.QNPG(phi, eta, tau),
    "a user's own": lambda eta, tau, phi: HeavyBall(eta, tau),
}
METRICS = (
    "gap", "value", "sup_gap", "non_optimal_mass", "kl", "gradient_norm", "min_probability",
    "policy", "values", "step_size",
)  # fmt: skip


class Case(NamedTuple):
    """One call. Either the step sizes (QNPG's radii) or the temperatures are a single number."""

    number: int
    call: str
    method: str
    precision: str
    states: int
    actions: int
    sparse: bool
    masked: bool
    discount: float
    mdps: int
    step_sizes: list[float]
    temperatures: list[float]
    seeds: list[int]
    init: str
    steps: int
    record: list[str]
    save_at: list[int] | None

    @property
    def settings(self):
        return list(itertools.product(self.step_sizes, self.temperatures))


def draw(number):
    """Return the case that a seed stands for. Any ten in a row have every method."""
    random = np.random.default_rng(number)

    def pick(*options):
        return options[random.integers(len(options))]

    def size(most):
        return int(pick(random.integers(1, most + 1), (most + 1) ** random.random()))

    def spread(low, high, count):
        return sorted({float(f"{x:.3g}") for x in low * (high / low) ** random.random(count)})

    def some(options, most):
        return random.choice(options, size(most), replace=False).tolist()

    method, call = list(METHODS)[number % len(METHODS)], pick("run", "sweep", "sweep", "vmap")
    most, sparse, steps = 1 if call == "run" else 9, pick(True, False, False), size(8)
    count, tempered = size(most), pick(True, False, False)
    tempered = (tempered or method == "PolicyIteration") and method != "ProjectedPG"
    low, high = {"LogLinearNPG": (0.03, 1), "QNPG": (0.3, 100)}.get(method, (0.03, 30))
    temperatures = spread(0.3 if method == "QNPG" else 0.01, 1, count if tempered else 1)
    if method == "ProjectedPG" or (method != "QNPG" and pick(True, False)):
        temperatures[0] = 0.0
    # A log-linear policy starts from theta = 0.
    init = "uniform" if method in ("LogLinearNPG", "QNPG") else pick("uniform", "given", "random")
    record = some(METRICS[:-1] if method == "GradientAscent" else METRICS, 4)
    save_at = pick(None, sorted(some(steps + 1, steps)))
    if init == "random":  # The reference needs the starts that were drawn.
        record, save_at = sorted({*record, "policy"}), save_at and sorted({0, *save_at})
    return Case(
        number, call, method, pick("float32", "float64"),
        int(random.integers(97, 131)) if sparse else size(130), size(12), sparse,
        pick(True, False, False, False), pick(0.0, 0.5, 0.8, 0.9, 0.9, 0.95, 0.99, 0.99),
        size(most), spread(low, high, 1 if tempered else count), temperatures, some(1000, most),
        init, steps, record, save_at,
    )  # fmt: skip


def build(case):
    """Return the case's models for NumPy and for pgjax, and the policy that is not random."""
    random = np.random.default_rng([case.number, 1])
    states, actions = shape = case.states, case.actions
    available = random.random(shape) >= 0.3 * case.masked
    available[np.arange(states), random.integers(actions, size=states)] = True
    start = available * (random.uniform(0.1, 1, shape) if case.init == "given" else 1)
    initial, rho = random.dirichlet(np.full(states, 5), 2)
    features = random.normal(size=(*shape, dimension := random.integers(1, 7))) / dimension**0.5
    width, offset = random.integers(1, 7), random.choice([0, 0, -0.5, -2])
    models, mdps = [], []
    for _ in range(case.mdps):
        rewards = np.where(available, random.random(shape) + offset, -np.inf)
        if case.sparse:
            successors = random.integers(states, size=(*shape, width))
            chances = random.dirichlet(np.ones(width), shape)
            transitions = np.einsum("sab,sabt->sat", chances, np.eye(states)[successors])
            mdp = pg.MDP.from_successors(successors, chances, rewards, case.discount, initial)
        else:
            transitions = random.dirichlet(np.full(states, random.choice([0.1, 1])), shape)
            mdp = pg.MDP(transitions, rewards, case.discount, initial)
        stored = sum(leaf.size for leaf in jax.tree.leaves(mdp))
        assert (stored < transitions.size) == case.sparse, f"{mdp} holds {stored} numbers"
        models.append(Model(transitions, rewards, case.discount, initial, rho, features))
        mdps.append(mdp)
    return models, mdps, start / start.sum(-1, keepdims=True)


def call(case, mdps, model, start):
    """Return the status and the metrics, with the axes (mdp, setting, seed, ...)."""
    options = {"record": case.record, "save_at": case.save_at, "rho": model.rho}
    options["init"] = start if case.init == "given" else case.init
    tempered = len(case.temperatures) > 1
    settings = case.temperatures if tempered else case.step_sizes

    def method(setting):
        eta, tau = (case.step_sizes[0], setting) if tempered else (setting, case.temperatures[0])
        return METHODS[case.method](eta, tau, model.features)

    def run(mdp, setting, seed):
        result = pg.run(mdp, method(setting), case.steps, key=seed, **options)
        return result.history | {"status": result.status}

    if case.call == "run":
        found = run(mdps[0], settings[0], case.seeds[0])
        return {name: np.array(x)[None, None, None] for name, x in found.items()}
    if case.call == "sweep":
        grid = {"setting": settings}
        found = pg.sweep(mdps, method, case.steps, grid=grid, seeds=case.seeds, **options)
    else:
        for axes in (None, None, 0), (None, 0, None), (0, None, None):
            run = jax.vmap(run, axes)
        batch = jax.tree.map(lambda *leaves: np.stack(leaves), *mdps)
        found = jax.jit(run)(batch, np.array(settings), np.array(case.seeds))
    return {name: np.array(found[name]) for name in found}


class Agreement(NamedTuple):
    """How many numbers were compared and skipped, and the largest error over its tolerance."""

    compared: int
    skipped: int
    worst: float


def compare(case, models, start, found):
    """Raise an AssertionError unless every result is right to within what rounding explains."""
    kind, starts = np.finfo(case.precision), start[None]
    saved = case.save_at or list(range(case.steps + 1))
    assert set(found) == {"status", *case.record}, f"the results are {list(found)}"
    if case.init == "random":
        starts = found["policy"][0, 0, :, 0].astype(float)
        distinct = len(case.seeds) if ((start > 0).sum(-1) > 1).any() else 1
        assert len(np.unique(starts.round(6), axis=0)) == distinct, "seeds share a start"
    # The second term is the error of the reference's own linear solves.
    rounding = ROUNDING * (float(kind.eps) + np.finfo(float).eps / (1 - case.discount))
    compared, skipped, worst = 0, 0, 0.0
    for (i, model), (j, setting) in itertools.product(enumerate(models), enumerate(case.settings)):
        run = Run(model, case.method, *setting, starts, rounding)
        copies, where = history(run, case.steps, {"policy", *case.record}), f"mdp {i}, setting {j}"
        moved = abs(copies["policy"] - copies["policy"][0]).max((0, 3, 4))
        decided = np.logical_and.accumulate(moved < UNDECIDED, axis=1)
        status = found["status"][i, j]
        if case.method in ("LogLinearNPG", "QNPG"):
            # A Gram matrix may lose actions this unlikely, provided that the status says so.
            least = copies["policy"][0][..., model.rewards > -np.inf].min((1, 2))
            decided = decided & ~((status == pg.Status.IMPRECISE) & (least < kind.eps))[:, None]
        assert ((status == pg.Status.OK) | ~decided[:, -1]).all(), f"{where}: status {status}"
        for name in case.record:
            ours, theirs = found[name][i, j], copies[name][:, :, saved]
            exact, own = theirs[0], tuple(range(2, ours.ndim))
            assert ours.dtype == kind.dtype, f"{name} is {ours.dtype}"
            assert ours.shape == (len(case.seeds), *exact.shape[1:]), f"{name} is {ours.shape}"
            effect = np.where(theirs == exact, 0, abs(theirs - exact)).max(0)
            effect += rounding * np.where(np.isfinite(exact), abs(exact), 0)
            tolerance = MARGIN * effect.max(own, keepdims=True) + kind.tiny / kind.eps
            judged = np.expand_dims(decided[:, saved], own) & np.isfinite(tolerance)
            judged = np.broadcast_to(judged, ours.shape)
            share = np.where(judged & (ours != exact), abs(ours - exact) / tolerance, 0)
            at = tuple(map(int, np.unravel_index(share.argmax(), share.shape)))
            assert share[at] <= 1, (
                f"{where}: {name} at (seed, step, ...) = {at} is {ours[at]}, not "
                f"{np.broadcast_to(exact, ours.shape)[at]}: {share[at]:.3g} times the tolerance"
            )
            compared, skipped = compared + int(judged.sum()), skipped + int((~judged).sum())
            worst = max(worst, float(share[at]))
    return Agreement(compared, skipped, worst)


def check(number):
    """Run one case. It sets JAX's precision for the whole process."""
    case = draw(number)
    jax.config.update("jax_enable_x64", case.precision == "float64")
    models, mdps, start = build(case)
    found = call(case, mdps, models[0], start)
    with np.errstate(all="ignore"):
        return compare(case, models, start, found)
