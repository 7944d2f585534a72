import importlib
import json
import os
import signal
import socket

import httpx
import openai
import pytest

from strictcall import Choice, ConflictError, Generator, InvalidRequestError, JsonSchema
from tests.support.examples import ROOT, check_recipe, run_page
from tests.support.http import wait_until
from tests.support.shop import user

pytestmark = pytest.mark.usefixtures("cluster")
ONE_PER_NODE = {"resources": {"model": 1}}
SMALL = {"n_ctx": 512}
SEATS = "Book 640 seats. How many seats?"
FEW_SEATS = {
    "type": "object",
    "properties": {"seats": {"type": "integer", "maximum": 200}},
    "required": ["seats"],
}


def test_a_job_outlives_bad_rows_and_a_killed_worker(starter_path, tmp_path):
    import ray

    from strictcall.ray import extract

    def prompt(row):
        with (tmp_path / "nodes").open("a") as nodes:
            print(ray.get_runtime_context().get_node_id(), file=nodes)
        if row["id"] == 13 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return row["text"]

    texts = {3: None, 20: "word " * 600}
    rows = [{"id": number, "text": texts.get(number, f"Say {number}")} for number in range(24)]
    results = extract(
        ray.data.from_items(rows, override_num_blocks=6),
        starter_path,
        JsonSchema({"type": "integer", "minimum": 0, "maximum": 23}),
        prompt=prompt,
        workers=2,
        batch_size=4,
        model_kwargs=SMALL,
        ray_remote_args=ONE_PER_NODE,
        temperature=0,
        on_conflict="allow",
    ).take_all()
    assert (tmp_path / "killed").exists()
    assert len(set((tmp_path / "nodes").read_text().split())) == 2
    assert sorted(row["id"] for row in results) == list(range(24))
    errors = {row["id"]: row["error"] for row in results if row["result"] is None}
    assert errors.keys() == {3, 20}
    assert errors[20].startswith("ContextOverflowError")
    good = [row for row in results if row["error"] is None]
    assert [0 <= json.loads(row["result"]) <= 23 for row in good] == [True] * 22


def test_a_bad_option_fails_before_the_job(tiny_path):
    import ray

    from strictcall.ray import extract

    with pytest.raises(InvalidRequestError, match="Did you mean 'temperature'"):
        extract(ray.data.range(1), tiny_path, int, temprature=0)


def test_a_generator_travels_to_a_task(tiny):
    import ray

    task = ray.remote(lambda generate: generate("Pick"))
    assert ray.get(task.remote(Generator(tiny, Choice(["only"])))) == "only"


def test_a_conflict_comes_back_from_a_task_and_in_a_row(starter_path, starter):
    import ray

    from strictcall.ray import extract

    task = ray.remote(lambda generate: generate(SEATS, temperature=0, on_conflict="raise"))
    with pytest.raises(ConflictError) as raised:
        ray.get(task.remote(Generator(starter, JsonSchema(FEW_SEATS))))
    assert [(it.path, it.wanted) for it in raised.value.conflicts] == [("/seats", 640)]
    rows = ray.data.from_items([{"text": SEATS}])
    options = {"model_kwargs": SMALL, "temperature": 0, "on_conflict": "raise"}
    (row,) = extract(rows, starter_path, JsonSchema(FEW_SEATS), **options).take_all()
    assert (row["result"], row["error"].partition(":")[0]) == (None, "ConflictError")
    assert json.loads(row["conflicts"]) == [it.as_dict() for it in raised.value.conflicts]


def test_what_no_worker_can_load_fails_the_job(tiny_path, tmp_path, monkeypatch):
    import ray

    from strictcall.ray import extract

    (tmp_path / "only_on_the_driver.py").write_text(
        "import pydantic\nclass Item(pydantic.BaseModel):\n    ok: bool\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    item = importlib.import_module("only_on_the_driver").Item
    rows = ray.data.from_items([{"text": "Go"}])
    with pytest.raises(Exception, match=r"cannot load the output type.*only_on_the_driver"):
        extract(rows, tiny_path, item).take_all()
    with pytest.raises(Exception, match=r"ModelNotFoundError.*missing\.gguf"):
        extract(rows, tmp_path / "missing.gguf", int).take_all()


def test_the_recipe(monkeypatch, capsys):
    check_recipe(ROOT / "cookbook/ray_extraction.py", monkeypatch, capsys)


def test_the_page(tmp_path, monkeypatch, capsys):
    from ray import serve

    monkeypatch.chdir(tmp_path)
    try:
        run_page(ROOT / "docs/ray.md")
    finally:
        serve.shutdown()
    printed = capsys.readouterr().out
    assert '"city":"Lisbon"' in printed
    assert "'status': 'ok'" in printed


@pytest.fixture
def url(starter_path):
    from ray import serve

    from strictcall.ray import serve_app

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    try:
        options = {"model_kwargs": SMALL, "ray_actor_options": ONE_PER_NODE, "api_key": "sesame"}
        serve.run(serve_app(starter_path, replicas=2, **options))
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        serve.shutdown()


def test_replicas_serve_the_app_and_keep_their_conversations(url):
    client = openai.OpenAI(base_url=url, api_key="sesame", max_retries=0)

    def ask(messages, **fields):
        return client.chat.completions.create(model="", messages=messages, **fields)

    def cached(messages, **fields):
        usage = ask(messages, max_tokens=1, **fields).usage
        return usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens

    openings = [user(f"{number}: tell me about it, and be brief.") for number in range(8)]
    lengths = [cached(opening)[1] for opening in openings]
    more = [{"role": "assistant", "content": "No."}, *user("Why?")]
    for opening, length in zip(openings, lengths, strict=True):
        assert cached(opening + more)[0] >= length - 1

    # The same prompt is new to each of the two replicas once.
    prompt = user("A question that neither replica has seen so far.")
    counts = [cached(prompt, extra_headers={"x-session-id": str(name)}) for name in range(16)]
    assert sum(hit < length - 1 for hit, length in counts) == 2

    # Only the replica that wrote a response has it stored.
    for number in range(6):
        fields = {"model": "", "max_output_tokens": 1}
        first = client.responses.create(input=f"Say {number}.", **fields)
        second = client.responses.create(input="Again.", previous_response_id=first.id, **fields)
        assert client.responses.retrieve(second.id).previous_response_id == first.id

    chunks = ask(user("Hi"), stream=True, extra_body={"grammar": 'root ::= "Hello " [ab]'})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)[:-1] == "Hello "
    with pytest.raises(openai.BadRequestError, match="messages must be"):
        ask([])
    assert httpx.get(f"{url}/models").status_code == 401
    for header in ({"host": "other.example"}, {"origin": "https://other.example"}):
        assert httpx.get(f"{url}/health", headers=header).status_code == 403
    refusing = {"grammar_json_functions": FEW_SEATS, "on_conflict": "raise"}
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        ask(user(SEATS), temperature=0, extra_body=refusing)
    assert [it["wanted"] for it in raised.value.body["conflicts"]] == [640]

    def running():
        return httpx.get(f"{url}/health", headers=session).json()["requests"]

    session, endless = {"x-session-id": "leaves"}, {"grammar": "root ::= [a-z]{2000}"}
    with ask(user("Hi"), stream=True, extra_headers=session, extra_body=endless) as chunks:
        next(chunks)
        assert running() == 1
    wait_until(lambda: running() == 0)
