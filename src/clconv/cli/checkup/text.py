"""The report of `clconv check`, in plain words."""

from collections.abc import Iterator
from typing import Any

from .. import terminal
from .records import Status

_Check = dict[str, Any]

_VERBS = {
    Status.wrong: "is wrong",
    Status.failed: "fails",
    Status.crashed: "crashes the driver",
    Status.hung: "hangs",
    Status.not_run: "was not run",
}
_LONGEST_LINE = 400


def print_report(report: dict[str, Any], *, lists_all: bool) -> None:
    checks = report["checks"]
    if device := report["device"]:
        print(terminal.printable(f"{device['name']} ({device['kind']}, {device['driver']})"), end="\n\n")
    if checks and lists_all:
        header = ["family", "case", "type", "algorithm", "result", "speed"]
        terminal.print_table([header, *map(_row, checks)], words=5)
    elif checks:
        families = dict.fromkeys(check["family"] for check in checks)
        rows = [_family_row([check for check in checks if check["family"] == name]) for name in families]
        terminal.print_table([["family", "result", "speed of the default"], *rows], words=3)
    for paragraph in (list(dict.fromkeys(_remarks(report))), list(_conclusion(report))):
        if paragraph:
            print("", *map(_line, paragraph), sep="\n")


def _line(text: str) -> str:
    text = " ".join(text.split())
    return terminal.printable(text if len(text) <= _LONGEST_LINE else f"{text[:_LONGEST_LINE]}...")


def _rate(check: _Check) -> str:
    rate, unit = (check["flops"], "GFLOP/s") if check["flops"] else (check["bytes_per_second"], "GB/s")
    if not rate:
        return ""
    return f"{rate / 1e9:{',.0f' if rate >= 1e10 else '.2g'}} {unit}"


def _row(check: _Check) -> list[str]:
    algorithm = check["algorithm"] or f"{(check['kernel'] or '').partition('(')[0]} (default)".strip()
    return [check["family"], check["title"], check["dtype"], algorithm, check["status"], _rate(check)]


def _has_next_choice(checks: list[_Check]) -> bool:
    return any(check["is_default"] and check["passed_over"] for check in checks)


def _family_row(checks: list[_Check]) -> list[str]:
    faulty = [check for check in checks if check["status"] != Status.right]
    if any(check["is_default"] for check in faulty):
        result = (
            "NOT CHECKED" if all(check["status"] == Status.not_run for check in faulty) else "DOES NOT WORK"
        )
    elif faulty:
        result = "works by default"
    else:
        result = "works, by a next choice" if _has_next_choice(checks) else "works"
    firsts = (check for check in checks if check["is_default"] and check["title"] == checks[0]["title"])
    speeds = ", ".join(f"{_rate(check)} in {check['dtype']}" for check in firsts if check["seconds"])
    return [checks[0]["family"], f"{result} ({len(checks) - len(faulty)} of {len(checks)})", speeds]


def _remarks(report: dict[str, Any]) -> Iterator[str]:
    yield from (f"Warning: {warning}" for warning in report["warnings"])
    for check in report["checks"]:
        work = f"{check['family']}, {check['title']}, in {check['dtype']}"
        if check["status"] == Status.not_run:
            yield f"Some cases were not run, since {check['cause']}"
        elif check["status"] != Status.right:
            who = "The default" if check["is_default"] else f"The algorithm {check['algorithm']}"
            yield f"{who} {_VERBS[check['status']]} on {work}: {check['cause']}"
        if passed := check["passed_over"]:
            count = "A kernel was" if len(passed) == 1 else f"{len(passed)} kernels were"
            yield f"{count} passed over on {work}: {passed[0]}"
        yield from (f"Warning: {warning}" for warning in check["warnings"])
    if remembered := report["remembered_failures"]:
        yield (
            f"Your cache holds {len(remembered)} failures from earlier runs on this device, and calls pass over those "
            "kernels. clconv cache lists them."
        )


def _conclusion(report: dict[str, Any]) -> Iterator[str]:
    checks = report["checks"]
    if not checks:
        return
    right = sum(check["status"] == Status.right for check in checks)
    count = f"{right} of {len(checks)} cases were right, in {report['seconds']:.0f} s."
    if not report["defaults_are_right"]:
        yield f"Do not rely on this device for a family that does not work. {count}"
        yield "Try a newer driver, or another device. For a bug report, attach the output of clconv check --json."
    elif right < len(checks):
        yield f"Every default is right, but avoid naming the algorithms above. {count}"
    elif _has_next_choice(checks):
        yield f"Everything is right, but some calls run a next choice, which may be slower. {count}"
    else:
        yield f"Everything works. {count}"
