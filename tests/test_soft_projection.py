"""The projection with an entropy bonus, against 60-digit arithmetic."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import pgjax as pg
from pgjax.model.control import Control
from pgjax.model.soft_projection import project_softly
from pgjax.model.special import log_omega


@jax.jit
def project(point, weight, guess):
    offered = jnp.ones(point.shape, bool)
    return project_softly(point, weight, pg.Policy.of(guess), offered, Control.OPEN)


def exact(point, weight):
    with mpmath.workdps(60):
        w, top = mpmath.mpf(float(weight)), float(point.max())
        low, high = mpmath.mpf(-1), w * len(point)
        for _ in range(110):
            level = (low + high) / 2
            shifts = [mpmath.mpf(float(x)) - top - level for x in point]
            p = [w * mpmath.lambertw(mpmath.exp(x / w) / w) for x in shifts]
            low, high = (level, high) if sum(p) > 1 else (low, level)
        return np.array(p, float)


@pytest.mark.parametrize("weight", [1e-15, 1e-6, 0.03, 1.0, 1e4, 1e12])
def test_every_guess_leads_to_the_exact_projection(weight):
    random = np.random.default_rng(0)
    point = np.float32(random.normal(size=7) * max(weight, 0.3))
    expected = exact(point, weight)
    for guess in np.full(7, 1 / 7), np.eye(7)[point.argmin()], expected:
        for kind in np.float32, np.float64:
            with jax.enable_x64(kind is np.float64):
                found = np.exp(project(kind(point), kind(weight), kind(guess)))
            assert_allclose(found, expected, rtol=0, atol=100 * np.finfo(kind).eps)


def test_two_derivatives():
    point, guess = np.random.default_rng(0).normal(size=(2, 4)), np.full((2, 4), 0.25)
    check_grads(lambda *x: project(*x, guess), (point, np.float64(0.3)), 2)


def test_log_omega():
    x = np.r_[-1e30, -800, np.linspace(-25, 25, 201), 1e3, 1e30, 1e300]
    with mpmath.workdps(40):
        expected = [float(mpmath.log(mpmath.lambertw(mpmath.exp(float(y))))) for y in x]
    assert_allclose(jax.jit(log_omega)(x), expected, rtol=1e-15, atol=3e-16)
