"""Show what llama.cpp can use, how to install one for a GPU, and how a model runs here."""

import argparse
import inspect
import platform
from typing import get_args

import strictcall
from strictcall.cli.check import check
from strictcall.cli.loading import add_load_options, load_options
from strictcall.engine import ollama_blobs
from strictcall.engine.native import devices
from strictcall.engine.native.library import bindings
from strictcall.engine.placement import builds, hardware, offload
from strictcall.engine.projector_file import with_offered
from strictcall.errors import InvalidRequestError, ModelLoadError
from strictcall.model import Model
from strictcall.models import names
from strictcall.options.loading import parse_settings
from strictcall.options.request import ModelDefaults


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=f"show where it would be loaded: {names.HELP}")
    parser.add_argument(
        "--check",
        action="store_true",
        help="run the model for a minute or two, print a report, and exit with 1 on a fault",
    )
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    given = load_options(arguments)
    # `Model` also takes such as chat_template, which bear on the check and not on the placement.
    others = {*inspect.signature(Model).parameters, *ModelDefaults.__annotations__}
    others -= {"model_path", "settings"}
    settings = {name: it for name, it in given.items() if not (arguments.check and name in others)}
    parse_settings(settings)  # A misspelt setting should not wait for a download.
    if (given or arguments.check) and arguments.model is None:
        options = ", ".join(given) or "--check"
        raise InvalidRequestError(f"Name the model that {options} should apply to.")
    _show_build(advise=not arguments.check)
    if arguments.model is None:
        return
    found = names.resolve(arguments.model, settings)
    loading = with_offered(ollama_blobs.settings_for(found), found.projector)
    print()
    if arguments.check:
        check(arguments.model, given, found, loading)
    else:
        print(f"Model: {found.path}", *offload.explain(found.path, loading), sep="\n")


def _show_build(*, advise: bool) -> None:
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
        if advise:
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
