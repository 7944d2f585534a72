"""Show what this build of llama.cpp can use, and how to install one for a GPU."""

import argparse
import platform

import strictcall
from strictcall.engine import hardware
from strictcall.engine.native import devices
from strictcall.engine.native.library import bindings


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(arguments: argparse.Namespace) -> None:
    print(f"strictcall {strictcall.__version__}, Python {platform.python_version()}")
    print(f"llama-cpp-python {bindings().__version__} on {platform.system()} {platform.machine()}")
    print(f"Back ends: {', '.join(devices.backends())}")
    print(f"Threads: {hardware.available_cpus()}")
    print("Devices:")
    for device in devices.devices():
        memory = f"{device.total_bytes / 2**30:.1f} GiB"
        if device.kind != "CPU":
            memory += f", {device.free_bytes / 2**30:.1f} GiB free"
        print(f"  {device.name} ({device.kind}): {device.description.strip()}, {memory}")
    if devices.gpus():
        print("Models are offloaded to the GPU by default.")
        return
    gpu = hardware.gpu_platform()
    found = (
        f"This machine has a {gpu} GPU that this build cannot use" if gpu else "No GPU was found"
    )
    print(f"{found}, so models run on the CPU. To build for a GPU:")
    for name in [gpu] if gpu else hardware.CMAKE_FLAGS:
        print(f"  {name}: {hardware.install_command(name)}")
