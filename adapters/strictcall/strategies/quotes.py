"""Ties a request's quotes to its sources, and lists those of its reply."""

import dataclasses
import itertools
from collections.abc import Sequence

from strictcall import cancellation
from strictcall.documents.document import as_document, images_of, without_text
from strictcall.errors import InvalidRequestError, SchemaError
from strictcall.messages import Message, Reply, Request
from strictcall.outputs.segments import SegmentsOutput
from strictcall.schema import Citation, Schema, Sources
from strictcall.schema.quotes.quoted import as_in_sources
from strictcall.tools import Tool

# The characters of a prompt that are searched, over all sources.
_MAX_SCANNED = 200_000_000
_OPENING = "<text>\n"


def with_sources(request: Request) -> Request:
    """The prompt shows every source, and each schema takes as quotes only their passages."""
    given, output = request.options.sources, request.output
    if given and request.shows_sources:
        request = dataclasses.replace(request, prompt=_showing(request.prompt, given))
    quoting = output if isinstance(output, Schema | SegmentsOutput) and output.has_quotes else None
    if not request.has_quotes:
        return request
    sources = Sources(_default_sources(request) if given is None else given)
    only_way = request.must_call and len(request.callable_tools) == 1
    bound = {tool.name: _tool(tool, sources, only_way) for tool in request.callable_tools}
    choice = request.tool_choice
    return dataclasses.replace(
        request,
        tools=tuple(bound.get(tool.name, tool) for tool in request.tools),
        tool_choice=bound[choice.name] if isinstance(choice, Tool) else choice,
        output=quoting.quoting(sources) if quoting and not request.must_call else output,
    )


def with_citations(request: Request, reply: Reply) -> Reply:
    """Lists the quotes, and gives each the white space of its source.

    `request` is one that `with_sources` gave, and `reply` has been validated.
    """
    schemas, output = {tool.name: tool.schema for tool in request.callable_tools}, request.output
    found: list[Citation] = []
    calls, text = [], reply.text
    for index, call in enumerate(reply.tool_calls):
        cited = schemas[call.name].citations(call.arguments)
        found += (dataclasses.replace(citation, call=index) for citation in cited)
        calls.append(dataclasses.replace(call, arguments=as_in_sources(call.arguments, cited)))
    if reply.finish_reason == "stop" and isinstance(output, Schema | SegmentsOutput):
        cited = output.citations(text)
        found += cited
        if isinstance(output, Schema):
            text = as_in_sources(text, cited)
    if not found:
        return reply
    return dataclasses.replace(reply, text=text, tool_calls=tuple(calls), quotes=tuple(found))


def _tool(tool: Tool, sources: Sources, only_way: bool) -> Tool:
    if not tool.schema.has_quotes:
        return tool
    try:
        schema = tool.schema.quoting(sources)
    except SchemaError as error:
        if only_way:
            raise SchemaError(f"Tool {tool.name!r}: {error}") from None
        # The other tools stay usable. A call to this one fails its validation.
        schema = tool.schema.quoting(sources, in_grammar=False)
    return dataclasses.replace(tool, schema=schema)


def _showing(
    prompt: tuple[Message, ...] | str, sources: Sequence[str]
) -> tuple[Message, ...] | str:
    held = prompt if isinstance(prompt, str) else "\0".join(it.content for it in prompt)
    scanned = [source for source in sources if as_document(source).scans]
    if scanned and isinstance(prompt, str):
        raise InvalidRequestError(without_text(as_document(scanned[0])))
    missing = _missing([it for it in sources if not as_document(it).scans], held) + scanned
    if not missing:
        return prompt
    if isinstance(prompt, str):
        raise InvalidRequestError(
            f"A raw prompt is used as it is, and does not hold sources[{sources.index(missing[0])}]"
            ". Put the sources in it, or pass messages."
        )
    # They have no labels such as "Source 1", which a model would try to quote.
    blocks = [f"{_OPENING}{text}\n</text>\n\n" for text in missing]
    starts = itertools.accumulate(map(len, blocks), initial=len(_OPENING))
    placed = zip(map(as_document, missing), starts, strict=False)
    shown, scans = "".join(blocks), tuple(it for pair in placed for it in images_of(*pair))
    # Before the question, so that further questions and an agent's steps find them cached.
    users = [index for index, message in enumerate(prompt) if message.role == "user"]
    if not users:
        return (*prompt, Message("user", shown.rstrip("\n"), images=scans))
    at = users[-1]
    images = scans + tuple(
        dataclasses.replace(it, at=it.at + len(shown)) for it in prompt[at].images
    )
    asking = dataclasses.replace(prompt[at], content=shown + prompt[at].content, images=images)
    return (*prompt[:at], asking, *prompt[at + 1 :])


def _missing(sources: Sequence[str], prompt: str) -> list[str]:
    """Sources that the prompt holds in their own order cost one pass over it."""
    missing, position, scanned = [], 0, 0
    for source in dict.fromkeys(sources):
        cancellation.checkpoint()
        text = source.strip()
        if (start := prompt.find(text, position)) >= 0:
            scanned += start - position
        else:
            scanned += len(prompt)
            start = prompt.find(text, 0, position + len(text))
        if start < 0:
            missing.append(source)
        else:
            position = start
        if scanned > _MAX_SCANNED:
            raise InvalidRequestError(
                f"{len(sources):,} sources are too many to look for in a prompt of "
                f"{len(prompt):,} characters. Pass fewer, or put them in the prompt in their order."
            )
    return missing


def _default_sources(request: Request) -> list[str]:
    given = (message for message in request.messages if not message.added)
    return [message.content for message in given if message.role in ("user", "tool")]
