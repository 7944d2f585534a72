"""The settings of one request."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from strictcall.coercion import check_locale, check_timezone
from strictcall.options.sources import source_texts

OnConflict = Literal["warn", "raise", "allow", "tell"]
MAX_STOPS = 1024
MAX_STOP_LENGTH = 4096
_Fraction = Annotated[float, Field(ge=0, le=1)]
_Finite = Annotated[float, Field(allow_inf_nan=False)]


class Sampling(BaseModel):
    """Applied in llama.cpp's order: bias, penalties, grammar, top-k, top-p, min-p, temperature."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    temperature: Annotated[_Finite, Field(ge=0)] = 0.2
    top_k: Annotated[int, Field(ge=-1)] = 0
    top_p: _Fraction = 1.0
    min_p: _Fraction = 0.0
    repeat_penalty: Annotated[_Finite, Field(gt=0)] = 1.0
    presence_penalty: _Finite = 0.0
    frequency_penalty: _Finite = 0.0
    last_n_tokens_size: Annotated[int, Field(ge=-1)] = 64
    logit_bias: dict[int, Annotated[float, Field(lt=1e30)]] = {}
    seed: int | None = None


class Options(Sampling):
    """The settings of one request."""

    max_tokens: Annotated[int, Field(gt=0)] | None = None
    stop: tuple[Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)], ...] = ()
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=100)] = 0
    timeout: Annotated[float, Field(gt=0, le=1e6)] | None = None
    # None leaves thinking to the template's default.
    enable_thinking: bool | None = None
    # Tokens of reasoning, after which the block is closed for the model.
    reasoning_budget: Annotated[int, Field(ge=0)] | None = None
    reasoning_effort: str | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    # "report" gives finish_reason="length" for a cut-off call or typed result, as OpenAI does.
    on_length: Literal["raise", "close", "report"] = "raise"
    # None tells the model of a refused call, and raises for a value that the conversation gave.
    on_conflict: OnConflict | None = None
    # How the conversation writes dates and numbers, and the zone of a time that names none.
    locale: str | None = None
    timezone: str | None = None
    max_tools: Annotated[int, Field(gt=0, le=1024, strict=True)] | None = None
    # What chooses them. None is BM25; `retrieval.rankers` checks the rest.
    tool_ranker: Any = None
    allowed_token_ids: Annotated[tuple[int, ...], Field(min_length=1)] | None = None
    # Whether end-of-generation tokens and stop tokens join `allowed_token_ids`.
    allow_end_tokens: bool = True
    # Off, the request neither reads the cache nor leaves anything in it for others.
    cache_prompt: bool = True
    # Requests share cached prefixes only if this is equal.
    cache_salt: Annotated[str, Field(max_length=1024)] | None = None
    # What the reply starts with.
    prefill: str = ""
    # None continues a last assistant message unless the request has tools or an output type.
    continue_final_message: bool | None = None
    # What a quote may be taken from. None stands for the user's and the tools' messages.
    sources: tuple[str, ...] | None = None

    def given(self) -> dict[str, Any]:
        """The options that were passed, whatever their values."""
        return {name: getattr(self, name) for name in self.model_fields_set}

    @property
    def scored(self) -> bool:
        return self.logprobs or self.top_logprobs > 0

    @field_validator("stop", mode="before")
    @classmethod
    def _one_stop(cls, value: object) -> object:
        if isinstance(value, list | tuple | set) and len(value) > MAX_STOPS:
            raise ValueError(f"it has {len(value):,} strings, and the limit is {MAX_STOPS:,}")
        return (value,) if isinstance(value, str) else value

    @field_validator("sources", mode="before")
    @classmethod
    def _texts(cls, value: object) -> object:
        return None if value is None else source_texts(value)

    @field_validator("locale")
    @classmethod
    def _known_locale(cls, name: str | None) -> str | None:
        if name is not None:
            check_locale(name)
        return name

    @field_validator("timezone")
    @classmethod
    def _known_timezone(cls, name: str | None) -> str | None:
        if name is not None:
            check_timezone(name)
        return name

    @field_validator("max_tokens", mode="before")
    @classmethod
    def _no_limit(cls, value: object) -> object:
        # llama-cpp-python's spelling of "until the context is full".
        return None if value == -1 else value
