"""The endpoints that generate, and those that count what they would be given."""

import hashlib
from typing import Any

from strictcall.driver import Task
from strictcall.errors import InvalidRequestError, warn
from strictcall.messages import Event, Reply
from strictcall.server.store import Owner, new_key, thread_of
from strictcall.server.work import Call, Stream, Whole, Work
from strictcall.strategies.choices import prepare_choices
from strictcall.wire.anthropic.request import parse_message_request
from strictcall.wire.anthropic.response import MessageWriter
from strictcall.wire.fields import Json, string_at, take_flag
from strictcall.wire.history import check_count
from strictcall.wire.json_text import write_json
from strictcall.wire.openai_chat.errors import error_body
from strictcall.wire.openai_chat.request import parse_chat_completion, parse_reported, scope_of
from strictcall.wire.openai_chat.response import ChatWriter
from strictcall.wire.openai_chat.text_response import TextWriter
from strictcall.wire.openai_responses.request import parse_response_request
from strictcall.wire.openai_responses.response import ResponseWriter

MAX_PROMPTS = 64
# A response repeats it in several events, which are written on the event loop.
MAX_METADATA = 65_536


def chat_completions(call: Call) -> Work:
    runtime, stream = call.served.runtime, take_flag(call.fields, "stream")
    request, writer = parse_chat_completion(
        call.fields.pop("messages", None), call.fields, call.model_name
    )
    request = call.completed(request)
    tasks = prepare_choices(runtime.prepare, request, writer.envelope.n)
    return _choices(tasks, writer, stream)


def completions(call: Call) -> Work:
    runtime, stream = call.served.runtime, take_flag(call.fields, "stream")
    prompts = call.take_texts("prompt", MAX_PROMPTS)
    writer = TextWriter.for_request(call.fields, call.model_name, len(prompts))
    tasks: list[Task[Reply]] = []
    for prompt in prompts:
        request = call.completed(parse_reported(prompt, call.fields))
        tasks += prepare_choices(runtime.prepare, request, writer.envelope.n)
    return _choices(tasks, writer, stream)


def _choices(tasks: list[Task[Reply]], writer: ChatWriter | TextWriter, stream: bool) -> Work:
    if stream:
        return Stream(tasks, writer.chunks, lambda failure: [error_body(failure)], named=False)
    return Whole(tasks, writer.completion)


def messages(call: Call) -> Work:
    runtime, stream = call.served.runtime, take_flag(call.fields, "stream")
    request, options = parse_message_request(call.fields)
    task = runtime.prepare(call.completed(request))
    writer = MessageWriter(call.model_name, options, task, runtime.context_size)
    if stream:
        return Stream(
            [task], lambda event, _: writer.chunks(event), writer.failed, True, writer.ping
        )
    return Whole([task], writer.completion)


def count_message_tokens(call: Call) -> Json:
    request, _ = parse_message_request(call.fields)
    return {"input_tokens": len(call.served.runtime.prompt(call.completed(request)))}


def responses(call: Call) -> Work:
    runtime, stream = call.served.runtime, take_flag(call.fields, "stream")
    asked, stores = dict(call.fields), take_flag(call.fields, "store", True)
    if len(write_json(asked.get("metadata"))) > MAX_METADATA:
        raise InvalidRequestError(f"metadata is over the limit of {MAX_METADATA:,} characters.")
    owner = _owner(call)
    earlier, items = _take_items(call, owner)
    conversation = call.store.packed([*earlier, *items])
    request, options = parse_response_request(call.fields, earlier, items)
    task = runtime.prepare(call.completed(request))
    key = new_key(thread_of(asked.get("previous_response_id", "")) or call.thread)
    writer = ResponseWriter(key, call.model_name, asked, options)

    def kept(response: Json) -> Json:
        if stores and not call.store.keep(owner, response, conversation):
            response["store"] = False
            warn("The conversation is too large for the server's store, so it was not stored.")
        return response

    def chunks(event: Event, _: int) -> list[Json]:
        written = writer.chunks(event)
        if isinstance(event, Reply):
            kept(written[-1]["response"])
        return written

    if stream:
        return Stream([task], chunks, writer.failed, named=True, ping=writer.ping)
    return Whole([task], lambda reply: kept(writer.completion(reply)))


def count_response_tokens(call: Call) -> Json:
    earlier, items = _take_items(call, _owner(call))
    request, _ = parse_response_request(call.fields, earlier, items)
    count = len(call.served.runtime.prompt(call.completed(request)))
    return {"object": "response.input_tokens", "input_tokens": count}


def _owner(call: Call) -> Owner:
    names = (scope_of(call.fields), string_at(call.fields, "cache_salt"))
    return Owner(call.key, hashlib.sha256(repr(names).encode()).hexdigest())


def _take_items(call: Call, owner: Owner) -> tuple[list[Any], list[Any]]:
    """Those of the previous response, and the request's own."""
    previous, given = string_at(call.fields, "previous_response_id"), call.fields.pop("input", [])
    call.fields.pop("previous_response_id", None)
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if not isinstance(items, list):
        raise InvalidRequestError("input must be a string or a list of items.")
    check_count(items)
    earlier = call.store.conversation(owner, previous) if previous else []
    return earlier, call.store.resolved(owner, items)


STREAMING = (chat_completions, completions, messages, responses)
