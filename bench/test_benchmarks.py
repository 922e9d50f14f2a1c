"""Every case under pytest-benchmark, grouped by workload: `pytest bench -k learning`.

Slow contenders do less work a call, so times are shown for one unit: an update, say, or a solve.
"""

import baselines
import learning
import pytest
from report import TABLES


@pytest.mark.parametrize(
    ("group", "build"),
    [
        pytest.param(f"{table}: {case.name}", build, id=f"{table}-{case.name}-{name}")
        for table in TABLES
        for case in TABLES[table].cases
        for name, build in case.contenders.items()
    ],
)
def test_speed(benchmark, group, build):
    call, units = build()
    benchmark.group = group
    benchmark.pedantic(call, rounds=3, warmup_rounds=1)
    if benchmark.stats:
        times = benchmark.stats.stats.data
        times[:] = [seconds / units for seconds in times]


@pytest.mark.parametrize("loop", [baselines.c_loop, *learning.SLOW.values()])
def test_baselines_do_the_same_job(loop):
    shape = learning.Shape(64, 4, 3, 16, 2000)
    expected = learning.ours(shape, "auto")[0]()
    assert learning.theirs(shape, loop)[0]() == pytest.approx(expected, rel=0.005)
