"""How our own cost grows with the number of tools and the length of streamed arguments."""

import time

import strictcall
from benchmarks.measure import DecodeClock
from strictcall import Model

MESSAGES = [{"role": "user", "content": "Go."}]


def tools(count, attempt):
    """New schemas each time, so that no cache helps."""

    def parameters(number):
        properties = {
            f"city_{attempt}_{count}_{number}": {"type": "string", "description": "A city."},
            "days": {"type": "integer", "minimum": 1, "maximum": number + 2},
            "unit": {"enum": ["metric", "imperial"]},
        }
        return {"type": "object", "properties": properties, "required": ["days"]}

    return [
        {
            "name": f"tool_{number}",
            "description": "Does one thing.",
            "parameters": parameters(number),
        }
        for number in range(count)
    ]


def preparing(model, count, attempt):
    """A stream is returned once the schemas are read, the prompt rendered and the grammar built."""
    given, start = tools(count, attempt), time.perf_counter()
    model.create_chat_completion(MESSAGES, tools=given, stream=True).close()
    return time.perf_counter() - start


def streaming(model, clock, tokens):
    text = {"type": "string", "minLength": 100_000}
    tool = {"name": "save", "parameters": {"properties": {"text": text}, "required": ["text"]}}
    clock.seconds, start = 0.0, time.perf_counter()
    options = {"tools": [tool], "tool_choice": "save", "max_tokens": tokens, "seed": 1}
    *_, last = model.create_chat_completion(MESSAGES, stream=True, **options)
    assert last["usage"]["completion_tokens"] == tokens
    return time.perf_counter() - start - clock.seconds


def main():
    clock = DecodeClock()
    with Model(strictcall.starter_model(), n_ctx=16384) as model:
        preparing(model, 1, 0)
        for count in (20, 200):
            best = min(preparing(model, count, attempt) for attempt in range(3))
            print(f"{count} tools: {best * 1000:.0f} ms to prepare a request")
        for tokens in (400, 4000):
            seconds = streaming(model, clock, tokens)
            print(f"{tokens} streamed tokens: {seconds * 1000:.0f} ms outside llama_decode")


if __name__ == "__main__":
    main()
