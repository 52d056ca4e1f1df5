"""Prepares each network in a process of its own, since compiling takes minutes, and then times one at a time."""

import multiprocessing
import traceback

import clconv


def measured_rows(prepare, names, device, options):
    """A row for each network. That of one which failed has only its name and the `failure`.

    `prepare(name, device, options, autotuning)` returns the function that gives the row. It holds the lock
    `autotuning` while a peer chooses its kernels by timing them.
    """
    context, index = multiprocessing.get_context("spawn"), clconv.devices().index(device)
    autotuning, workers = context.Lock(), {}
    for name in names:
        workers[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(prepare, name, index, options, autotuning, theirs)).start()
        theirs.close()
    failures = {name: pipe.recv() for name, pipe in workers.items()}
    for name, pipe in workers.items():
        if not failures[name]:
            pipe.send("measure")
        yield {"network": name} | (failures[name] or pipe.recv())
    for pipe in workers.values():  # only now, since a process that ends disturbs the GPU
        pipe.close()


def _serve(prepare, name, index, options, autotuning, pipe):
    try:
        measure = prepare(name, clconv.device(index), options, autotuning)
        pipe.send(None)
        pipe.recv()
        pipe.send(measure())
    except Exception:  # the other networks go on
        pipe.send({"failure": traceback.format_exc()})
    pipe.poll(None)
