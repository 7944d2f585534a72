"""Fetches `model_url` into LlamaIndex's cache."""

import hashlib
import tempfile
from pathlib import Path, PurePosixPath
from urllib.parse import urldefrag, urlsplit

import httpx
from llama_index.core.utils import get_cache_dir
from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

from strictcall import InvalidRequestError, ModelLoadError, ModelNotFoundError


def download(url: str) -> str:
    name = PurePosixPath(urlsplit(url).path.replace("\\", "/")).name
    if name in ("", ".."):
        raise InvalidRequestError("model_url must end in the name of a GGUF file.")
    # Many URLs end in the same name, so each has a folder of its own.
    address = urldefrag(url).url.removesuffix("?download=true")
    key = hashlib.sha256(address.encode(errors="replace")).hexdigest()[:32]
    target = Path(get_cache_dir(), "models", key, name)
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "unfinished")
            try:
                _fetch(url, name, draft)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                raise ModelLoadError(f"Could not download {name}: {error}") from error
            draft.replace(target)
    return str(target)


def _fetch(url: str, name: str, draft: Path) -> None:
    with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
        if not response.is_success:
            kind = ModelNotFoundError if response.status_code == 404 else ModelLoadError
            raise kind(f"Could not download {name}: the server answered {response.status_code}.")
        size = int(response.headers.get("content-length", 0)) or None
        bar = tqdm(desc=name, total=size, unit="B", unit_scale=True, disable=None)
        with bar, draft.open("wb") as file:
            for part in response.iter_bytes():
                bar.update(file.write(part))
    with draft.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelLoadError(f"model_url leads to no GGUF file: is {name} a web page?")
