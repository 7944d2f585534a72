"""strictcall and its peers behind one interface. Each imports its library only when it is made."""

import json
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from benchmarks.workloads import Order

CONTEXT = 8192
MAX_TOKENS = 256
SLOTS = 64
# llama.cpp's default sampling.
SAMPLED = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}


class Setup(NamedTuple):
    model: str
    threads: int
    server: str | None
    # The peers' context. strictcall chooses its own.
    context: int
    fixed_order: bool


class Answer(NamedTuple):
    text: str
    tokens: int
    # Pairs of a name and its arguments.
    calls: tuple = ()


class Contender:
    """`call(messages, tools, name)` forces the named tool, or lets the model choose with None."""

    concurrent = False
    samples = False

    def __init__(self, path, threads, server, context=CONTEXT):
        self.path, self.threads, self.server, self.context = path, threads, server, context
        self.open()

    def close(self):
        pass

    def llama_settings(self):
        """What the peers are given in place of their defaults."""
        threads = {"n_threads": self.threads, "n_threads_batch": self.threads}
        return {
            "n_ctx": self.context,
            "n_gpu_layers": -1,
            "flash_attn": True,
            "verbose": False,
            **threads,
        }


def _named(name):
    return {"type": "function", "function": {"name": name}} if name else "auto"


def _from_openai(completion):
    message = completion["choices"][0]["message"]
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = tuple((function["name"], json.loads(function["arguments"])) for function in functions)
    return Answer(message.get("content") or "", completion["usage"]["completion_tokens"], calls)


class _LangChain(Contender):
    samples = True

    def write(self, messages, max_tokens, **sampling):
        return self.answer(self.llm.invoke(messages, max_tokens=max_tokens, **sampling))

    def extract(self, messages):
        return self.extracted(self.structured.invoke(messages))

    def call(self, messages, tools, name):
        return self.answer(self.llm.bind_tools(tools, tool_choice=_named(name)).invoke(messages))

    def extracted(self, result):
        text = result["parsed"].model_dump_json() if result["parsed"] else ""
        return self.answer(result["raw"])._replace(text=text)

    def answer(self, message):
        calls = tuple((call["name"], call["args"]) for call in message.tool_calls)
        return Answer(message.text, self.tokens(message), calls)


class Strictcall(_LangChain):
    concurrent = True

    def open(self, **settings):
        from langchain_strictcall import ChatLlamaCpp

        self.llm = ChatLlamaCpp(
            model_path=self.path,
            temperature=0,
            max_tokens=MAX_TOKENS,
            n_threads=self.threads,
            **settings,
        )
        self.structured = self.llm.with_structured_output(Order, include_raw=True)

    def extract_many(self, prompts, at_once):
        results = self.structured.batch(prompts, {"max_concurrency": at_once})
        return list(map(self.extracted, results))

    def tokens(self, message):
        return message.usage_metadata["output_tokens"]


class WithoutDrafts(Strictcall):
    def open(self):
        super().open(draft=False)


class Community(_LangChain):
    def open(self):
        from langchain_community.chat_models import ChatLlamaCpp

        self.llm = ChatLlamaCpp(
            model_path=self.path,
            temperature=0,
            max_tokens=MAX_TOKENS,
            repeat_penalty=1.0,
            rope_freq_base=0,
            rope_freq_scale=0,
            n_batch=512,
            streaming=False,
            verbose=False,
            model_kwargs=self.llama_settings(),
        )
        self.structured = self.llm.with_structured_output(Order, include_raw=True)

    def call(self, messages, tools, name):
        # It turns a call's empty content into None, on which the template crashes.
        return super().call([{**turn, "content": _text_of(turn)} for turn in messages], tools, name)

    def tokens(self, message):
        return message.response_metadata["token_usage"]["completion_tokens"]


class _OpenAI(Contender):
    samples = True

    def write(self, messages, max_tokens, **sampling):
        return self.complete(messages=messages, max_tokens=max_tokens, **sampling)

    def extract(self, messages):
        response_format = {"type": "json_object", "schema": Order.model_json_schema()}
        return self.complete(messages=messages, response_format=response_format)

    def complete(self, **fields):
        return _from_openai(self.send({"temperature": 0, "max_tokens": MAX_TOKENS, **fields}))


class LlamaCppPython(_OpenAI):
    def open(self):
        from llama_cpp import Llama

        self.llama = Llama(self.path, **self.llama_settings())
        self.own_format = self.llama.chat_format
        self.unbounded_sample, self.llama.sample = self.llama.sample, self.sample

    def sample(self, **arguments):
        # Its function-calling format ignores max_tokens, and can repeat a call for minutes.
        self.sampled += 1
        if self.sampled > MAX_TOKENS + 1:
            raise RuntimeError("It ran past max_tokens.")
        return self.unbounded_sample(**arguments)

    def send(self, fields):
        self.sampled = 0
        # Its one format that shows tools to a model whose template does not, and that has "auto".
        self.llama.chat_format = "chatml-function-calling" if "tools" in fields else self.own_format
        return self.llama.create_chat_completion(**fields)

    def call(self, messages, tools, name):
        # That format lists the tools in the system turn, so there has to be one.
        system = [{"role": "system", "content": "You are a helpful assistant."}]
        return self.complete(messages=system + messages, tools=tools, tool_choice=_named(name))


class LlamaServer(_OpenAI):
    concurrent = True

    def options(self):
        return f"-c {self.context}"

    def open(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        options = f"--host 127.0.0.1 --port {port} -t {self.threads} --jinja {self.options()}"
        self.process = subprocess.Popen(
            [self.server, "-m", self.path, *options.split()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(600):
            if self.process.poll() is not None:
                break
            try:
                urllib.request.urlopen(f"{self.url}/health", timeout=5).close()
                return
            except OSError:
                time.sleep(0.2)
        self.close()
        raise RuntimeError("llama-server did not start")

    def close(self):
        self.process.terminate()
        self.process.wait()

    def send(self, fields):
        request = urllib.request.Request(
            f"{self.url}/v1/chat/completions",
            json.dumps(fields).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request, timeout=600) as response:
            return json.load(response)

    def extract_many(self, prompts, at_once):
        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(self.extract, prompts))

    def call(self, messages, tools, name):
        # With a template that knows no tools, the server drops them, even under "required".
        return _call_as_json(self, messages, tools, name)

    def constrained(self, messages, schema):
        return self.complete(
            messages=messages, response_format={"type": "json_object", "schema": schema}
        )


class UnifiedServer(LlamaServer):
    def options(self):
        # A request that finds no room is failed, not queued.
        return f"-c {max(self.context, 256 * SLOTS)} -np {SLOTS} -kvu"


class SplitServer(LlamaServer):
    def options(self):
        # Each slot gets an equal part, which must hold a request.
        return f"-c {max(2 * self.context, 512 * SLOTS)} -np {SLOTS} -no-kvu"


class DraftingServer(UnifiedServer):
    def options(self):
        return f"{super().options()} --spec-type ngram-simple"


def _call_as_json(contender, messages, tools, name):
    """For peers that cannot force a named tool: list the tools, and constrain the arguments."""
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    listing = "\n".join(map(json.dumps, functions.values()))
    system = {
        "role": "system",
        "content": f"Give the arguments of the function as JSON.\n{listing}",
    }
    turns = [
        {"role": "user" if turn["role"] == "tool" else turn["role"], "content": _text_of(turn)}
        for turn in messages
    ]
    schema = {"additionalProperties": False, **functions[name]["parameters"]}
    answer = contender.constrained([system, *turns], schema)
    return Answer("", answer.tokens, ((name, json.loads(answer.text)),))


def _text_of(turn):
    return turn["content"] or turn["tool_calls"][0]["function"]["arguments"]


class _Constraining(Contender):
    def open(self):
        from llama_cpp import Llama

        self.llama = Llama(self.path, **self.llama_settings())

    def extract(self, messages):
        return self.constrained(
            messages, {**Order.model_json_schema(), "additionalProperties": False}
        )

    def call(self, messages, tools, name):
        return _call_as_json(self, messages, tools, name)

    def counted(self, text):
        return Answer(text, len(self.llama.tokenize(text.encode(), add_bos=False)))


class Outlines(_Constraining):
    def open(self):
        import outlines

        super().open()
        self.model = outlines.from_llamacpp(self.llama)
        self.generators = {}

    def write(self, messages, max_tokens):
        from outlines.inputs import Chat

        return self.counted(self.model(Chat(messages), temperature=0, max_tokens=max_tokens))

    def constrained(self, messages, schema):
        import outlines
        from outlines.inputs import Chat

        key = json.dumps(schema)
        if key not in self.generators:
            self.generators = {key: outlines.Generator(self.model, outlines.types.JsonSchema(key))}
        return self.counted(
            self.generators[key](Chat(messages), temperature=0, max_tokens=MAX_TOKENS)
        )


class Guidance(_Constraining):
    def open(self):
        import guidance
        from guidance.chat import ChatMLTemplate

        super().open()
        self.model = guidance.models.LlamaCpp(
            self.llama, echo=False, enable_monitoring=False, chat_template=ChatMLTemplate
        )

    def write(self, messages, max_tokens):
        import guidance

        return self.run(messages, guidance.gen("out", temperature=0, max_tokens=max_tokens))

    def constrained(self, messages, schema):
        import guidance

        rule = guidance.json("out", schema=schema, temperature=0, max_tokens=MAX_TOKENS)
        return self.run(messages, rule)

    def run(self, messages, rule):
        import guidance

        state = self.model
        for message in messages:
            with getattr(guidance, message["role"])():
                state += message["content"]
        with guidance.assistant():
            state += rule
        return self.counted(state["out"])


CONTENDERS = {
    "strictcall": Strictcall,
    "strictcall-undrafted": WithoutDrafts,
    # Another checkout of strictcall.
    "baseline": Strictcall,
    "langchain-community": Community,
    "llama-cpp-python": LlamaCppPython,
    "llama-server": LlamaServer,
    "llama-server-unified": UnifiedServer,
    "llama-server-split": SplitServer,
    "llama-server-ngram": DraftingServer,
    "outlines": Outlines,
    "guidance": Guidance,
}
