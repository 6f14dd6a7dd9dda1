"""Compile for an H100 on a machine with no GPU, and count what a program's loops launch.

It needs the extra `h100`, JAX_PLATFORMS=cpu and JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1, but no driver.
"""

import math
import re
from collections import Counter

import jax
from jax.experimental import topologies

SPECIFICATION = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84929347584
  cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 9 patch: 0 }
"""


def compile_for_h100(function, *arguments, options=None):
    """Return the compiled program. Only the arguments' shapes and types matter."""
    [device] = topologies.get_topology_desc(
        platform="cuda", target_config=SPECIFICATION, topology="1x1x1"
    ).devices
    placed = jax.sharding.make_single_device_sharding(device)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placed), arguments
    )
    return jax.jit(function).lower(*shapes).compile(options)


class Listing:
    """The optimised HLO of a GPU program."""

    def __init__(self, program):
        self.text = program.as_text()
        found = re.findall(r"^(?:ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", self.text, re.S | re.M)
        self.bodies = {name: body.splitlines() for name, body in found}
        self.entry = re.search(r"^ENTRY %(\S+)", self.text, re.M)[1]

    def loop(self, turns):
        """Name the body of the program's one outermost loop with this many turns."""
        [line] = [line for line in self.bodies[self.entry] if _turns(line) == turns]
        return _body(line)

    def count(self, name):
        """Count the kernels, branches and open loops in one pass, and the bytes that it moves.

        An open loop makes the host wait on every turn; here it counts as one turn. Of a branch,
        the side with the fewest kernels counts. Each kernel is taken to touch all of its operands.
        """
        total, sizes = Counter(kernels=0, branches=0, waits=0, bytes=0), {}
        for line in self.bodies[name]:
            variable, kind, operation, operands = _INSTRUCTION.match(line).groups()
            sizes[variable] = _bytes(kind)
            if operation in ("fusion", "custom-call", "copy", "sort"):
                touched = [sizes[x] for x in (variable, *set(re.findall(r"%([\w.-]+)", operands)))]
                # An update in place touches only its slice of the history.
                in_place = "dynamic_update_slice" in variable.replace("-", "_")
                total.update(kernels=1, bytes=0 if in_place else sum(touched))
            elif operation == "while":
                turns = _turns(line)
                total.update({k: n * (turns or 1) for k, n in self.count(_body(line)).items()})
                total.update(waits=turns is None)
            elif operation == "conditional":
                named = re.search(r"branch_computations=\{.*?\}|true_computation=\S+ \S+", line)[0]
                sides = map(self.count, re.findall(r"%([\w.-]+)", named))
                total.update(min(sides, key=lambda side: side["kernels"]), branches=1)
            elif operation == "call":
                total.update(self.count(re.search(r"to_apply=%([\w.-]+)", line)[1]))
        return total

    def racing_scatters(self):
        """Return the scatters in which several threads may write to one place."""
        return [
            x for x in re.findall(r".* scatter\(.*", self.text) if "unique_indices=true" not in x
        ]


_INSTRUCTION = re.compile(r"\s*(?:ROOT )?%(\S+) = (.*?) ([\w-]+)\((.*?)\)(?:,|$)")


def _bytes(kind):
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", kind)
    return sum(
        int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(","))))
        for bits, shape in arrays
    )


def _turns(line):
    known = re.search(r' while\(.*known_trip_count":\{"n":"(\d+)', line)
    return known and int(known[1])


def _body(line):
    return re.search(r"body=%([\w.-]+)", line)[1]
