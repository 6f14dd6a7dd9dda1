"""Shared test settings: 64-bit mode, and strict promotion of ranks and types."""

import gc
import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgjax as pg
from pgjax.backend import programs

os.environ["MPLBACKEND"] = "agg"
# Several processes share one GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

gc.set_threshold(100_000, 20, 20)
_tests = itertools.count(1)


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace):
    doctest_namespace.update(pg=pg, jax=jax, jnp=jnp, np=np)


@pytest.fixture(autouse=True)
def _release_programs():
    """Keep the programs of all tests from using up the process's memory mappings."""
    if next(_tests) % 100 == 0:
        programs.clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield
