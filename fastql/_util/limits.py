"""The cores and the memory that this process may use, which a container or a batch job limits."""

import contextlib
import math
import os
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

ROOT = Path("/")


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control groups and of their parents, in v1 and v2."""
    with contextlib.suppress(OSError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                # In v1 "cpuacct,cpu" may be mounted as "cpu,cpuacct", with a link named "cpu".
                mounts = {controllers, controller, "cpu,cpuacct"} if controllers else {""}
                group = Path(name.lstrip("/"))
                for mount, folder in product(mounts, (group, *group.parents)):
                    yield ROOT / "sys/fs/cgroup" / mount / folder


def _words(folder: Path, *names: str) -> list[str]:
    """The contents of whichever of these files exist."""
    files = [folder / name for name in names]
    return [word for file in files if file.exists() for word in file.read_text().split()]


@cache
def _core_limit() -> float:
    limit = float(os.environ.get("SLURM_CPUS_PER_TASK", "inf"))
    for folder in _control_groups("cpu"):
        match _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdigit():
                limit = min(limit, math.ceil(int(quota) / int(period)))
    return limit


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(allowed or 1, _core_limit()))


def _slurm_bytes(variable: str) -> float:
    """Slurm counts in megabytes unless a suffix says otherwise. 0 stands for the whole node."""
    text = os.environ.get(variable, "").upper().removesuffix("B") or "0"
    unit = {"K": 2**10, "G": 2**30, "T": 2**40}.get(text[-1], 2**20)
    return float(text.rstrip("KMGT")) * unit


def free_memory() -> float:
    """The bytes that may still be allocated, under cgroup, Slurm and address-space limits too."""
    import psutil

    free, process = psutil.virtual_memory().available, psutil.Process()
    for folder in _control_groups("memory"):
        files = "memory.max", "memory.current", "memory.limit_in_bytes", "memory.usage_in_bytes"
        match _words(folder, *files):
            case [limit, used] if limit.isdigit():
                # Cached files count as used, but the kernel drops them when it needs the space.
                words = _words(folder, "memory.stat")
                stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                prefix = "total_" if "total_inactive_file" in stat else ""
                cached = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                free = min(free, int(limit) - int(used) + cached)

    job_cores = int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    granted = _slurm_bytes("SLURM_MEM_PER_NODE") or job_cores * _slurm_bytes("SLURM_MEM_PER_CPU")
    if granted:
        free = min(free, granted - process.memory_info().rss)
    if hasattr(psutil, "RLIMIT_AS") and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, addresses - process.memory_info().vms)
    return float(max(free, 0))
