"""What the tests of both frameworks share."""

from pathlib import Path

from llama_index.llms.strictcall import LlamaCPP

GUIDES = {
    name: (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text(encoding="utf-8")
    for name in ("langchain", "llamaindex", "migration")
}
# A template whose replies may hold reasoning, text and calls together.
TAGGED = """
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>
{{ message.reasoning_content }}
</think>

{% endif %}{{ message.content or "" }}
{%- for call in message.tool_calls or [] %}{{ "" if loop.first else "\\n" }}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def text(llm, **options):
    if isinstance(llm, LlamaCPP):
        return llm.complete("Go\n", **options).text
    reply = llm.invoke("Go\n", **options)
    return getattr(reply, "content", reply)
