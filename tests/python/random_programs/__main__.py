"""Runs random programs, and prints each result as it comes."""

import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock

from random_programs.workers import FAULTS, OUTCOMES, Worker


def programs(text):
    if text.endswith(".py"):
        return [text]
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser("python -m random_programs", description=__doc__)
    add = parser.add_argument
    add("programs", nargs="+", type=programs, help="SEED, FIRST:END or FILE.py")
    add("--jobs", type=int, default=1, help="processes at once")
    add("--results", type=Path, help="a file to append a line of JSON to for each program")
    add("--show", action="store_true", help="only print the programs")
    options = parser.parse_args()
    waiting = iter([program for group in options.programs for program in group])
    if options.show:
        with Worker() as worker:
            print(*map(worker.source_of, waiting), sep="\n\n", end="")
        return 0
    counts, lock = Counter(), Lock()

    def work():
        with Worker() as worker:
            for result in map(worker.run, waiting):
                with lock:
                    counts[result.outcome] += 1
                    print(result, flush=True)
                    if options.results:
                        with options.results.open("a") as file:
                            print(json.dumps(result._asdict()), file=file)

    with ThreadPoolExecutor(options.jobs) as threads:
        try:
            for job in [threads.submit(work) for _ in range(options.jobs)]:
                job.result()
        finally:
            list(waiting)  # After Ctrl-C or an error, the other threads find nothing left.
    print(", ".join(f"{outcome}: {counts[outcome]}" for outcome in OUTCOMES))
    return int(any(counts[outcome] for outcome in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
