"""A LlamaIndex pydantic program: python pydantic_program.py [MODEL.gguf]"""

import sys

from llama_index.core.program import FunctionCallingProgram
from pydantic import BaseModel, Field

import strictcall
from llama_index.llms.strictcall import LlamaCPP


class Song(BaseModel):
    title: str = Field(max_length=40)
    seconds: int = Field(ge=30, le=600)


class Album(BaseModel):
    """An album and its songs."""

    name: str = Field(max_length=40)
    songs: list[Song] = Field(min_length=2, max_length=3)


path = sys.argv[1] if len(sys.argv) > 1 else strictcall.starter_model()
program = FunctionCallingProgram.from_defaults(
    Album, prompt_template_str="Invent an album about {topic}.", llm=LlamaCPP(model_path=path)
)

print(repr(program(topic="the sea")))
