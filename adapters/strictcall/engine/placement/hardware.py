"""What the machine has, whatever llama.cpp was built for."""

import math
import os
import platform
import shutil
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
    """Physical cores that this process may use, within its affinity and its cgroup's quota."""
    if hasattr(os, "sched_getaffinity"):
        cpus = os.sched_getaffinity(0)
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


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
