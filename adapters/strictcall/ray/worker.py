"""Loads a model inside a Ray actor."""

import os
from collections.abc import Mapping
from typing import Any

import ray

from strictcall.model import Model


def load_on_worker(model_path: str | os.PathLike[str], model_kwargs: Mapping[str, Any]) -> Model:
    """Ray does not confine an actor to its CPUs, and llama.cpp crawls when threads share one."""
    context: Any = ray.get_runtime_context()
    cpus = context.get_assigned_resources().get("CPU", 1)
    settings: dict[str, Any] = {"n_threads": max(1, int(cpus)), **model_kwargs}
    return Model(model_path, **{"n_threads_batch": settings["n_threads"], **settings})
