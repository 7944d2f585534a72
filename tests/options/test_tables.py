"""An option is declared in one place."""

import shutil
import subprocess
import sys
from pathlib import Path

import strictcall
from strictcall.options.request import ChatOptions
from strictcall.wire.openai_chat.request import FIELDS

# These shape the response, or the HTTP request of a RemoteModel.
NOT_IN_A_REQUEST = {"extra_body", "extra_headers", "model", "raw_text", "stream_options"}
USES_IT = """
import sys, pytest, strictcall
from langchain_strictcall import ChatLlamaCpp
from strictcall.wire.openai_chat.request import parse_request

assert parse_request("Go", {}).options.zest == 1
llm = ChatLlamaCpp(model=sys.argv[1], zest=3)
assert llm._client.task("Go", llm._defaults(), {}).request.options.zest == llm.zest == 3
model = strictcall.Model(sys.argv[1], zest=4)
assert model._runtime.prepare(parse_request("Go", {})).request.options.zest == 4
with pytest.raises(strictcall.InvalidRequestError, match="zest=9"):
    strictcall.Generator(model)("Go", zest=9)
"""


def test_every_field_has_a_typed_keyword():
    assert set(ChatOptions.__annotations__) - NOT_IN_A_REQUEST == set(FIELDS)


def test_one_line_adds_an_option_everywhere(tmp_path, tiny_path):
    copy = shutil.copytree(Path(strictcall.__file__).parent, tmp_path / "strictcall")
    table = copy / "options" / "request.py"
    line = "    zest: Annotated[int | None, Option(1, le=5)]\n"
    table.write_text(table.read_text("utf-8").replace("    seed:", f"{line}    seed:"), "utf-8")
    subprocess.run([sys.executable, "-c", USES_IT, tiny_path], cwd=tmp_path, check=True)
