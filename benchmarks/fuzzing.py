"""Runs a fuzzer's numbered inputs in a child process, under a cap on CPU time and memory."""

import argparse
import itertools
import multiprocessing
import resource
import signal
import sys
import time
import warnings
from collections import Counter


def serve(pipe, make_input, run_input, kind, seconds, megabytes):
    warnings.simplefilter("ignore")
    while (number := pipe.recv()) is not None:
        source, began = make_input(kind, number), time.process_time()
        # The signal ends the process, also in the middle of native code.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            outcome = run_input(kind, source)
        except BaseException as error:
            outcome = f"finding: {error!r:.200}"
        signal.setitimer(signal.ITIMER_PROF, 0)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak >>= 20 if sys.platform == "darwin" else 10
        if peak > megabytes:
            outcome = f"finding: {peak} MB"
        pipe.send((outcome, time.process_time() - began, peak))


class Child:
    """Runs the inputs. It is replaced after a finding, and before its caches add up to one."""

    def __init__(self, *settings):
        self.pipe, theirs = multiprocessing.Pipe()
        self.megabytes = settings[-1]
        self.process = multiprocessing.Process(target=serve, args=(theirs, *settings), daemon=True)
        self.process.start()
        theirs.close()

    def run(self, number):
        self.pipe.send(number)
        try:
            return self.pipe.recv()
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            return f"finding: {'too slow' if code == -signal.SIGPROF else f'exit {code}'}", 0, 0

    def close(self):
        self.process.kill()
        self.process.join()


def fuzz(make_input, run_input, kind, numbers, options):
    counts, slowest, spent = Counter(), (0.0, None), 0.0
    settings = (make_input, run_input, kind, options.seconds, options.megabytes)
    child = Child(*settings)
    for number in numbers:
        if spent >= 60 * options.minutes:
            break
        outcome, seconds, peak = child.run(number)
        counts[outcome.partition(":")[0]] += 1
        # An input that ended the child has not said how long it took.
        slowest, spent = max(slowest, (seconds, number)), spent + (seconds or options.seconds)
        if found := outcome.startswith("finding"):
            source = make_input(kind, number)
            print(f"{kind} {number} {outcome}; {len(source)} characters: {source!a:.300}")
        if found or peak > options.megabytes // 4:
            child.close()
            child = Child(*settings)
    child.close()
    outcomes = ", ".join(f"{count} {name}" for name, count in counts.items() if name != "finding")
    print(
        f"{kind}: {counts.total()} inputs in {spent:.0f} s of CPU; {outcomes}, "
        f"{counts['finding']} findings; the slowest, {slowest[1]}, took {slowest[0]:.1f} s"
    )
    return counts["finding"]


def main(doc, kinds, make_input, run_input):
    """`run_input` returns a word for the outcome, and raises for a finding."""
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("kinds", nargs="+", choices=kinds)
    parser.add_argument("--minutes", type=float, default=10, help="of CPU time, for each kind")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the inputs to run")
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time, for one input")
    parser.add_argument("--megabytes", type=int, default=1024)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    findings = [
        fuzz(make_input, run_input, kind, options.only or itertools.count(options.first), options)
        for kind in options.kinds
    ]
    sys.exit(any(findings))
