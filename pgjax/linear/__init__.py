"""Solvers of the linear system of a Markov chain, and derivatives of their solutions."""
