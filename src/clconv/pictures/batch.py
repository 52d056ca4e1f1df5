"""Runs jobs side by side, since decoding and encoding take far longer than the blur."""

import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from typing import NamedTuple

from clconv.core.errors import Error, FileError, OutOfMemoryError, UnsupportedError
from clconv.pictures import DEFAULT_MAX_PIXELS, formats
from clconv.pictures.blurring import Blur
from clconv.pictures.jobs import Job, identity
from clconv.pictures.model import Reading
from clconv.runtime.threads import ThreadPool

_MAX_WORKERS = 4


class Outcome(NamedTuple):
    job: Job
    notes: list[str]
    error: Error | None = None


@dataclass
class Batch:
    blur: Blur
    max_pixels: int
    advance: Callable[[float], None]  # takes a share of one file
    _stopping: threading.Event = field(default_factory=threading.Event)
    _written: set[object] = field(default_factory=set)

    def run(self, jobs: list[Job]) -> Generator[Outcome, None, None]:
        """Yields outcomes in order. An error that every file would meet is raised instead.

        Closing it, or Ctrl-C, abandons the files in hand and waits for any that are being written.
        """
        # Names that differ only in case may be one file, which shows only once the first is written.
        may_collide = len({job.target.name.casefold() for job in jobs}) < len(jobs)
        in_turn = may_collide or self.max_pixels > DEFAULT_MAX_PIXELS
        pool = ThreadPool(1 if in_turn else min(_MAX_WORKERS, os.cpu_count() or 1))
        try:
            yield from pool.map(self._attempt, jobs)
        finally:
            self._stopping.set()
            pool.shutdown(cancel_futures=True)

    def _attempt(self, job: Job) -> Outcome:
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            if self._stopping.is_set():
                raise CancelledError
            done += share
            self.advance(share)

        try:
            return Outcome(job, self._convert(job, advance))
        except (FileError, OutOfMemoryError, UnsupportedError) as error:
            return Outcome(job, [], error)
        except MemoryError:
            return Outcome(job, [], OutOfMemoryError("there is not enough memory for it"))
        finally:
            self.advance(1 - done)

    def _convert(self, job: Job, advance: Callable[[float], None]) -> list[str]:
        if identity(job.target) in self._written:
            raise FileError(f"another input has just been written to {job.target}")
        format = job.format or formats.by_content(job.source)
        format.codec()  # a missing extra shows before any work is done
        picture = formats.read(
            job.source, Reading(self.max_pixels, self.blur.in_depth, format is not formats.NPY)
        )
        if formats.by_suffix(job.target) not in (format, None):
            picture.note(f"despite its name it is a {format.name} file, and so is the output")
        advance(0.25)
        self.blur.apply(picture, lambda share: advance(share / 2))
        formats.write(picture, job.target, format)
        self._written.add(identity(job.target))
        return picture.notes
