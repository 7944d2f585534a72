"""What the machine has, whatever llama.cpp was built for."""

import functools
import math
import os
import platform
import shutil
import subprocess
from pathlib import Path


def gpu_platform() -> str | None:
    """The key in `builds.CMAKE_FLAGS` for a GPU that this machine shows signs of."""
    windows = platform.system() == "Windows"
    if any(Path("/dev").glob("nvidia[0-9]*")) or (
        (windows or Path("/dev/dxg").exists()) and shutil.which("nvidia-smi")
    ):
        return "CUDA"
    if platform.system() == "Darwin" and platform.machine() == "arm64":
        return "Metal"
    return "ROCm" if Path("/dev/kfd").exists() else None


def available_cpus() -> int:
    """Physical cores that this process may use, within its affinity and its cgroup's quota.

    Efficiency cores are left out, since every thread of a pass waits for the slowest.
    """
    if platform.system() == "Darwin" and (performance := _apple_performance_cores()):
        return performance
    if hasattr(os, "sched_getaffinity"):
        cpus = os.sched_getaffinity(0)
        cpus = cpus & _cpu_list(_read("/sys/devices/cpu_core/cpus")) or cpus
        topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
        cores = len({_read(topology.format(cpu)) or cpu for cpu in cpus})
        # Small virtual machines report their few CPUs as siblings, and gain from using all.
        count = max(cores, min(len(cpus), 4))
    else:
        logical = os.cpu_count() or 1
        count = max(logical // 2, min(logical, 4))
    quota = _read("/sys/fs/cgroup/cpu.max").split() or [
        _read(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")
    ]
    if all(part.isdigit() for part in quota):
        count = min(count, math.floor(int(quota[0]) / int(quota[1])))
    return max(count, 1)


@functools.cache
def _apple_performance_cores() -> int | None:
    """None before macOS 12."""
    command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
    try:
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10))
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def _cpu_list(text: str) -> set[int]:
    """As Linux writes one: "0-7,16"."""
    ranges = (part.split("-") for part in text.split(",") if part)
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def available_memory() -> int | None:
    """Bytes that Linux could give this process, up to its cgroup's limit. None elsewhere."""
    lines = (line.split() for line in _read("/proc/meminfo").splitlines())
    sizes = [1024 * int(words[1]) for words in lines if words[0] == "MemAvailable:"]
    names = ("memory.max", "memory/memory.limit_in_bytes")
    limits = (_read(f"/sys/fs/cgroup/{name}") for name in names)
    return min([*sizes, *(int(limit) for limit in limits if limit.isdigit())], default=None)
