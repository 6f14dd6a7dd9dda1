"""Policy evaluation and the optimum."""

from pgjax.evaluation import bellman, gradients

__all__ = ["bellman", "gradients"]
