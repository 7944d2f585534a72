"""Reads `chat_template=` in each of the forms that people have a template in."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from strictcall.documents.files import read_text
from strictcall.errors import InvalidRequestError, TemplateError

TemplateSetting = str | os.PathLike[str] | None

_KEY = "tokenizer.chat_template"
_JINJA = re.compile(r"\{[{%]")
_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def sources(setting: TemplateSetting, metadata: Mapping[str, str]) -> tuple[str | None, str | None]:
    """The Jinja for requests without tools, and for those with. `metadata` is the GGUF's."""
    named = {
        key.removeprefix(_KEY).removeprefix(".") or "default": source
        for key, source in sorted(metadata.items(), reverse=True)
        if key.startswith(_KEY) and source and key != f"{_KEY}s"
    }
    if not isinstance(setting, str | os.PathLike | None):
        raise InvalidRequestError("chat_template must be Jinja source, a file or a name.")
    if setting:
        named = _given(setting, {"chatml": _CHATML, **named})
    plain, for_tools = named.get("default"), named.get("tool_use")
    return plain or for_tools, for_tools or plain


def _given(setting: str | os.PathLike[str], known: Mapping[str, str]) -> dict[str, str]:
    if isinstance(setting, str):
        if setting in known:
            return {"default": known[setting]}
        if _JINJA.search(setting) or setting.lstrip().startswith("{"):
            return _in_text(setting.removeprefix("\ufeff"), "chat_template")
        if not os.path.exists(os.path.expanduser(setting)):
            raise TemplateError(
                f"chat_template={setting!r:.80} is not Jinja source, a file that exists, or one of "
                f"the names {sorted(known)}."
            )
    return _in_text(read_text(setting), str(setting))


def _in_text(text: str, origin: str) -> dict[str, str]:
    """`text` is Jinja, or JSON as in tokenizer_config.json and chat_template.json."""
    if not re.match(r'\s*(\{\s*["}]|"|\[\s*\{\s*")', text):
        if not _JINJA.search(text):
            fault = "holds no Jinja" if text.strip() else "is empty"
            raise TemplateError(f"{origin} {fault}, so it cannot show any message.")
        return {"default": text}
    try:
        value: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        if '"chat_template"' in text or not _JINJA.search(text):
            raise TemplateError(f"{origin} starts as JSON does, but is not JSON: {error}") from None
        return {"default": text}
    found = value.get("chat_template") if isinstance(value, dict) else value
    if isinstance(found, list) and all(isinstance(it, dict) for it in found):
        found = {str(it.get("name")): it.get("template") for it in found}
    named = found if isinstance(found, dict) else {"default": found}
    if not any(isinstance(named.get(name), str) for name in ("default", "tool_use")):
        raise TemplateError(f'{origin} is JSON with no default template under "chat_template".')
    return {name: source for name, source in named.items() if isinstance(source, str)}
