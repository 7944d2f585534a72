"""The commands that install a build of llama-cpp-python for this machine."""

import ctypes.util
import platform
import re
import subprocess
from importlib import metadata
from typing import Literal

from strictcall.engine.native.library import MINIMUM_VERSION

Installer = Literal["pip", "uv", "conda"]

CMAKE_FLAGS = {
    "CUDA": "GGML_CUDA",
    "Metal": "GGML_METAL",
    "ROCm": "GGML_HIP",
    "Vulkan": "GGML_VULKAN",
}
_PACKAGE = "llama-cpp-python"
_REQUIREMENT = f'"{_PACKAGE}>={MINIMUM_VERSION}"'
_REINSTALL = {
    "pip": "pip install --force-reinstall --no-cache-dir --no-deps",
    "uv": "uv pip install --reinstall --no-cache --no-deps",
}
_CONDA_BUILDS = {"CPU": ' "llama.cpp=*=cpu*"', "CUDA": ' "llama.cpp=*=cuda*"', "Metal": ""}


def install_command(build: str) -> str:
    """The quickest one for the installer in use. `build` is "CPU" or a key of `CMAKE_FLAGS`."""
    own = installer()
    return prebuilt_command(build, own) or prebuilt_command(build, "pip") or source_command(build)


def installer() -> Installer:
    """The one that installed llama-cpp-python."""
    name = _distribution_file("INSTALLER").strip()
    return "uv" if name == "uv" else "conda" if name == "conda" else "pip"


def prebuilt_command(build: str, tool: Installer) -> str | None:
    """None if no such build is known."""
    if tool == "conda":
        choice = _CONDA_BUILDS.get(build)
        return None if choice is None else f"conda install -c conda-forge {_REQUIREMENT}{choice}"
    index = _wheel_index(build)
    # With --extra-index-url, a newer source release would win, and be compiled for the CPU.
    return index and f"{_REINSTALL[tool]} --index-url {index} {_REQUIREMENT}"


def source_command(build: str) -> str:
    command = f"{_REINSTALL.get(installer(), _REINSTALL['pip'])} {_PACKAGE}"
    if build not in CMAKE_FLAGS:
        return command
    flag = f'CMAKE_ARGS="-D{CMAKE_FLAGS[build]}=on"'
    return f"$env:{flag}; {command}" if platform.system() == "Windows" else f"{flag} {command}"


def _wheel_index(build: str) -> str | None:
    """From the README of the installed release, where its makers list their builds."""
    readme = _distribution_file("METADATA")
    found = re.search(r"--extra-index-url (https://\S+)/cpu\b", readme)
    if not found:
        return None
    if build == "CUDA":
        name = _cuda_build(re.findall(r"`cu(\d{3})`", readme))
    else:
        radeon = "hip-radeon" if platform.system() == "Windows" else r"rocm\d+"
        pattern = radeon if build == "ROCm" else build.lower()
        name = next(iter(re.findall(rf"{re.escape(found[1])}/({pattern})\b", readme)), None)
    return name and f"{found[1]}/{name}"


def _cuda_build(listed: list[str]) -> str | None:
    """The newest that the driver runs, of the same major release as the CUDA libraries here."""
    driver = re.search(r"CUDA (?:UMD )?Version: (\d+)\.(\d)", _nvidia_smi())
    major = re.search(r"\d+", ctypes.util.find_library("cudart") or "")
    usable = [
        version
        for version in listed
        if (not driver or version <= driver[1] + driver[2])
        and (not major or version.startswith(major[0]))
    ]
    return f"cu{max(usable)}" if usable else None


def _nvidia_smi() -> str:
    try:
        return subprocess.check_output(["nvidia-smi"], text=True, errors="replace", timeout=10)
    except (OSError, subprocess.SubprocessError):
        return ""


def _distribution_file(name: str) -> str:
    try:
        return metadata.distribution(_PACKAGE).read_text(name) or ""
    except metadata.PackageNotFoundError:
        return ""
