"""What a benchmark is, and how contenders are timed in turns."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

BACKENDS = ("numba", "cython")

# A contender sets itself up, and returns a call to time with the units of work in one call.
Job = tuple[Callable[[], object], float]


@dataclass(frozen=True)
class Case:
    name: str
    contenders: dict[str, Callable[[], Job]]
    target: float | None = None
    pause: float = 0.0  # lets a rival's threads stop spinning; an untimed call then warms up again


@dataclass(frozen=True)
class Table:
    """`figure` turns one round's nanoseconds a unit, by contender, into the number to judge."""

    title: str
    cases: list[Case]
    heading: str
    figure: Callable[[dict[str, float]], float]
    higher_is_better: bool = True
    scale: float = field(default=1.0, kw_only=True)  # nanoseconds in the unit that is shown


def slower_back_end(times: dict[str, float]) -> float:
    return max(times[backend] for backend in BACKENDS)


def against_best_rival(times: dict[str, float]) -> float:
    return min(t for name, t in times.items() if name not in BACKENDS) / slower_back_end(times)


def rounds(case: Case, n: int) -> list[dict[str, float]]:
    jobs = {name: build() for name, build in case.contenders.items()}
    timed = []
    for _ in range(n + 1):
        times = {}
        for name, (call, units) in jobs.items():
            if case.pause:
                time.sleep(case.pause)
                call()
            began = time.perf_counter()
            call()
            times[name] = (time.perf_counter() - began) / units * 1e9
        timed.append(times)
    return timed[1:]  # the first round warms up


def number(x: float) -> str:
    return f"{x:,.0f}" if x >= 100 else f"{x:.1f}" if x >= 10 else f"{x:.2f}"


def show(table: Table, n: int) -> bool:
    """Prints the table as Markdown. False if a target is missed."""
    names = list(dict.fromkeys(name for case in table.cases for name in case.contenders))
    print(f"\n{table.title}\n\n| workload | {' | '.join(names)} | {table.heading} | target |")
    print("| --- " * (len(names) + 3) + "|")
    all_met = True
    for case in table.cases:
        timed = rounds(case, n)
        cells = [
            number(statistics.median(t[name] for t in timed) / table.scale)
            if name in timed[0]
            else ""
            for name in names
        ]
        figure, verdict = statistics.median(map(table.figure, timed)), ""
        if case.target is not None:
            met = figure >= case.target if table.higher_is_better else figure <= case.target
            verdict, all_met = f"{case.target:g}" + ("" if met else ", missed"), all_met and met
        print(f"| {case.name} | {' | '.join(cells)} | {number(figure)} | {verdict} |", flush=True)
    return all_met
