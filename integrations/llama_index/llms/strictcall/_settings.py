"""The constructor of `LlamaCPP`, and what it reports about its model."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.generic_utils import messages_to_prompt as default_chat_prompt
from llama_index.core.base.llms.types import ChatMessage, LLMMetadata
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import default_completion_to_prompt
from llama_index.core.types import BaseOutputParser, PydanticProgramMode
from llama_index.core.utils import get_tokenizer
from pydantic import Field, PrivateAttr

from llama_index.llms.strictcall import _window
from llama_index.llms.strictcall._download import download
from llama_index.llms.strictcall._messages import is_plain, to_openai
from strictcall.chat.render.schema_text import describe_fields
from strictcall.compat.arguments import Arguments, split
from strictcall.compat.client import PromptInput, source_and_path
from strictcall.compat.wrapper import GenerativeWrapper, Identified
from strictcall.errors import warn_without_effect
from strictcall.wire.openai_chat.constraints import parse_response_format


class Configured(Identified, GenerativeWrapper, FunctionCallingLLM):
    model_url: str | None = Field(default=None, description="Where to download the GGUF from.")
    model_path: str | None = Field(default=None, description="A GGUF file, or a model's name.")
    temperature: float = 0.1
    max_new_tokens: int | None = Field(default=None, description="None: until the context is full.")
    context_window: int | None = Field(default=None, description="llama.cpp's n_ctx.")
    generate_kwargs: Arguments = Field(default_factory=dict, description="Request settings.")
    model_kwargs: Arguments = Field(default_factory=dict, description="Load settings.")
    verbose: bool = False
    is_function_calling_model: bool = Field(default=True, description="False selects ReActAgent.")
    tool_ranker: Any = Field(
        default=None, exclude=True, description="Embeddings or a reranker, for max_tools."
    )

    # The global tokenizer, and the model's tokens for each of its own.
    _ratio: tuple[int, float] = PrivateAttr(default=(0, 1.0))
    _template_tokens: int | None = PrivateAttr(default=None)

    def __init__(
        self,
        model_url: str | None = None,
        model_path: str | os.PathLike[str] | None = None,
        temperature: float | None = None,
        max_new_tokens: int | None = None,
        context_window: int | None = None,
        callback_manager: CallbackManager | None = None,
        generate_kwargs: Arguments | None = None,
        model_kwargs: Arguments | None = None,
        verbose: bool = False,
        system_prompt: str | None = None,
        messages_to_prompt: Callable[[Sequence[ChatMessage]], str] | None = None,
        completion_to_prompt: Callable[[str], str] | None = None,
        pydantic_program_mode: PydanticProgramMode = PydanticProgramMode.DEFAULT,
        output_parser: BaseOutputParser | None = None,
        *,
        client: Any = None,
        **others: Any,
    ) -> None:
        """`client` is a `llama_cpp.Llama` or a `strictcall.Model` to use instead of a file.

        Other keywords are load or request settings, and join `model_kwargs` or `generate_kwargs`.
        """
        # The classes for Ollama and OpenAI take a model's name first.
        if model_url and "://" not in str(model_url) and not model_path:
            model_url, model_path = None, model_url
        dicts = {"model_kwargs": model_kwargs or {}, "generate_kwargs": generate_kwargs or {}}
        given, settings = self._sorted(others | dicts | {"model_path": model_path})
        loading = split(settings)[0]
        defaults = {name: it for name, it in settings.items() if name not in loading}
        given["model_kwargs"] = loading | given["model_kwargs"]
        given["generate_kwargs"] = defaults | given["generate_kwargs"]
        if model_url and not (client or given["model_path"]):
            given["model_path"] = download(model_url)
        source, given["model_path"] = source_and_path(client, given["model_path"])
        values: Arguments = {
            "model_url": model_url,
            "temperature": 0.1 if temperature is None else temperature,
            "max_new_tokens": max_new_tokens,
            "context_window": context_window,
            "callback_manager": callback_manager or CallbackManager([]),
            "verbose": verbose,
            "system_prompt": system_prompt,
            "messages_to_prompt": messages_to_prompt,
            "completion_to_prompt": completion_to_prompt,
            "pydantic_program_mode": pydantic_program_mode,
            "output_parser": output_parser,
        }
        super().__init__(**values | given)
        if self.pydantic_program_mode not in ("default", "function", "llm"):
            warn_without_effect("pydantic_program_mode", "structured output uses the grammar")
        self._open(source)
        if temperature is None:
            self.temperature = self._client.runtime.named_defaults.get("temperature", 0.1)

    @property
    def metadata(self) -> LLMMetadata:
        """`context_window` is what retrieval may fill, which is less than the whole context."""
        model, tokenizer = self._client.load(), get_tokenizer()
        if self._ratio[0] != id(tokenizer):
            self._ratio = (id(tokenizer), _window.token_ratio(model, tokenizer))
        size = model.n_ctx()
        reply = _window.reply_room(size, self._defaults().get("max_tokens"))
        # A completion function only takes effect in `predict` where this is False.
        is_chat_model = self.completion_to_prompt is default_completion_to_prompt and self._chats
        return LLMMetadata(
            context_window=_window.packing_window(
                size, reply, self._template_tokens or 0, self._ratio[1]
            ),
            num_output=reply,
            model_name=self.model_path or self._client.runtime.name,
            is_chat_model=is_chat_model,
            is_function_calling_model=self.is_function_calling_model,
        )

    def tokenize(self, text: str) -> list[int]:
        """The ids of plain text. `Settings.tokenizer = llm.tokenize` makes packing exact."""
        return self._client.load().tokenize(text)

    def _opened(self) -> None:
        super()._opened()
        self._ratio, self._template_tokens = (0, 1.0), self._client.template_tokens()

    def _change(self, arguments: Mapping[str, Any]) -> None:
        if url := arguments.get("model_url"):
            arguments = {"model_path": download(url), **arguments}
        super()._change(arguments)

    @property
    def _chats(self) -> bool:
        """Whether anything can turn messages into a prompt."""
        return bool(self._template_tokens) or self.messages_to_prompt is not default_chat_prompt

    def _arguments(self) -> Arguments:
        own = {
            # Ollama's class says -1 for "the model's own".
            "n_ctx": None if self.context_window == -1 else self.context_window,
            "tool_ranker": self.tool_ranker,
            "verbose": self.verbose or None,
            "temperature": self.temperature,
            "max_tokens": self.max_new_tokens,
        }
        return own | self.model_kwargs | self.generate_kwargs

    def _chat_prompt(self, messages: Sequence[ChatMessage], given: Arguments) -> PromptInput:
        custom = self.messages_to_prompt
        if custom is None or custom is default_chat_prompt:
            return list(map(to_openai, messages))
        if given.get("tools") or given.get("functions"):
            warn_without_effect(
                "messages_to_prompt", "it cannot show tools, so calls with tools use the template"
            )
            return list(map(to_openai, messages))
        if not all(map(is_plain, messages)):
            warn_without_effect(
                "messages_to_prompt", "it shows only text, so other blocks go through the template"
            )
            return list(map(to_openai, messages))
        return custom(_with_schema(messages, given.get("response_format")))

    def _completion_prompt(self, prompt: str, formatted: bool) -> PromptInput:
        custom = self.completion_to_prompt
        if formatted:
            return prompt
        if custom is not None and custom is not default_completion_to_prompt:
            return custom(prompt)
        if self._chats:
            return self._chat_prompt([ChatMessage(prompt)], {})
        return prompt


def _with_schema(messages: Sequence[ChatMessage], response_format: Any) -> Sequence[ChatMessage]:
    """A raw prompt is sent as it is, so the fields have to be named before it is written."""
    output = None if response_format is None else parse_response_format(response_format)
    if output is None or output.json_schema is None or not messages:
        return messages
    *earlier, last = messages
    text = f"{last.content or ''}\n\nAnswer in JSON:\n{describe_fields(output.json_schema)}"
    return [*earlier, ChatMessage(text, role=last.role)]
