"""Ordinary calls, drawn from seeds, against an independent NumPy program.

    python benchmarks/matrix.py --cases 300 --first 0 --workers 2

Cases run in worker processes with XLA's default flags, so an abort or a hang fails one case only.
"""

import argparse
import multiprocessing
import os
import queue
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from matrix_cases import Agreement, check, draw
from threadpoolctl import threadpool_limits


def serve(job, pipe):
    os.environ.pop("XLA_FLAGS", None)
    threadpool_limits(1, "blas")  # The workers already fill the cores.
    pipe.send("ready")
    while True:
        number = pipe.recv()
        try:
            pipe.send(job(number))
        except Exception:
            pipe.send(traceback.format_exc(limit=-3))


class Worker:
    """A process that runs cases, and is replaced when it dies or hangs."""

    def __init__(self, job=check, timeout=300):
        self.job, self.timeout, self.process = job, timeout, None

    def run(self, number):
        """Return the case's `Agreement`, or a text that says how it failed."""
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=serve, args=(self.job, theirs), daemon=True)
            self.process.start()
            theirs.close()
            self.pipe.recv()
        try:
            self.pipe.send(number)
            if self.pipe.poll(self.timeout):
                return self.pipe.recv()
            failure = f"no answer in {self.timeout:g} s"
        except (EOFError, ConnectionError):
            self.process.join(self.timeout)
            failure = f"the process died with exit code {self.process.exitcode}"
        self.close()
        return failure

    def close(self):
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def main(arguments=None, job=check):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=100, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the number of the first")
    parser.add_argument("--workers", type=int, default=2, help="how many processes")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each case")
    options = parser.parse_args(arguments)
    if min(options.cases, options.workers) < 1 or options.first < 0:
        parser.error("--cases and --workers must be at least 1, and --first at least 0")
    idle = queue.SimpleQueue()

    def attempt(number):
        worker = idle.get()
        try:
            outcome = worker.run(number)
        finally:
            idle.put(worker)
        if isinstance(outcome, Agreement):
            print(f"case {number} agrees, within {outcome.worst:.0%} of its tolerance", flush=True)
        else:
            rerun = f"python benchmarks/matrix.py --first {number} --cases 1"
            print(f"FAILED {draw(number)}\n{outcome.strip()}\nRerun: {rerun}", flush=True)
        return outcome

    with ExitStack() as stack:
        for _ in range(options.workers):
            idle.put(stack.enter_context(closing(Worker(job, options.timeout))))
        threads = stack.enter_context(ThreadPoolExecutor(options.workers))
        outcomes = list(threads.map(attempt, range(options.first, options.first + options.cases)))
    agreed = [outcome for outcome in outcomes if isinstance(outcome, Agreement)]
    print(
        f"{len(agreed)} of {options.cases} cases agree, in {sum(x.compared for x in agreed):,} "
        f"numbers; {sum(x.skipped for x in agreed):,} more depend on rounding and were skipped"
    )
    return int(len(agreed) < options.cases)


if __name__ == "__main__":
    sys.exit(main())
