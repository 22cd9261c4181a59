"""Tries generated programs against CPython, and their gradients against finite differences. From `tests`:

python -m generated --first-seed 0 --programs 20000 --log generated.log
python -m generated --first-seed 417 --programs 1 --shrink
"""

import argparse
import collections
import functools
import gc
import itertools
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection

from generated.comparing import Verdict, judge
from generated.features import FEATURES
from generated.shrinking import shrink
from generated.writing import Case, write

from loopgrad.codegen import runtime
from loopgrad.codegen.llvm import cache, toolchain
from loopgrad.ir import verifier

# Processor time tells an endless loop on a busy machine too. Only the clock tells a deadlock.
MOST_CPU_SECONDS, MOST_SECONDS = 20, 180
PROGRAMS_PER_WORKER = 2000


def _serve(connection: Connection, options: argparse.Namespace) -> None:
    # No program is seen twice, so to keep its code would only cost time.
    cache.store = lambda key, code: None
    cache.compiler_digest = functools.cache(cache.compiler_digest)
    object_code = runtime.object_code
    gc.freeze()
    gc.set_threshold(100_000)
    while True:
        case, backend = connection.recv()
        verifier.after_every_step = case.seed % options.verified_every == 0
        effort = toolchain.HASTY if case.seed % options.optimized_every else None
        runtime.object_code = functools.partial(object_code, effort=effort)
        signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
        try:
            connection.send(judge(case, backend))
        except Exception as error:
            connection.send(Verdict("failed", f"the comparison raised {type(error).__name__}", traceback.format_exc()))


class Worker:
    """Judges programs in another process, which is replaced when one of them crashes it or hangs."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.process, self.options = None, options

    def judge(self, case: Case, backend: str) -> Verdict:
        if self.process is None:
            self.connection, theirs = multiprocessing.Pipe()
            serve = functools.partial(_serve, theirs, self.options)
            self.process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
            self.process.start()
            theirs.close()
        self.connection.send((case, backend))
        try:
            if self.connection.poll(MOST_SECONDS):
                return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
        code = self.process.exitcode
        self.stop()
        return Verdict("failed", "hung" if code in (None, -signal.SIGPROF) else f"crashed with status {code}")

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _failure(worker: Worker, case: Case, verdict: Verdict, options: argparse.Namespace) -> dict:
    if options.shrink:

        def still_fails(source: str) -> bool:
            return worker.judge(case._replace(source=source), options.backend)[:2] == verdict[:2]

        case = case._replace(source=shrink(case.source, still_fails))
        verdict = worker.judge(case, options.backend)
    reference = worker.judge(case, "reference").status
    return {"error": verdict.reason, "reference": reference, "detail": verdict.detail, **case._asdict()}


def _options(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--programs", type=int, help="how many to try; 1000 if there is no time limit either")
    parser.add_argument("--seconds", type=float, help="start no program after this long")
    parser.add_argument("--backend", default="native")
    parser.add_argument(
        "--without", nargs="+", default=[], choices=FEATURES, metavar="FEATURE", help=" ".join(FEATURES)
    )
    parser.add_argument(
        "--optimized-every", type=int, default=1, metavar="N", help="spare LLVM's optimiser for the rest"
    )
    parser.add_argument(
        "--verified-every", type=int, default=3, metavar="N", help="spare the IR's verifier for the rest"
    )
    parser.add_argument("--shrink", action="store_true", help="make each failing program as small as possible")
    parser.add_argument("--log", default=os.devnull, help="gets a line of JSON for each failure and one for the batch")
    parser.add_argument("--label", default="", help="is put in each line of the log, to tell the version")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> int:
    options, start = _options(arguments), time.monotonic()
    worker, allowed = Worker(options), FEATURES.keys() - options.without
    statuses, refusals, slopes = collections.Counter(), collections.Counter(), 0

    def log(**entry: object) -> None:
        with open(options.log, "a") as file:
            print(json.dumps({"label": options.label, **entry}), file=file)

    count = options.programs if options.programs is not None or options.seconds else 1000
    for seed in itertools.islice(itertools.count(options.first_seed), count):
        case = write(seed, allowed)
        verdict = worker.judge(case, options.backend)
        statuses[verdict.status] += 1
        slopes += verdict.slopes > 0
        if verdict.status == "refused":
            refusals[verdict.reason] += 1
        elif verdict.status == "failed":
            failure = _failure(worker, case, verdict, options)
            log(**failure)
            print("seed {seed} {features}: {error} (reference: {reference})\n{detail}\n{source}".format(**failure))
        if statuses.total() % PROGRAMS_PER_WORKER == 0:
            worker.stop()
        if options.seconds and time.monotonic() - start > options.seconds:
            break
    worker.stop()
    batch = {"first_seed": options.first_seed, "programs": statuses.total(), **statuses, "with_slopes": slopes}
    batch["cpu_seconds"] = round(sum(os.times()[:4]), 1)
    log(**batch, optimized_every=options.optimized_every, without=options.without, refusals=refusals)
    print(batch)
    return int(statuses["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
