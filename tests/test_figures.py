"""The papers' figures show what they are said to show."""

import io

import numpy as np
import pytest

import pgjax as pg

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def curves(figure):
    """Render a figure, and return the lines of each panel."""
    figure.savefig(io.BytesIO(), dpi=30)
    return [[np.asarray(line.get_xydata()).T for line in ax.lines] for ax in figure.axes]


def test_entropy_pg_converges_just_below_the_local_threshold_and_not_just_above():
    mdp = pg.mdps.uniform(1, 4, 3, 0.9)
    far, (below, above), (last, beta, threshold) = curves(pg.figures.figure_1(mdp, 1.0, 3000))
    assert below[1, -1] < 1e-12 * below[1, 0]
    assert above[1, -1] > 1e3 * above[1, 0]
    assert (np.diff(far[-1][1]) < 0).all(), "every step of size beta improves"
    sizes, gaps = last
    assert sizes[0] == beta[0, 0]
    assert gaps[sizes < threshold[0, 0]][-1] < 1e-20 and gaps[sizes > threshold[0, 0]].min() > 1e-5


def test_the_local_rate_of_entropy_npg_at_the_papers_size():
    for size, panel in zip((1, 10, 100), curves(pg.figures.figure_2()), strict=True):
        (k, gap), (_, local), (_, once), (_, twice) = panel
        ratios = (gap[1:] / gap[:-1])[len(k) // 4 : 3 * len(k) // 4]
        np.testing.assert_allclose(ratios, (1 + 0.05 * size) ** -2, rtol=0.01)
        np.testing.assert_allclose(local[len(k) // 2 :], gap[len(k) // 2 :], rtol=0.05)
        np.testing.assert_allclose([once, twice], gap[0] * 0.99 ** np.outer([1, 2], k))
        assert gap[-1] < 1e-16


def test_example_5_1_is_an_equality():
    [lines] = curves(pg.figures.example_5_1())
    for size, (k, gap), (_, bound) in zip((0.25, 1, 4), lines[::2], lines[1::2], strict=True):
        np.testing.assert_allclose([gap, bound], [1 / (1 + np.exp(size * k))] * 2, rtol=1e-11)


def test_the_comparison_puts_each_run_in_its_panel():
    figure = pg.figures.comparison(pg.mdps.bandit([1, 0]), temperature=0.5, steps=1)
    plain, soft = ([gap for _, gap in panel] for panel in curves(figure))
    np.testing.assert_allclose(
        [gap[1] for gap in plain], [0, 1 / (1 + np.exp(10)), 1 / (1 + np.exp(15)), 0]
    )
    np.testing.assert_allclose([gap[0] for gap in soft], [0.5 * np.log(np.cosh(1))] * 3)
    assert len(figure.legends[0].get_texts()) == 4


@pytest.mark.slow
def test_log_linear_runs_stay_below_their_bounds():
    panels = curves(pg.figures.log_linear(steps=50))
    assert len(panels) == 3
    for (k, measured), (_, bound) in panels:
        assert k[-1] == 50 and (measured > 0).all() and (measured < bound).all()
        assert measured[-1] < measured[0]
