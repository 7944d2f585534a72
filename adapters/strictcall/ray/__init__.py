"""More than one machine: Ray Serve replicas and Ray Data jobs. It needs the `ray` extra."""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError('strictcall.ray needs: pip install "strictcall[ray]"')

from strictcall.ray.data import extract
from strictcall.ray.serve import serve_app

__all__ = ["extract", "serve_app"]
