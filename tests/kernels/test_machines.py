"""Machines that are not like this one: limits, damaged caches, and missing parts."""

import os
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from zoo import MODELS, python

import fastql as fq
from fastql import kernels
from fastql._util import limits

pytestmark = pytest.mark.once


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes files into an otherwise empty root, on a machine of 64 cores."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(limits, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    limits._core_limit.cache_clear()
    yield write
    limits._core_limit.cache_clear()


VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
    "sys/fs/cgroup/job/memory.max": "300000000\n",
    "sys/fs/cgroup/job/memory.current": "250000000\n",
    "sys/fs/cgroup/job/memory.stat": "anon 200000000\ninactive_file 50000000\n",
    "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/step/memory.current": "1\n",
}
VERSION_1 = {
    "proc/self/cgroup": "4:cpu,cpuacct:/docker/x\n3:memory:/docker/x\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "300000000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "200000000\n",
}


REORDERED = VERSION_1 | {"proc/self/cgroup": "4:cpuacct,cpu:/docker/x\n3:memory:/docker/x\n"}


@pytest.mark.parametrize("files", [VERSION_1, REORDERED, VERSION_2], ids=["v1", "v1 too", "v2"])
def test_a_container(machine, files):
    machine(files)
    assert (limits.cores(), limits.free_memory()) == (3, 1e8)
    with pytest.raises(MemoryError, match=r"0\.10 GB is free"):
        fq.Learner(MODELS["hard"], replicates=10**6)


def test_slurm(machine, monkeypatch):
    assert limits.cores() == 64
    limits._core_limit.cache_clear()
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "5")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert (limits.cores(), limits.free_memory()) == (5, 0)


@pytest.mark.parametrize("granted", ["4096", "4G", "4gb", "4096M", "4194304K"])
def test_slurms_units(machine, monkeypatch, granted):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**40))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=1, vms=1))
    monkeypatch.setenv("SLURM_MEM_PER_NODE", granted)
    assert limits.free_memory() == 2**32 - 1


def test_the_next_narrower_module_serves(monkeypatch):
    found = kernels.find_spec
    monkeypatch.setattr(kernels, "find_spec", lambda name: "avx" not in name and found(name))
    assert kernels.usable_widths() == ["portable"]
    assert kernels._attempt.__wrapped__("cython").lanes == kernels.compiled_for("portable").lanes


def test_auto_takes_cython_when_a_kernel_does_not_compile(monkeypatch):
    broken = kernels.Kernels("numba", SimpleNamespace(lanes=8))
    attempt = kernels._attempt
    monkeypatch.setattr(kernels, "_attempt", lambda n: broken if n == "numba" else attempt(n))
    result = fq.learn(MODELS["narrow"], iterations=9, rng=0)
    assert result.backend == "cython"
    assert_array_equal(result.q, fq.learn(MODELS["narrow"], None, 9, rng=0, backend="cython").q)
    with pytest.raises(fq.BackendError, match="cannot compile"):
        fq.learn(MODELS["narrow"], iterations=9, backend="numba")


def test_a_cache_that_cannot_be_written_or_read(tmp_path):
    code = """
import fastql as fq
table = fq.QTable(1, 1, backend="numba")
table.update(0, 0, 5.0, 0)
print(table.q[0, 0])
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert python(full_disk + code, env=env) == python(code, env=env) == "0.5"
    cached = list(tmp_path.rglob("*.nbc"))
    assert cached
    for file in cached:
        file.write_bytes(b"")
    assert python(code, env=env) == "0.5"


@pytest.mark.parametrize(
    "damage",
    [
        "import sys; sys.modules['fastql.kernels.numba_helpers'] = None",
        "from fastql.kernels import numba_helpers; del numba_helpers._Unoptimised",
    ],
    ids=["missing", "failing"],
)
def test_numba_without_its_private_parts(damage, tmp_path):
    code = """
import fastql as fq
table = fq.QTable(2, 1, 0.5, 0.5, q0=4.0, backend="numba")
print(table.update([0, 1], [0, 0], [5.0, 1.0], [1, 0]), table.act(1))
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(damage + code, env=env) == "[ 3.   -0.25] 0"


@pytest.mark.skipif("avx512" not in kernels.usable_widths(), reason="there is nothing to hold back")
def test_holding_numba_to_avx2(tmp_path):
    """The user's own @njit comes before the first kernel, and would fix the instruction set."""
    code = """
import fastql, numba
numba.njit(lambda: 0)()
from fastql.kernels import numba_backend
(assembly,) = numba_backend.dispatcher("words").inspect_asm().values()
print("vpmullq" in assembly, "vpmuludq" in assembly)
"""
    env = os.environ | {"FASTQL_VECTORS": "avx2", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert python(code, env=env) == "False True"


def test_an_unknown_width_is_refused():
    code = "try: import fastql\nexcept ValueError as error: print(error)"
    message = python(code, env=os.environ | {"FASTQL_VECTORS": "avx"})
    assert message == "FASTQL_VECTORS is 'avx'; choose one of avx512, avx2, portable"
