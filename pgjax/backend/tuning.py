"""Every number that was chosen by timing. They were measured on CPU cores with AVX2 or AVX-512."""

import enum
import math

from pgjax.backend.switch import FastPath, enabled, on_accelerator

# The doubles in a vector register.
REGISTER = 8
# Up to this many states, runs are batched across lanes; above it, matrix products are faster.
LANE_STATES = 64
# Transitions up to this size may be copied into every lane.
COPIED_ENTRIES = 2**16

# A tile of this many bytes keeps an accelerator busy for longer than its launches take.
SATURATING = 2**33

# An entry in ELL form costs as much as this many dense entries; one in COO form, this many in ELL.
GATHER_COST, COO_COST = 8, 4
# Sparse rows up to this length are read by straight-line code.
UNROLLED_ROW = 16
# Sampling reads rows up to this length whole, and longer ones by bisection.
SCANNED_ROW = 48
# It reads and writes tables up to this size whole.
SCANNED_TABLE = 32

# Chains with at most this many states are always factorised.
DIRECT_STATES = 24
# Up to this many, so are those that mix slowly.
SLOW_STATES = 128
# Sparse chains with more states than this are never made dense.
DENSE_STATES = 1024
# Matrices up to this size are inverted pivot by pivot.
UNBLOCKED_STATES = 16
# A product of matrices with up to this many terms is written out.
SMALL_PRODUCT = 2**11
# With these numbers of actions, one policy's chain is summed by straight-line code.
WRITTEN_ACTIONS = range(25, 65)
# A rough solve takes at most this many products, and checks its progress after each stride.
ROUGH_PRODUCTS, STRIDE = 48, 8

# A check does its arithmetic in NumPy, sooner than compile it, on tables of up to this size.
HOST_TABLE = 2**18

# A run of fewer steps than this is tuned for the time to compile.
BRIEF_STEPS = 1000
# A long run returns to Python, which may have been interrupted, after this many operations.
STRETCH_WORK = 2e8
# Runs shorter than this are not worth a second program.
UNINTERRUPTED_WORK = 4e9


def step_work(entries: int, table: int) -> int:
    """Estimate the operations in a step, from the sizes of the transitions and of a policy."""
    return 2 * entries + 100 * table + 1000


def dense_is_faster(states: int, entries_per_row: float) -> bool:
    """Tell whether sparse transitions are best stored as a dense array."""
    return states <= 96 or GATHER_COST * entries_per_row >= states


def is_matrix_free(states: int, entries: int) -> bool:
    """Tell whether a model is too large and too sparse for elimination."""
    return states > DENSE_STATES and entries < states**2 // 2


def products_per_factorisation(states: int, product_cost: int) -> int:
    """Return how many products with a chain cost as much as factorising it."""
    return (states + 200) * states**2 // (8 * product_cost + 8 * states)


def straight_products(states: int) -> int:
    """Return the length up to which a series is faster than elimination on an accelerator."""
    return 0 if states <= 6 else max(40, states // 8)


def squarings(states: int, products: float) -> int:
    """Return how often an accelerator should square a chain, to shorten a series."""
    return max(math.ceil(math.log2(products / 4)), 0) if states <= 128 else 0


def fits_lanes(states: int) -> bool:
    """Tell whether matrices are small enough to be batched across lanes."""
    return enabled(FastPath.LANES) and states <= (24 if on_accelerator() else LANE_STATES)


def block_size(states: int) -> int:
    """Return how many states to eliminate at once."""
    if states <= 6:
        return 1
    if states <= LANE_STATES:
        blocks = -(-states // (6 if states <= DIRECT_STATES else 10 if states <= 48 else 13))
        return -(-states // blocks)
    if states <= SLOW_STATES:
        return 16
    # Each block is compiled separately, so a few large ones serve best.
    blocks, multiple = (3, 8) if states <= 256 else (5, 16)
    return multiple * -(-states // (blocks * multiple))


def pivots_at_once(states: int) -> int:
    """Return the size of the blocks in which a pivot block is itself inverted."""
    return 8 if states <= 64 else 16 if states <= 256 else 64


class Layout(enum.Enum):
    """How the runs of a tile are batched."""

    VMAP = "by `jax.vmap`"
    LANES = "each MDP's runs across lanes"
    PAIRED_LANES = "every pair of an MDP and a run across lanes"


def layout(states: int, entries: int, mdps: int, runs: int) -> Layout:
    """Choose the layout of a tile that makes `runs` runs on each of some MDPs."""
    if not fits_lanes(states):
        return Layout.VMAP
    copyable = mdps > 1 and entries <= COPIED_ENTRIES and enabled(FastPath.PAIRED_LANES)
    if copyable and runs < REGISTER < 2 * mdps * runs:
        return Layout.PAIRED_LANES
    return Layout.LANES if runs > 2 else Layout.VMAP


def gains_from_a_batch(states: int, actions: int, several_mdps: bool, runs: int) -> bool:
    """Tell whether runs are too short to fill registers alone, or have much to share."""
    if not enabled(FastPath.SEQUENTIAL_RUNS) or states**2 * actions > 2**20:
        return True
    if states <= 32:
        return several_mdps or runs > 2
    if states <= LANE_STATES:
        return runs > REGISTER or (runs > 2 and runs * actions > 64)
    return runs > 2 and actions > 16
