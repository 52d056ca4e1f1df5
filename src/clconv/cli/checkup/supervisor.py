"""Has worker processes check the cases side by side, which compiles on every core, and then times them one by one."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ...core.errors import ArgumentError, DeviceError
from ...runtime.threads import ThreadPool, usable_cores
from .process import Answer, Worker
from .records import Case, Outcome, Speed, Status

#: Each has a context on the device, which can take a few hundred MB of its memory.
_MOST_WORKERS = 6
_DEVICE_BYTES_FOR_A_WORKER = 2**30
#: After this many, the other cases are not run.
_MOST_HANGS = 3


class Supervisor:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: What the first worker found out, and warned of. They stay empty as far as it did not get.
        self.devices: list[dict[str, Any]] = []
        self.device: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._workers: list[Worker] = []
        self._idle: deque[Worker] = deque()
        self._lock = threading.Lock()
        self._is_stopping = False
        self._hangs = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        for worker in self._workers:
            worker.close()

    def open(self, spec: str | None, families: Collection[str]) -> list[Case]:
        """Opens the device that `spec` names, and lists its cases of those families."""
        worker = self._new_worker()

        def value_of(*request: object) -> Any:
            answer = worker.ask(*request)
            self.warnings += answer.warnings
            if answer.error is None:
                return answer.value
            if answer.status != Status.failed:
                raise DeviceError(f"a driver {answer.status} before any kernel was checked: {answer.error}")
            raise (ArgumentError if answer.is_misuse else DeviceError)(answer.error)

        self.devices = value_of("list")
        self.device = value_of("open", spec)
        index = self.device["index"]
        try:
            listed = value_of("cases", index, True)
        except DeviceError as error:
            self.warnings.append(f"the defaults could not be listed: {error}")
            worker.close()
            worker = self._new_worker()
            listed = value_of("cases", index, False)
        self.device = value_of("open", index)  # listing the defaults may have found a matrix unit fast
        self._idle.append(worker)
        return [case for case in map(Case._make, listed) if case.family in families]

    def check(self, cases: Sequence[Case], advance: Callable[[], object]) -> dict[Case, Outcome]:
        """The defaults go first, so that no other kernel can disturb them by resetting the device."""
        workers = min(usable_cores(), _MOST_WORKERS, self.device["memory"] // _DEVICE_BYTES_FOR_A_WORKER)
        outcomes = {}
        for is_default in (True, False):
            chosen = [case for case in cases if (case.algorithm is None) == is_default]
            for case, answer in self._ask_all("check", chosen, max(workers, 1), advance).items():
                outcomes[case] = _outcome(answer)
        return {case: outcomes[case] for case in cases}

    def time(self, outcomes: dict[Case, Outcome], advance: Callable[[], object]) -> dict[Case, Speed]:
        """Times the cases that were right. One that fails now has its outcome changed."""
        right, speeds = [case for case, outcome in outcomes.items() if outcome.status == Status.right], {}
        for case, answer in self._ask_all("time", right, 1, advance).items():
            if answer.error is None:
                speeds[case] = Speed(*answer.value)
            elif answer.status != Status.not_run:
                cause = f"it was right at first, but when it was timed, {answer.error}"
                outcomes[case] = outcomes[case]._replace(status=answer.status, cause=cause)
        return speeds

    def _ask_all(
        self, action: str, cases: Sequence[Case], workers: int, advance: Callable[[], object]
    ) -> dict[Case, Answer]:
        waiting, answers, refusals = deque(cases), dict[Case, Answer](), list[str]()

        def serve() -> None:
            # A device may take only one process at a time. Then the workers that have it do all the work.
            while waiting and self._hangs < _MOST_HANGS and (worker := self._ready_worker(refusals)):
                with self._lock:
                    if not waiting:
                        self._idle.append(worker)
                        return
                    case = waiting.popleft()
                answers[case] = answer = worker.ask(action, self.device["index"], case)
                is_wrong = action == "check" and _outcome(answer).status == Status.wrong
                self._take_back(worker, answer, is_wrong=is_wrong)
                advance()

        with ThreadPool(workers) as pool:
            try:
                for task in [pool.submit(serve) for _ in range(min(workers, len(cases)))]:
                    task.result()
            except BaseException:
                self._stop_all()  # first, since the pool's threads wait for their answers
                raise
        cause = f"{self._hangs} cases had hung"
        if refusals and self._hangs < _MOST_HANGS:
            cause = f"the device could not be opened again: {refusals[-1]}"
        return dict.fromkeys(waiting, Answer(error=cause, status=Status.not_run)) | answers

    def _ready_worker(self, refusals: list[str]) -> Worker | None:
        """An idle worker or a new one. None if the command is ending, or the new one cannot open the device."""
        with self._lock:
            if self._is_stopping:
                return None
            if self._idle:
                return self._idle.pop()
        worker = self._new_worker()
        if (error := worker.ask("start", self.device["index"]).error) is None:
            return worker
        refusals.append(error)
        worker.close()
        return None

    def _new_worker(self) -> Worker:
        with self._lock:
            self._workers.append(worker := Worker(self._folder))
            if self._is_stopping:
                worker.stop()
        return worker

    def _take_back(self, worker: Worker, answer: Answer, *, is_wrong: bool) -> None:
        """After an error the driver's state is in doubt, and a wrong kernel may have written anywhere."""
        with self._lock:
            self._hangs += answer.status == Status.hung
            if answer.error is None and not is_wrong:
                self._idle.append(worker)
                return
        worker.close()

    def _stop_all(self) -> None:
        with self._lock:
            self._is_stopping = True
            for worker in self._workers:
                worker.stop()


def _outcome(answer: Answer) -> Outcome:
    outcome = Outcome(*answer.value) if answer.error is None else Outcome(answer.status, answer.error)
    # Only a warning tells of a kernel that a graph or a copy has passed over.
    passed_over = [warning for warning in answer.warnings if "passes over a kernel" in warning]
    others = [warning for warning in answer.warnings if warning not in passed_over]
    return outcome._replace(passed_over=tuple(outcome.passed_over or passed_over), warnings=tuple(others))
