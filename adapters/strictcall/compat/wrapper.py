"""What the classes of both frameworks do alike: hold a model, change, copy and pickle."""

import contextlib
import threading
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from cachetools import LRUCache, cached
from pydantic import BaseModel, ConfigDict, PrivateAttr, model_serializer

from strictcall.compat.arguments import (
    Arguments,
    check_names,
    is_setting,
    renamed,
    request_fields,
    split,
)
from strictcall.compat.client import Client, source_and_path
from strictcall.errors import InvalidRequestError, ModelClosedError, warn
from strictcall.messages import Conflict, Request
from strictcall.model import Model, runtime_of
from strictcall.models import names
from strictcall.options.parsing import RENAMED
from strictcall.strategies.reply import warnings_of

_Wrapper = TypeVar("_Wrapper", bound="Wrapper")


class Wrapper(BaseModel):
    """A subclass has the fields `model_path` and `model_kwargs`."""

    model_config = ConfigDict(protected_namespaces=())

    # Other names for this class's fields.
    _aliases: ClassVar[Mapping[str, str]] = {"model": "model_path"}
    _client: Client = PrivateAttr()

    @classmethod
    def from_pretrained(cls, repo_id: str, filename: str | None = None, **arguments: Any) -> Self:
        """Downloads a GGUF from huggingface.co and loads it.

        It takes the arguments of `strictcall.Model.from_pretrained`, and those of this class.
        """
        path, rest = names.download_pretrained(repo_id, filename, arguments)
        return cls(**rest | {"model_path": str(path)})

    def close(self) -> None:
        """Frees the model's memory, unless another object shares it."""
        self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy that is closed apart from this object. `update` takes any of its arguments."""
        copy = super().model_copy(deep=deep)
        if update:
            copy._change(update)  # noqa: SLF001
        return copy

    def __copy__(self) -> Self:
        copy = super().__copy__()
        copy._client = self._client.copy()  # noqa: SLF001
        return copy

    # LlamaIndex's own pair drops what it cannot pickle, and loads the model where it unpickles.
    def __getstate__(self) -> dict[Any, Any]:
        return BaseModel.__getstate__(self)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle from an earlier release gets the defaults of what has been added since."""
        kind, values = type(self), state["__dict__"]
        if "truncate" not in state["__pydantic_fields_set__"]:
            values.pop("truncate", None)  # Its default was to cut.
        for name in kind.model_fields.keys() - values.keys():
            values[name] = kind.model_fields[name].get_default(call_default_factory=True)
        private = state["__pydantic_private__"]
        for name in kind.__private_attributes__.keys() - private.keys():
            attribute: Any = kind.__private_attributes__[name]
            private[name] = (attribute.default_factory or attribute.get_default)()
        BaseModel.__setstate__(self, state)

    # A type checker that saw these would let any misspelt attribute pass.
    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if not name.startswith("_"):
                ours, values = self._own_name(name), vars(self)
                for held in (values, values.get("generate_kwargs"), values.get("model_kwargs")):
                    if held and ours in held:
                        return held[ours]
            return super().__getattr__(name)

        def __setattr__(self, name, value):
            is_open = "_client" in (self.__pydantic_private__ or ())
            if is_open and (name in self._aliases or is_setting(name)):
                self._change({name: value})
            else:
                super().__setattr__(name, value)

    # No method here is abstract, since LlamaIndex traces each call of one that overrides it.
    def _loading(self, source: Any) -> Arguments:
        """The arguments of `Model`, from the fields as they are now."""
        raise NotImplementedError

    def _opened(self) -> None:
        """Checks the settings against a model that is new to this object, and reads from it."""

    def _open(self, source: Any) -> None:
        self._client = Client(source, self._loading(source))
        self._client.load()
        self._opened()

    @classmethod
    def _own_name(cls, name: str) -> str:
        if name in cls.model_fields:
            return name
        return cls._aliases.get(name) or RENAMED.get(name, name)

    @classmethod
    def _sorted(cls, arguments: Mapping[str, Any]) -> tuple[Arguments, Arguments]:
        """The fields among `arguments`, with `client`; and the other settings."""
        fields = cls.model_fields
        values: Arguments = {}
        # Where `max_new_tokens` is a field, it keeps that name.
        own = {name: arguments[name] for name in arguments.keys() & fields.keys() & RENAMED.keys()}
        others = {name: value for name, value in arguments.items() if name not in own}
        for given, value in (*own.items(), *renamed(others).items()):
            name = given if given in fields else cls._aliases.get(given, given)
            if values.get(name) in (None, ""):
                values[name] = value
            elif value is not None and value != values[name]:
                raise InvalidRequestError(f"Pass {name} or another name for it, not both.")
        settings = {name: values.pop(name) for name in values.keys() - {*fields, "client"}}
        check_names(settings, [*fields, *cls._aliases, "client"])
        for name in ("model_kwargs", "generate_kwargs"):
            if values.get(name):
                values[name] = renamed(values[name])
                check_names(values[name], ())
        return values, settings

    @classmethod
    def _source_and_fields(cls, arguments: Arguments, client: Any = None) -> tuple[Any, Arguments]:
        """What to open, and the fields. The other settings join `model_kwargs`."""
        values, settings = cls._sorted(arguments)
        values["model_kwargs"] = settings | (values.get("model_kwargs") or {})
        client = values.pop("client", client)
        source, values["model_path"] = source_and_path(client, values.get("model_path"))
        return source, values

    def _change(self, arguments: Mapping[str, Any]) -> None:
        """Opens another model if they call for one. After an error, nothing has changed."""
        values, settings = self._sorted(arguments)
        source, before = self._client.source, dict(vars(self))
        if values.get("client") or values.get("model_path"):
            source, values["model_path"] = source_and_path(
                values.get("client"), values.get("model_path")
            )
        values.pop("client", None)
        for name, value in settings.items():
            where = (
                "generate_kwargs" if name in before.get("generate_kwargs", ()) else "model_kwargs"
            )
            values[where] = {**values.get(where, before[where]), name: value}
        client = self._client
        vars(self).update(values)
        try:
            if not client.is_for(source, self._loading(source)):
                self._open(source)
        except BaseException:
            vars(self).update(before)
            self._client = client
            raise
        self.__pydantic_fields_set__.update(values)


class Identified(Wrapper):
    """For LlamaIndex, whose ingestion cache is keyed by the dump of each step."""

    @model_serializer(mode="wrap")
    def custom_model_dump(self, handler: Any, info: Any) -> dict[str, Any]:
        """LlamaIndex's method, with what the fields do not say of the model."""
        data: dict[str, Any] = super().custom_model_dump(handler, info)  # type: ignore[misc]
        with contextlib.suppress(ModelClosedError):
            data["model_identity"] = self._client.identity()
        return data


class GenerativeWrapper(Wrapper):
    """A wrapper whose model writes text."""

    def as_model(self) -> tuple[Model, Arguments]:
        """The `strictcall.Model` that this object runs, and the options that it gives a call."""
        return self._client.hand_out(), request_fields(self._defaults(), {})

    def _arguments(self) -> Arguments:
        """Load and request settings. They are read at each call, so that a change takes effect."""
        raise NotImplementedError

    def _defaults(self) -> Arguments:
        return split(self._arguments())[1]

    def _loading(self, source: Any) -> Arguments:
        return split(self._arguments())[0]

    def _opened(self) -> None:
        self._client.check(self._defaults())


class Embedder(Wrapper):
    """A wrapper with the fields `normalize`, `dimensions` and `truncate`."""

    def _embed(self, texts: Sequence[str], instruction: str) -> list[list[float]]:
        # Unlike `Model.embed`, it takes a chat model that its user has handed over to embed.
        options = {name: vars(self)[name] for name in ("normalize", "dimensions", "truncate")}
        with self._client.using() as model:
            return runtime_of(model).embed(texts, instruction=instruction, **options).vectors


def shallow_copy(wrapper: _Wrapper, **fields: Any) -> _Wrapper:
    """A copy for the length of one call, which shares the original's hold on the model."""
    copy = BaseModel.__copy__(wrapper)
    vars(copy).update(fields)
    return copy


def ranker_key(ranker: Any) -> str:
    if isinstance(ranker, Model):
        return runtime_of(ranker).identity
    if isinstance(ranker, Wrapper):
        own = ("normalize", "dimensions", "truncate", "query_instruction", "text_instruction")
        return str([ranker._client.identity(), *map(vars(ranker).get, own)])  # noqa: SLF001
    return _token(ranker)[0]


@cached(LRUCache(64), key=id, lock=threading.Lock())
def _token(ranker: Any) -> tuple[str, Any]:
    """For one whose workings we cannot see. It is held, so that no other object gets its `id`."""
    return uuid.uuid4().hex, ranker


def warn_again(request: Request, notes: Mapping[str, Any]) -> None:
    """Gives the warnings of a reply from a framework's cache."""
    conflicts = [Conflict(**it) for it in notes.get("conflicts", ())]
    called = notes.get("finish_reason") != "stop"
    for warning in warnings_of(request, bool(notes.get("shortened")), conflicts, called=called):
        warn(warning)
