"""Solvers of a Markov chain's linear system. Functions that solve take one as `solver`."""

from pgjax.linear.automatic import Automatic
from pgjax.linear.elimination import Elimination
from pgjax.linear.refinement import Refinement
from pgjax.linear.series import Series
from pgjax.linear.system import Root, Solver, System

__all__ = ["Automatic", "Elimination", "Refinement", "Root", "Series", "Solver", "System"]
