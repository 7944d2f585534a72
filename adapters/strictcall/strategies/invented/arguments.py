"""The required arguments of a reply's calls, and what kind of thing each one's name says it is."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import regex

from strictcall import exact_json, pointer
from strictcall.messages import Reply, Request
from strictcall.schema.read import walk
from strictcall.tools import Tool


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# The last word of a parameter's name says what it is: a `commit_message`, but a `message_id`.
_COMPOSED = _set(
    # What to look for, and what to run.
    "query queries q search term keyword pattern regex regexp glob sql command cmd argv arg "
    "argument flag script snippet program expression expr formula equation "
    # Edits, and the names in a repository.
    "patch diff edit old new replacement replace find branch ref rev revision commit tag "
    "function module package test "
    # The model's own words, plans and judgements.
    "str string message msg text body content subject summary description comment note reason "
    "reasoning rationale explanation thought reflection plan todo step task answer reply response "
    "question prompt instruction feedback output result outcome verdict sentiment confidence "
    "label intent topic kind emoji importance score "
    # How to go about it.
    "action operation op mode method format encoding status "
    "line range offset limit page index depth timeout k seed "
    # What it is expected to know.
    "latitude longitude lat lon lng coordinate"
)
_LOCATIONS = _set("path file filename filepath dir directory folder cwd root url uri")
_IDENTIFIERS = _set("id email phone password token api iban account ssn")
# These say nothing, so the word before them, or the tool's name, decides.
_VAGUE = _set("name value input data title list number no num target key address")
# Alone, these name whatever the model chooses to store or to type.
_STORED = _set("key value input data")
_CREATES = _set("create add new save write make draft post")
_DESTROYS = _set("delete remove rm erase drop destroy wipe")
_RUNS = _set("run exec execute eval evaluate interpreter python repl shell bash terminal")
_WORKSPACE = _set("command cmd script patch diff path filepath file filename glob")
_WORD = regex.compile(r"[\p{Han}\p{Thai}]|\p{Lu}+(?!\p{Ll})|\p{Lu}?\p{Ll}+|\p{Lo}+|\d+")
_PLACEHOLDER = re.compile(
    r"(?i)\bexample\.(?:com|org|net)|path[/_]to|\byour[_-]|^your |^<.*>$|^\s*$|^j(?:ohn|ane) doe$"
)
# For e-mail, or a telephone.
_ADDRESS = re.compile(r"[\w.+-]+@[\w.-]+|\+[\d ()-]{7,}")
# A line of code, or a phrase: names and addresses have capitals.
_WRITTEN = re.compile(r"[\n{=;|*$\\]|\w\(| -\w|\S (?:[a-z]\S{2,} (?:\S+ )?[a-z])")
_NOUN_PHRASE = re.compile(r"(?i)[^.,:;(]*?(?= (?:of|for|to|in|that|which|from|with)\b|[.,:;(]|$)")


class Argument(NamedTuple):
    call: int
    tool: Tool
    path: str
    value: Any
    # Its subschema.
    field: Mapping[str, Any]

    @property
    def name(self) -> str:
        return pointer.keys(self.path)[-1]

    @property
    def description(self) -> str:
        return str(self.field.get("description", ""))

    @property
    def is_listed(self) -> bool:
        return "enum" in self.field or str(self.value) in self.description

    @property
    def is_placeholder(self) -> bool:
        return isinstance(self.value, str) and bool(_PLACEHOLDER.search(self.value))

    @property
    def destroys(self) -> bool:
        return not _DESTROYS.isdisjoint(words_of(self.tool.name))

    @property
    def is_identifier(self) -> bool:
        """Whether it can only be given or looked up, and never worked out."""
        is_address = isinstance(self.value, str) and _ADDRESS.fullmatch(self.value)
        return bool(is_address and not self.is_composed) or self._head in _IDENTIFIERS

    @property
    def is_composed(self) -> bool:
        """Whether it is the model's part to write it, as with a query or a file's content."""
        if self._head in _IDENTIFIERS:
            return False
        tool, name = words_of(self.tool.name), self.name.casefold()
        if name in _STORED or (name == "title" and _CREATES.intersection(tool)):
            return True
        phrase = _NOUN_PHRASE.match(self.description[:200])
        described = words_of(phrase[0])[-1:] if phrase else []
        kinds = {*([self._head] if self._head else tool[-1:]), *described}
        kinds |= {it.removesuffix("s") for it in kinds}
        if kinds & _LOCATIONS:
            # A wrong guess at a path finds nothing, unless the tool destroys what it finds.
            return not (self.is_placeholder or self.destroys)
        is_code = kinds & {"code", "source"} and _RUNS.intersection(tool)
        is_written = isinstance(self.value, str) and _WRITTEN.search(self.value)
        return bool(kinds & _COMPOSED or is_code or is_written)

    @property
    def _head(self) -> str:
        """The last word of its name that says something."""
        return next((it for it in reversed(words_of(self.name)) if it not in _VAGUE), "")


def required_arguments(request: Request, reply: Reply) -> Iterator[Argument]:
    """Those of the calls that would be run. A required record counts by its own required keys."""
    tools = {tool.name: tool for tool in request.tools}
    bent = {conflict.call for conflict in reply.conflicts}
    for index, call in enumerate(reply.tool_calls):
        tool = tools[call.name]
        if not (tool.is_result or index in bent):
            root, arguments = tool.schema.json_schema, exact_json.plain_loads(call.arguments)
            yield from _members(Argument(index, tool, "", arguments, _merged(root, root)))


def has_workspace(request: Request) -> bool:
    """Whether the tools run code or work on files. Such an agent is meant to find its own way."""
    for tool in request.tools:
        names = walk.part(tool.schema.json_schema, "properties")
        kinds = {word for name in names for word in words_of(name)[-1:]}
        if kinds & _WORKSPACE or ("code" in kinds and _RUNS.intersection(words_of(tool.name))):
            return True
    return False


def words_of(text: str) -> list[str]:
    """Without case or accents. `orderId` and `order_id` have two each."""
    plain = regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", text))
    return [word.casefold() for word in _WORD.findall(plain)]


def _members(parent: Argument) -> Iterator[Argument]:
    required, root = parent.field.get("required"), parent.tool.schema.json_schema
    for key, value in parent.value.items():
        if isinstance(required, list) and key in required:
            field = _merged(root, walk.part(parent.field, "properties").get(key))
            member = parent._replace(path=parent.path + pointer.step(key), value=value, field=field)
            is_record = isinstance(value, dict) and "properties" in field
            yield from _members(member) if is_record and not member.is_composed else [member]


def _merged(root: Mapping[str, Any], node: Any) -> Mapping[str, Any]:
    """A subschema with what it refers to, and with its one branch that is not null."""
    if not isinstance(node, Mapping):
        return {}
    listed = next((node[key] for key in ("allOf", "anyOf", "oneOf") if key in node), ())
    branches = [it for it in listed if isinstance(it, dict) and it.get("type") != "null"]
    merged = {**(branches[0] if len(branches) == 1 else {}), **node}
    return {**(walk.target(root, merged.get("$ref")) or {}), **merged}
