"""Show what llama.cpp can use, how to install one for a GPU, and where a model goes."""

import argparse
import platform
from typing import get_args

import strictcall
from strictcall.cli.loading import add_load_options, load_options
from strictcall.engine import ollama_blobs
from strictcall.engine.native import devices
from strictcall.engine.native.library import bindings
from strictcall.engine.placement import builds, hardware, offload
from strictcall.engine.projector_file import with_offered
from strictcall.errors import InvalidRequestError, ModelLoadError
from strictcall.models import names
from strictcall.options.loading import parse_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=f"show where it would be loaded: {names.HELP}")
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    settings = load_options(arguments)
    parse_settings(settings)  # A misspelt setting should not wait for a download.
    if settings and arguments.model is None:
        raise InvalidRequestError(f"Name the model that {', '.join(settings)} should apply to.")
    _show_build()
    if arguments.model is not None:
        found = names.resolve(arguments.model, settings)
        print(f"\nModel: {found.path}")
        loading = with_offered(ollama_blobs.settings_for(found), found.projector)
        print(*offload.explain(found.path, loading), sep="\n")


def _show_build() -> None:
    system = f"{platform.system()} {platform.machine()}"
    print(f"strictcall {strictcall.__version__}, Python {platform.python_version()}, {system}")
    gpu = hardware.gpu_platform()
    try:
        print(f"llama-cpp-python {bindings().__version__}, installed by {builds.installer()}")
    except ModelLoadError:
        print("llama-cpp-python does not work.")
        _show_commands(gpu or "CPU")
        raise
    _show_devices()
    if devices.gpus():
        print("Models are offloaded to the GPU by default.")
    elif gpu:
        print(f"This machine has a {gpu} GPU that this build cannot use, so models run on the CPU.")
        _show_commands(gpu)
    else:
        print("No NVIDIA, Apple or AMD GPU was found, so models run on the CPU.")
        print(f"For another make of GPU:\n  {builds.install_command('Vulkan')}")


def _show_devices() -> None:
    print(f"Back ends: {', '.join(devices.backends())}")
    print(f"Threads: {hardware.available_cpus()}")
    print("Devices:")
    for device in devices.devices():
        facts = [device.description.strip()]
        if device.total_bytes:
            facts.append(f"{device.total_bytes / 2**30:.1f} GiB")
            if device.kind != "CPU":
                facts.append(f"{device.free_bytes / 2**30:.1f} GiB free")
        print(f"  {device.name} ({device.kind}): {', '.join(facts)}")


def _show_commands(build: str) -> None:
    print(f"To install a {build} build, run one of these:")
    for tool in sorted(get_args(builds.Installer), key=lambda tool: tool != builds.installer()):
        if command := builds.prebuilt_command(build, tool):
            print(f"  {command}")
    if build == "CUDA":
        print("A wheel needs NVIDIA's CUDA runtime and cuBLAS. conda brings its own.")
    print(f"Or compile the newest release, which takes minutes:\n  {builds.source_command(build)}")
