"""Bulk extraction with Ray Data."""

import asyncio
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow  # type: ignore[import-untyped]
import pydantic_core
import ray
from ray import cloudpickle

from strictcall.errors import ConflictError, InvalidRequestError
from strictcall.generator import Generator, PromptInput
from strictcall.messages import Conflict
from strictcall.outputs.types import as_output
from strictcall.ray.worker import load_on_worker
from strictcall.wire.openai_chat.request import parse_request

if TYPE_CHECKING:
    from ray.data import Dataset

Row = dict[str, Any]


class _Outcome(NamedTuple):
    """The columns that a row gains."""

    result: str | None
    error: str | None
    conflicts: str | None


def extract(
    dataset: "Dataset",
    model_path: str | os.PathLike[str],
    output_type: Any,
    *,
    prompt: str | Callable[[Row], PromptInput] = "text",
    workers: int = 1,
    batch_size: int = 32,
    model_kwargs: Mapping[str, Any] | None = None,
    ray_remote_args: Mapping[str, Any] | None = None,
    **options: Any,
) -> "Dataset":
    """Adds the columns `result` (JSON text) and `error`; in each row one of them is null.

    A third, `conflicts`, lists as JSON text the values that the schema refused, if there are any.
    `prompt` names a column, or makes a prompt from a row. `options` are a `Generator` call's.
    """
    # What would fail every row fails here, before the job starts.
    as_output(output_type)
    parse_request((), options)
    job = _Job(model_path, model_kwargs or {}, output_type, prompt, options)
    return dataset.map_batches(
        _Extractor,
        fn_constructor_args=(cloudpickle.dumps(job),),  # type: ignore[no-untyped-call]
        batch_format="pyarrow",
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=workers),
        **{"num_cpus": 1, **(ray_remote_args or {})},
    )


class _Job(NamedTuple):
    model_path: str | os.PathLike[str]
    model_kwargs: Mapping[str, Any]
    output_type: Any
    prompt: str | Callable[[Row], PromptInput]
    options: dict[str, Any]


class _Extractor:
    """It loads at its first batch: Ray restarts an actor that fails to start, and for ever."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    @functools.cached_property
    def _job(self) -> _Job:
        try:
            job: _Job = cloudpickle.loads(self._pickled)
        except Exception as error:
            raise InvalidRequestError(
                f"A Ray worker cannot load the output type, the prompt function or an option "
                f"({type(error).__name__}: {error}). Install the module that defines it on every "
                "node, or send it with ray.init(runtime_env=...)."
            ) from error
        return job

    @functools.cached_property
    def _generate(self) -> Generator:
        job = self._job
        return Generator(load_on_worker(job.model_path, job.model_kwargs), job.output_type)

    def __call__(self, table: Any) -> Any:
        columns, prompt, generate = table.column_names, self._job.prompt, self._generate
        if isinstance(prompt, str) and prompt not in columns:
            raise InvalidRequestError(f"prompt={prompt!r} is not among the columns {columns}.")
        if taken := set(_Outcome._fields).intersection(columns):
            raise InvalidRequestError(f"The dataset already has a column {min(taken)!r}.")
        outcomes = asyncio.run(self._rows(generate, table.to_pylist()))
        for index, name in enumerate(_Outcome._fields):
            column = pyarrow.array([outcome[index] for outcome in outcomes], pyarrow.string())
            table = table.append_column(name, column)
        return table

    async def _rows(self, generate: Generator, rows: list[Row]) -> list[_Outcome]:
        return await asyncio.gather(*(self._row(generate, row) for row in rows))

    async def _row(self, generate: Generator, row: Row) -> _Outcome:
        source = self._job.prompt
        try:
            prompt = row[source] if isinstance(source, str) else source(row)
            result = await generate.aresult(prompt, **self._job.options)
            return _Outcome(_json(result.value), None, _listed(result.conflicts))
        except Exception as error:  # Users' prompt functions and validators can raise anything.
            conflicts = error.conflicts if isinstance(error, ConflictError) else ()
            return _Outcome(None, f"{type(error).__name__}: {error}", _listed(conflicts))


def _listed(conflicts: Sequence[Conflict]) -> str | None:
    return _json([conflict.as_dict() for conflict in conflicts]) if conflicts else None


def _json(value: Any) -> str:
    return pydantic_core.to_json(value).decode()
