"""Times a network in processes that share all of a CPU's cores, on clconv's team and on PoCL's own threads.

    python benchmarks/sharing.py [--device pocl] [--only NAME ...]

A time is the mean of a loop of runs, in the slower process. Each loop's last result is checked against onnxruntime's.
"""

import argparse
import multiprocessing
import os
import time

import numpy as np

import clconv
from networks import BOUNDS, CPU_MODELS, checked_error, model_and_input

SECONDS, ROUNDS = 0.4, 9
CASES = "alone", "two at once", "beside a busy core"


def serve(pipe, device, has_team):
    """Takes a session's arguments, and then a time for which to run it, over and over."""
    os.environ["CLCONV_TEAM"] = str(int(has_team))
    for request in iter(pipe.recv, None):
        if isinstance(request, tuple):
            model, feed = request
            session, request = clconv.onnx.InferenceSession(model, device=device), 0
        found, runs, start = session.run(None, feed), 0, time.perf_counter()
        while not runs or time.perf_counter() - start < request:
            found, runs = session.run(None, feed), runs + 1
        pipe.send(((time.perf_counter() - start) / runs, found))


def keep_busy(pipe):
    """Keeps one core busy from each odd message to the next."""
    for _ in iter(pipe.recv, None):
        while not pipe.poll():
            sum(range(100_000))
        pipe.recv()


def started(function, *arguments):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=function, args=(theirs, *arguments), daemon=True).start()
    return ours


def ask(pipes, request, expected):
    for pipe in pipes:
        pipe.send(request)
    times, results = zip(*(pipe.recv() for pipe in pipes), strict=True)
    for found in results:
        checked_error("clconv", found, expected, BOUNDS["float32"])
    return max(times)


def one_round(pair, busy, expected):
    alone, together = ask(pair[:1], SECONDS, expected), ask(pair, SECONDS, expected)
    busy.send(True)
    disturbed = ask(pair[:1], SECONDS, expected)
    busy.send(True)
    return alone, together, disturbed


def main():
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="pocl")
    parser.add_argument("--only", nargs="+", choices=CPU_MODELS, default=["ultraface", "resnet18"])
    options = parser.parse_args()
    pairs = [[started(serve, options.device, has_team) for _ in range(2)] for has_team in (True, False)]
    busy = started(keep_busy)
    onnxruntime.set_default_logger_severity(3)
    print(f"{'ms':17}{'':20}{'team':>9}{'PoCL':>9}")
    for name in options.only:
        model, x = model_and_input(name)
        peer = onnxruntime.InferenceSession(model)
        feed = {peer.get_inputs()[0].name: x}
        expected = peer.run(None, feed)
        del peer  # its threads would spin
        ask(pairs[0][:1], (model, feed), expected)  # compiles for all
        ask([pairs[0][1], *pairs[1]], (model, feed), expected)
        rounds = [[one_round(pair, busy, expected) for pair in pairs] for _ in range(ROUNDS)]
        for case, (team, pocl) in zip(CASES, np.median(rounds, 0).T * 1e3, strict=True):
            print(f"{name:17}{case:20}{team:9.2f}{pocl:9.2f}{pocl / team:6.2f}×", flush=True)
    for pipe in busy, *pairs[0], *pairs[1]:
        pipe.send(None)


if __name__ == "__main__":
    main()
