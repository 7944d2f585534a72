"""Reads the tools of a request: functions, free-text tools, and namespaces of either."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, create_model

from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError, InvalidResultError, warn_without_effect
from strictcall.outputs.text import text_output
from strictcall.tools import MAX_GIVEN_TOOLS, make_tool
from strictcall.wire.fields import as_list, as_object, located, string_at
from strictcall.wire.hints import is_offered

# Input items that hold more tools.
TOOL_ITEMS = ("additional_tools", "tool_search_output")
MAX_NAMESPACE_LENGTH = 256

_KINDS = ("function", "custom")
# A schema of the result does not bear on the call, and every tool is strict.
_UNUSED = ("allowed_callers", "defer_loading", "output_schema", "strict", "type")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Address(NamedTuple):
    """What the client calls a tool. The namespace is empty if it is in none."""

    namespace: str
    name: str


_Listed = tuple[Address, Mapping[str, Any]]


class Toolset:
    """A model knows one flat list of functions, so this translates to it and back."""

    def __init__(self, tools: Any, items: Sequence[Any]) -> None:
        listed = list(_flattened(tools))
        for address, count in Counter(address for address, _ in listed).items():
            if count > 1:
                raise InvalidRequestError(
                    f"{count} tools are named {address.name!r:.80}; names must differ."
                )
        self._tools = dict(listed)
        for item in items:
            if isinstance(item, Mapping) and item.get("type") in TOOL_ITEMS:
                self._tools.update(_flattened(item.get("tools")))
        self._names = Counter(address.name for address in self._tools)
        self._addresses = {self._shown(address): address for address in self._tools}

    def functions(self) -> list[Any]:
        """As a chat completion takes them."""
        _check_count(len(self._tools))
        return [_function(self._shown(address), tool) for address, tool in self._tools.items()]

    def shown_name(self, call: Mapping[str, Any]) -> str:
        """The model's name for the tool that an earlier call or `tool_choice` names."""
        return self._shown(Address(_namespace(call, "namespace"), string_at(call, "name")))

    def address(self, shown_name: str) -> Address:
        return self._addresses[shown_name]

    def takes_text(self, shown_name: str) -> bool:
        return self._tools[self.address(shown_name)].get("type") == "custom"

    def restated_choice(self, choice: Any) -> Any:
        """`tool_choice`, in the model's names."""
        match choice:
            case {"type": "allowed_tools", "tools": list() as listed}:
                _check_count(len(listed))
                allowed = [as_object(tool, "An allowed tool") for tool in listed]
                whole = {string_at(it, "name") for it in allowed if it.get("type") == "namespace"}
                names = [name for name, it in self._addresses.items() if it.namespace in whole]
                names += [
                    self.shown_name(it) for it in allowed if it.get("type") in (*_KINDS, None)
                ]
                return {**choice, "tools": names}
            case {"type": "function" | "custom", "name": str()}:
                return {"name": self.shown_name(choice)}
        return choice

    def _shown(self, address: Address) -> str:
        """The plain name, which is how clients' prompts speak of it, unless another tool has it."""
        others = self._names[address.name] - (address in self._tools)
        return "__".join(address) if address.namespace and others else address.name


def _flattened(tools: Any) -> Iterator[_Listed]:
    _check_count(len(as_list(tools, "tools")))
    for given in tools:
        checkpoint()
        tool = as_object(given, "A tool")
        if tool.get("type") == "namespace":
            yield from _members(tool)
        elif is_offered(tool, _KINDS):
            yield Address("", _name(tool)), tool


def _members(namespace: Mapping[str, Any]) -> Iterator[_Listed]:
    name, about = _namespace(namespace, "name"), string_at(namespace, "description")
    members = as_list(namespace.get("tools"), "A namespace's tools")
    _check_count(len(members))
    label = f"[{name}: {about}]" if about else f"[{name}]"
    for given in members:
        checkpoint()
        if is_offered(tool := as_object(given, "A tool"), _KINDS):
            description = f"{label} {string_at(tool, 'description')}".rstrip()
            yield Address(name, _name(tool)), {**tool, "description": description}
            # The namespace's own description may be long, so only the first has it.
            label = f"[{name}]"


def _name(tool: Mapping[str, Any]) -> str:
    # Some clients send a chat completion's form of a function.
    name = string_at(as_object(tool.get("function", tool), "A tool's function"), "name")
    if not name:
        raise InvalidRequestError("A tool needs a name.")
    return name


def _namespace(fields: Mapping[str, Any], key: str) -> str:
    name = string_at(fields, key)
    if len(name) > MAX_NAMESPACE_LENGTH:
        raise InvalidRequestError(
            f"A namespace's name has at most {MAX_NAMESPACE_LENGTH} characters."
        )
    return name


def _check_count(count: int) -> None:
    if count > MAX_GIVEN_TOOLS:
        raise InvalidRequestError(f"{count:,} tools were given; the limit is {MAX_GIVEN_TOOLS:,}.")


def _function(name: str, tool: Mapping[str, Any]) -> Any:
    checkpoint()
    if tool.get("defer_loading"):
        warn_without_effect("defer_loading", "all tools are shown, unless you pass max_tools")
    if tool.get("type") != "custom":
        return {key: it for key, it in tool.items() if key not in _UNUSED} | {"name": name}
    description = f"{string_at(tool, 'description')}\nPut the whole text in `input`.".lstrip()
    with located(f"Tool {name!r:.80}"):
        match tool.get("format"):
            case None | {"type": "text"}:
                return make_tool(name, description, _FREE_TEXT)
            case {"syntax": "lark" | "regex" as syntax, "definition": str() as source}:
                description += f" It must match this {syntax} grammar:\n{source}"
                return make_tool(name, description, _matching(syntax, source))
        raise InvalidRequestError("format must be text, or a grammar in 'lark' or 'regex'.")


@functools.lru_cache(16)
def _matching(syntax: str, source: str) -> type[BaseModel]:
    """The text is a string in the model's own call syntax, so the grammar is its validator."""
    grammar = text_output(syntax, source)

    def check(text: str) -> str:
        try:
            return grammar.load(text)
        except InvalidResultError:
            raise ValueError("it does not match the tool's grammar") from None

    return create_model("Input", input=Annotated[str, AfterValidator(check)])
