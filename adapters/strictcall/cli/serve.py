"""Serve models over OpenAI's and Anthropic's HTTP APIs."""

import argparse
import contextlib
import ipaddress
import os
import re
import socket
from pathlib import Path
from typing import Any, get_args

from strictcall.cli.loading import add_load_options, load_options
from strictcall.documents.files import read_text
from strictcall.errors import InvalidRequestError, StrictCallError
from strictcall.grammar.backends.compiler import Backend
from strictcall.model import Model
from strictcall.models import names
from strictcall.options.request import OnConflict

Settings = dict[str, Any]

_KEY_VARIABLE, _KEYS_VARIABLE = "STRICTCALL_API_KEY", "STRICTCALL_API_KEYS"
_MODEL_OPTIONS = ("embedding", "backend", "mmproj_path", "cache_dir", "on_conflict", "on_overflow")
_APP_OPTIONS = (
    *("no_api_key", "max_requests", "max_body_bytes", "max_store_bytes"),
    *("cors_origins", "max_tools"),
)
# These are about the machine, so they hold for every model.
_FOR_ALL = (
    *("n_gpu_layers", "main_gpu", "split_mode", "tensor_split"),
    *("n_threads", "n_threads_batch", "numa", "use_mlock", "use_mmap", "verbose"),
)
_DRAFT = {"auto": "auto", "true": True, "false": False}
_NAMED = re.compile(r"([\w.-]+)=(.+)")


def configure(parser: argparse.ArgumentParser) -> None:
    about = f"{names.HELP}. With several, a request chooses one by its name"
    parser.add_argument("models", nargs="+", metavar="[NAME=]MODEL", help=about)
    add = parser.add_argument_group("the server").add_argument
    add("--host", default="127.0.0.1", help="default: %(default)s, this machine only")
    add("--port", type=int, default=8000, help="default: %(default)s; 0 picks a free one")
    add(
        "--api-key",
        action="append",
        dest="api_keys",
        metavar="KEY",
        help=f"it may be repeated (default: ${_KEY_VARIABLE}, and the words of ${_KEYS_VARIABLE})",
    )
    add("--no-api-key", action="store_true", help="listen beyond this machine, and let anyone in")
    add(
        "--allowed-host",
        action="append",
        dest="allowed_hosts",
        metavar="NAME",
        help="answer to this name in Host too, such as a proxy's; it may be repeated, or be *",
    )
    add(
        "--cors-origin",
        action="append",
        dest="cors_origins",
        metavar="ORIGIN",
        help="let web pages from this origin call the server; it may be repeated, or be *",
    )
    add("--max-requests", type=int, help="running and waiting together (default: 256)")
    add("--max-body-bytes", type=int, help="default: 8 MiB, or 32 MiB if a model reads images")
    add("--max-store-bytes", type=int, help="for previous_response_id (default: 128 MiB)")
    add("--max-tools", type=int, help="show the model only this many tools, those that fit best")
    add("--tool-ranker", metavar="MODEL", help="an embedder or reranker to choose those tools")
    add("--quiet", action="store_true", help="print no line for each request")
    add_load_options(parser)
    parser.epilog = (
        "The options for loading are the first model's, but those about GPUs, threads and memory "
        "hold for all. To set an argument of another, put its name first: --set embedder:n_ctx=512"
    )
    add = parser.add_argument_group("the first model").add_argument
    add("--name", help="its name in requests and responses (default: as given, or the file's)")
    add("--embedding", action="store_true", help="load it in order to embed")
    add("--backend", choices=get_args(Backend), default="auto", help="the grammar engine")
    add("--chat-template", metavar="FILE", help="a Jinja template in place of the GGUF's")
    add("--mmproj", dest="mmproj_path", metavar="FILE", help="its projector, to read images")
    add("--draft", choices=_DRAFT, help="whether to guess tokens from the prompt (default: auto)")
    add("--cache-dir", metavar="FOLDER", help="keep evaluated prompts here, across restarts")
    add("--on-conflict", choices=get_args(OnConflict), help="for requests that do not say")
    add("--on-overflow", choices=["raise", "trim"], help="for requests that do not say")


def run(arguments: argparse.Namespace) -> None:
    try:
        from strictcall.server import create_app
        from strictcall.server.log_writer import requests_on_stdout
        from strictcall.server.process import serve_until_signal
    except ModuleNotFoundError as error:
        raise StrictCallError('The server needs: pip install "strictcall[server]"') from error

    sources = _sources(arguments)
    settings = _settings(arguments, list(sources))
    host = _address_of(arguments.host)
    options = _given(arguments, _APP_OPTIONS) | _access(arguments, host)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(_listen(host, arguments.port))
        if not arguments.quiet:
            stack.enter_context(requests_on_stdout())
        models = {
            name: stack.enter_context(Model(source, **settings[name]))
            for name, source in sources.items()
        }
        if ranker := arguments.tool_ranker:
            shared = _for_all(load_options(arguments))
            options["tool_ranker"] = models.get(ranker) or stack.enter_context(
                Model(ranker, **shared)
            )
        app = create_app(models, **options)
        port = listener.getsockname()[1]
        address = f"[{host}]" if ":" in host else host
        banner = f"Serving {', '.join(models)} at http://{address}:{port}/v1"
        serve_until_signal(app, listener, banner)


def _access(arguments: argparse.Namespace, address: str) -> Settings:
    """The keys and the allowed hosts of a server that listens on `address`."""
    keys = arguments.api_keys or os.environ.get(_KEYS_VARIABLE, "").split()
    if not arguments.api_keys and _KEY_VARIABLE in os.environ:
        keys.append(os.environ[_KEY_VARIABLE])
    is_local = ipaddress.ip_address(address).is_loopback
    if not (is_local or keys or arguments.no_api_key):
        raise InvalidRequestError(
            f"Other machines can reach {address}, and there is no API key. Set ${_KEY_VARIABLE} "
            "or pass --api-key, or pass --no-api-key to let in anyone who can reach it."
        )
    hosts = arguments.allowed_hosts or []
    if keys and not (is_local or hosts):
        hosts = ["*"]
    elif is_local and ":" not in arguments.host:
        hosts = [*hosts, arguments.host]
    return {"api_key": keys or None, "allowed_hosts": hosts}


def _sources(arguments: argparse.Namespace) -> dict[str, str]:
    """What to load, by name. It is settled first, so that a mistake is reported at once."""
    sources: dict[str, str] = {}
    for text in arguments.models:
        named = None if os.path.exists(text) else _NAMED.fullmatch(text)
        source = named[2] if named else text
        is_file = os.path.isfile(os.path.expanduser(source))
        name = named[1] if named else Path(source).stem if is_file else source
        name = name if sources else arguments.name or name
        if name in sources:
            raise InvalidRequestError(f"Two models are named {name!r}. Give one as NAME=MODEL.")
        sources[name] = source
    return sources


def _settings(arguments: argparse.Namespace, served: list[str]) -> dict[str, Settings]:
    """The arguments of `Model`, by the model's name."""
    first = _given(arguments, _MODEL_OPTIONS)
    if arguments.chat_template:
        first["chat_template"] = read_text(arguments.chat_template)
    if arguments.draft:
        first["draft"] = _DRAFT[arguments.draft]
    own: dict[str, Settings] = {name: {} for name in served}
    for target, value in load_options(arguments).items():
        name, _, key = target.rpartition(":")
        if name and name not in own:
            raise InvalidRequestError(f"--set {target}: the models are {', '.join(served)}.")
        (own[name] if name else first)[key] = value
    shared = _for_all(first)
    return {name: (first if name == served[0] else shared) | own[name] for name in served}


def _for_all(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key in _FOR_ALL}


def _given(arguments: argparse.Namespace, keys: tuple[str, ...]) -> Settings:
    return {key: value for key in keys if (value := getattr(arguments, key)) is not None}


def _address_of(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host)) if ":" in host else socket.gethostbyname(host)
    except (OSError, ValueError) as error:
        raise InvalidRequestError(f"Cannot listen on {host}: {error}") from None


def _listen(host: str, port: int) -> socket.socket:
    """Comes before loading the model, so that a port in use is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InvalidRequestError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it, each small write waits for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
