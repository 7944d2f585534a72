"""The contenders. `conversation(episode)` gives a function that runs one turn of an agent."""

import asyncio
from functools import partial

from benchmarks.contenders import CONTEXT, MAX_TOKENS, LlamaServer


class _LangChain:
    def conversation(self, episode):
        from langchain.agents import create_agent
        from langchain.agents.middleware import wrap_model_call
        from langchain_core.tools import StructuredTool

        @wrap_model_call
        def counted(request, handler):
            episode.step()
            return handler(request)

        def tool(name, arguments):
            # Given a JSON Schema, LangChain leaves validation to the tool.
            return StructuredTool(
                name=name,
                description=arguments.__doc__,
                args_schema=arguments.model_json_schema(),
                func=lambda **given: episode.call(name, **given),
            )

        domain, messages = episode.task.domain, []
        tools = [tool(*it) for it in domain.tools().items()]
        agent = create_agent(
            self.llm, tools, system_prompt=domain.system_prompt(), middleware=[counted]
        )

        def reply_to(text):
            asked = {"messages": [*messages, ("user", text)]}
            # The calls of one reply then run in their order.
            messages[:] = agent.invoke(asked, {"max_concurrency": 1})["messages"]
            return messages[-1].text

        return reply_to


class OursInLangChain(_LangChain):
    def __init__(self, path, threads, server):
        from langchain_strictcall import ChatLlamaCpp

        self.llm = ChatLlamaCpp(
            model_path=path, temperature=0, max_tokens=MAX_TOKENS, n_ctx=CONTEXT, n_threads=threads
        )

    def close(self):
        self.llm.close()


class ServerInLangChain(_LangChain):
    def __init__(self, path, threads, server):
        from langchain_openai import ChatOpenAI

        self.server = LlamaServer(path, threads, server)
        self.llm = ChatOpenAI(
            base_url=f"{self.server.url}/v1",
            api_key="unused",
            model="local",
            temperature=0,
            max_tokens=MAX_TOKENS,
            max_retries=0,
            timeout=600,
        )

    def close(self):
        self.server.close()


class OursInLlamaIndex:
    def __init__(self, path, threads, server):
        from llama_index.llms.strictcall import LlamaCPP

        self.llm = LlamaCPP(
            model_path=path,
            temperature=0,
            max_new_tokens=MAX_TOKENS,
            context_window=CONTEXT,
            n_threads=threads,
        )

    def close(self):
        self.llm.close()

    def conversation(self, episode):
        from llama_index.core.agent.workflow import FunctionAgent
        from llama_index.core.memory import ChatMemoryBuffer
        from llama_index.core.tools import FunctionTool, ToolMetadata

        class CountedAgent(FunctionAgent):
            async def take_step(self, *arguments, **keywords):
                episode.step()
                return await super().take_step(*arguments, **keywords)

        async def call(name, /, **given):
            # On the event loop, the calls of one reply run in their order.
            return episode.call(name, **given)

        domain = episode.task.domain
        tools = [
            FunctionTool(async_fn=partial(call, name), metadata=ToolMetadata(it.__doc__, name, it))
            for name, it in domain.tools().items()
        ]
        agent = CountedAgent(llm=self.llm, tools=tools, system_prompt=domain.system_prompt())
        memory = ChatMemoryBuffer.from_defaults(token_limit=CONTEXT)

        async def reply_to(text):
            return (await agent.run(text, memory=memory)).response.content or ""

        return lambda text: asyncio.run(reply_to(text))


SERVER = "llama-server"
AGENTS = {"langchain": OursInLangChain, "llamaindex": OursInLlamaIndex, SERVER: ServerInLangChain}
