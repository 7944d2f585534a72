"""A loaded model."""

import functools
import logging
import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack, overload

from strictcall import driver
from strictcall.cancellation import on_thread
from strictcall.chat.dialect import Dialect
from strictcall.chat.format import DialectSetting
from strictcall.chat.render.generic import NoActionSetting
from strictcall.chat.source import TemplateSetting
from strictcall.decisions import Decider, DecisionOptions
from strictcall.errors import InvalidRequestError
from strictcall.grammar.backends.compiler import Backend
from strictcall.models import names
from strictcall.options.loading import LoadSettings
from strictcall.options.parsing import refuse_unknown
from strictcall.options.request import ChatOptions, ModelDefaults
from strictcall.runtime import Runtime
from strictcall.strategies.choices import prepare_choices
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_chat_completion, parse_request

if TYPE_CHECKING:
    from llama_cpp import Llama

Messages = Sequence[Mapping[str, Any]]


class ModelSettings(LoadSettings, ModelDefaults, total=False):
    """The further keywords of `Model`."""


class Model:
    """A GGUF model, safe to call from any number of threads.

    It takes the arguments of `llama_cpp.Llama` under their own names. Models with the same file
    and load settings share their weights, cache and forward passes.
    """

    def __init__(
        self,
        model_path: "str | os.PathLike[str] | Llama",
        *,
        chat_template: TemplateSetting = None,
        dialect: DialectSetting = None,
        backend: Backend = "auto",
        no_action: NoActionSetting = None,
        function_template: str | None = None,
        verbose: bool = False,
        **settings: Unpack[ModelSettings],
    ) -> None:
        """Loads the model, and first downloads it if it is given by name.

        Args:
            model_path: A GGUF file; a starter, such as `"granite"`; `"owner/repo:Q4_K_M"` on
                huggingface.co; `"ollama:NAME"`; or a `llama_cpp.Llama`, whose weights are used.
            chat_template: In place of the GGUF's: Jinja source, a `.jinja` or
                `tokenizer_config.json` file, `"chatml"`, or the name of another in the GGUF.
            dialect: The tool-call syntax, in place of the one inferred from the template.
            backend: The grammar engine.
            no_action: In the generic dialect, the function that stands for answering without a
                tool. False leaves it out.
            function_template: In the generic dialect, the Jinja source that lists the tools.
            verbose: Shows the `strictcall` logger, which also carries llama.cpp's lines.
            **settings: Load settings, such as `n_ctx`, `n_gpu_layers` and `mmproj_path`; and
                the defaults of each request, such as `seed`, `on_conflict` and `locale`.

        Raises:
            ModelNotFoundError: No such file or name exists.
            ModelLoadError: The download failed, or the file is broken or too large.
            InvalidRequestError: An argument is misspelt or out of range.
        """
        self._rebuild = functools.partial(
            type(self),
            model_path,
            chat_template=chat_template,
            dialect=dialect,
            backend=backend,
            no_action=no_action,
            function_template=function_template,
            verbose=verbose,
            **settings,
        )
        if verbose:
            _log_to_stderr()
        given: dict[str, Any] = dict(settings)
        defaults = {name: given.pop(name, None) for name in ModelDefaults.__annotations__}
        self._runtime = Runtime(
            model_path,
            given,
            chat_template=chat_template,
            dialect=dialect,
            backend=backend,
            no_action=no_action,
            function_template=function_template,
            defaults=defaults,
        )

    @classmethod
    def from_pretrained(
        cls,
        repo_id: str,
        filename: str | None = None,
        *,
        additional_files: Sequence[str] | None = None,
        revision: str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_dir: str | os.PathLike[str] | None = None,
        token: str | bool | None = None,
        **arguments: Any,
    ) -> Self:
        """Downloads a GGUF from huggingface.co and loads it.

        Args:
            repo_id: `owner/repo`, or `owner/repo:TAG` in place of a `filename`.
            filename: It may hold wildcards. Without it, the file is chosen as for `Model(repo_id)`.
            additional_files: Further files to fetch beside the model, with wildcards too.
            revision: A branch, tag or commit.
            cache_dir: The hub's cache. This is not the `cache_dir` of `Model`.
            local_dir: A plain folder for the files, in place of the cache.
            token: For a gated or private repository. The default is the hub's own login.
            **arguments: Those of `Model`.
        """
        where = {"revision": revision, "cache_dir": cache_dir, "local_dir": local_dir}
        arguments |= {"additional_files": additional_files, "token": token, **where}
        path, arguments = names.download_pretrained(repo_id, filename, arguments)
        return cls(path, **arguments)

    @property
    def dialect(self) -> Dialect:
        """The tool-call syntax in use."""
        return self._runtime.dialect

    @property
    def model_path(self) -> str:
        """The GGUF file, also for a model that was given by name."""
        return str(self._runtime.path)

    @property
    def reranks(self) -> bool:
        """Whether the model is a cross-encoder, for `rerank`."""
        return self._runtime.reranks

    def n_ctx(self) -> int:
        """The tokens that one request may use, prompt and reply together."""
        return self._runtime.context_size

    def tokenize(self, text: str) -> list[int]:
        """The ids of plain text: no BOS, and no control token whatever the text spells."""
        self._runtime.check_open()
        if not isinstance(text, str):
            raise InvalidRequestError(f"text must be a string, not {type(text).__name__}.")
        return self._runtime.vocabulary.encode_text(text)

    def tokenize_chat(
        self, messages: Messages, tools: Sequence[Any] | None = None, **fields: Any
    ) -> list[int]:
        """The ids of the prompt that `create_chat_completion` would evaluate."""
        return self._runtime.prompt(
            parse_request(parse_messages(messages), {"tools": tools, **fields})
        )

    @overload
    def create_chat_completion(
        self, messages: Messages, *, stream: Literal[False] = False, **fields: Unpack[ChatOptions]
    ) -> dict[str, Any]: ...

    @overload
    def create_chat_completion(
        self, messages: Messages, *, stream: Literal[True], **fields: Unpack[ChatOptions]
    ) -> Generator[dict[str, Any]]: ...

    def create_chat_completion(
        self, messages: Messages, *, stream: bool = False, **fields: Unpack[ChatOptions]
    ) -> dict[str, Any] | Generator[dict[str, Any]]:
        """OpenAI's chat completion, with its fields and shapes."""
        request, writer = parse_chat_completion(messages, fields, self._runtime.name)
        tasks = prepare_choices(self._runtime.prepare, request, writer.envelope.n)
        if stream:
            return driver.stream_all(tasks, writer.chunks)
        return writer.completion(*driver.run_all(tasks))

    def decide(
        self, state: Any, questions: Mapping[str, Any], **options: Unpack[DecisionOptions]
    ) -> dict[str, dict[str, Any]]:
        """An answer with probabilities for each question, under the question's name.

        Args:
            state: What the questions are about: text, JSON data or messages, with images.
            questions: Each has a `type` (`"noul"` for yes or no, `"choice"` or `"score"`),
                `instructions` and `criteria`, as in `langchain_core.decisions`.
            **options: `examples`, pairs of a state and its answers by name, which vote and
                calibrate the probabilities; `example_ranker`; and `timeout`, in seconds.
        """
        return self._decider(questions, options).task(state).run().answers

    async def adecide(
        self, state: Any, questions: Mapping[str, Any], **options: Unpack[DecisionOptions]
    ) -> dict[str, dict[str, Any]]:
        """`decide`, without blocking the event loop. Cancelling it ends the work."""
        task = await on_thread(lambda: self._decider(questions, options).task(state))
        return (await task.arun()).answers

    def decide_batch(
        self,
        states: Iterable[Any],
        questions: Mapping[str, Any],
        **options: Unpack[DecisionOptions],
    ) -> list[dict[str, dict[str, Any]]]:
        """`decide` for each state, in order, in shared forward passes. `timeout` is for each."""
        return [it.answers for it in self._decider(questions, options).batch(states)]

    def _decider(self, questions: Mapping[str, Any], options: DecisionOptions) -> Decider:
        refuse_unknown(options, list(DecisionOptions.__annotations__))
        return Decider(self._runtime, questions, **options)

    def embed(
        self,
        texts: Sequence[str],
        *,
        normalize: bool = False,
        dimensions: int | None = None,
        instruction: str = "",
        truncate: bool | None = None,
    ) -> list[list[float]]:
        """One vector for each text, in order.

        Args:
            texts: The texts.
            normalize: Whether to scale each vector to length 1.
            dimensions: Keep this many leading dimensions, before normalising.
            instruction: Goes before each text, such as e5's "query: " or "passage: ".
            truncate: By default a text over the model's limit is read whole, in windows. `True`
                cuts it with a warning, and `False` refuses it.
        """
        self._runtime.check_embeds()
        found = self._runtime.embed(
            texts,
            truncate=truncate,
            normalize=normalize,
            dimensions=dimensions,
            instruction=instruction,
        )
        return found.vectors

    def rerank(
        self, query: str, documents: Sequence[str], *, truncate: bool | None = None
    ) -> list[float]:
        """A cross-encoder's score for each document, in order. Higher is more relevant.

        Args:
            query: What the documents should answer.
            documents: The texts to score.
            truncate: By default a pair over the model's limit gets the score of its best window.
                `True` cuts it with a warning, and `False` refuses it.
        """
        return self._runtime.rerank(query, documents, truncate=truncate).scores

    def close(self) -> None:
        """Ends this model's calls, and frees the memory unless another `Model` shares it."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """A model pickles as its path or name and its settings, and loads where it is unpickled."""
        return self._rebuild, ()

    def __repr__(self) -> str:
        return f"Model({self.model_path!r})"


def runtime_of(model: Model) -> Runtime:
    """For the rest of the distribution. It is not public."""
    return model._runtime  # noqa: SLF001


def _log_to_stderr() -> None:
    logger = logging.getLogger("strictcall")
    logger.setLevel(logging.INFO)
    if not logging.getLogger().handlers and len(logger.handlers) == 1:
        logger.addHandler(logging.StreamHandler())
