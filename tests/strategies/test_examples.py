import functools
import math
import pickle
from typing import Literal

import httpx
import openai
import pytest
from langchain_core.embeddings import Embeddings
from pydantic import BaseModel

import strictcall
from strictcall import Generator, InvalidRequestError, Quote
from strictcall.example_answers import checked_answers
from strictcall.examples import Examples, evaluating
from strictcall.messages import Request
from strictcall.outputs.types import as_output
from strictcall.strategies.example_labels import combined, label_votes
from tests.support.http import serving


class Order(BaseModel):
    item: str
    quantity: int
    city: str | None = None


class Form(BaseModel):
    item: str | None = None
    city: str | None = None


Team = Literal["red", "blue"]


class Ticket(BaseModel):
    team: Team


PAIRS = [
    ("Send 3 lamps to Porto", Order(item="lamps", quantity=3, city="Porto")),
    ("2 desks for Oslo", {"city": "Oslo", "quantity": 2, "item": "desks"}),
]
ROME = '{"item": "chairs", "quantity": 5, "city": "Rome"}'
TICKETS = [
    (f"{opening} {text}", team)
    for team, texts in {
        "red": ["card stolen", "lost card", "card missing", "no card"],
        "blue": ["refund it", "want a refund", "late refund", "refund me"],
    }.items()
    for text in texts
    for opening in ("Hi,", "Help:")
]


def test_answers_are_shown_in_the_order_of_the_schema(script, scripted):
    script.say(ROME)
    assert Generator(scripted, Order, examples=iter(PAIRS))("5 chairs to Rome").city == "Rome"
    (prompt,) = script.prompts
    assert '{"item": "desks", "quantity": 2, "city": "Oslo"}' in prompt
    assert prompt.index("Porto") < prompt.index("Oslo") < prompt.index("Rome")


@pytest.mark.parametrize(
    "bad",
    [
        ("x", {"item": "a", "quantity": "many"}),
        ("x", {"item": "a", "quantity": 1, "town": "b"}),
        ("", PAIRS[0][1]),
        "x",
    ],
)
def test_a_bad_example_is_named_at_once(scripted, bad):
    with pytest.raises(InvalidRequestError, match=r"examples\[2\]"):
        Generator(scripted, Order, examples=[*PAIRS, bad])


def test_a_value_from_an_example_is_asked_again_without_it(script, scripted):
    answer = '{"item": "chairs", "quantity": 5%s}'
    script.say(lambda prompt: answer % (', "city": "Porto"' if "Porto" in prompt else ""))
    generate = Generator(scripted, Order, examples=PAIRS)
    assert generate("5 chairs") == Order(item="chairs", quantity=5)
    assert "Porto" not in "".join(generate.stream("5 chairs"))
    assert generate("5 chairs to Porto").city == "Porto"


def test_a_word_of_an_examples_value_is_no_part_of_another(script, scripted):
    script.say(lambda prompt: '{"item": "%s chairs"}' % ("oak" if "oak" in prompt else "some"))
    generate = Generator(scripted, Form, examples=[("2 oak desks", {"item": "oak desks"})])
    result = generate.result("Send some chairs")
    assert result.value.item == "some chairs"
    stated = generate.result("Send oak chairs")
    assert stated.value.item == "oak chairs"
    assert result.usage.prompt_tokens == stated.usage.prompt_tokens


def test_the_wording_of_a_summary_is_learnt(script, scripted):
    script.say('{"item": "Customer wants chairs"}')
    Generator(scripted, Form, examples=[("2 desks", {"item": "Customer wants desks"})])("5 chairs")
    assert len(script.prompts) == 1


def test_of_many_the_nearest_is_shown_last(script, scripted):
    script.say(ROME)
    many = [(f"{n} bolts", {"item": "bolts", "quantity": n}) for n in range(10, 200)]
    near = ("9 chairs", {"item": "chairs", "quantity": 9})
    Generator(scripted, Order, examples=[near, *many])("5 chairs to Rome")
    assert script.prompts[0].count('"bolts"') == 7
    assert "bolts" not in script.prompts[0].partition("9 chairs")[2]


def test_examples_give_way_to_the_input(script, starter_path):
    script.say(ROME)
    long = ("very " * 600 + "1 pen", {"item": "pen", "quantity": 1})
    with strictcall.Model(starter_path, n_ctx=512) as model:
        assert Generator(model, Order, examples=[long, *PAIRS])("5 chairs to Rome").quantity == 5
    assert "Porto" in script.prompts[0]
    assert "very very" not in script.prompts[0]


def test_neighbours_decide_where_the_model_cannot(tiny_path):
    pairs = [(text, "x" if team == "red" else "y") for text, team in TICKETS]
    with strictcall.Model(tiny_path, n_ctx=2048) as model:
        generate = Generator(model, Literal["x", "y"], examples=pairs)
        assert generate.batch(["card stolen", "late refund"] * 2) == ["x", "y"] * 2
        assert "".join(generate.stream("late refund")) == '"y"'


def test_a_labels_name_speaks_for_it():
    names = {"red": "blocked_card", "blue": "chargeback"}
    examples = Examples.of([(text, names[team]) for text, team in TICKETS])
    request = Request((), output=as_output(strictcall.Choice(names.values())))
    answers = checked_answers(examples, request.output)
    for text, label in [("blocked", "blocked_card"), ("chargeback", "chargeback")]:
        similarities = functools.partial(examples.similarities, text)
        (vote,) = label_votes(request, examples, answers, text, similarities)
        assert vote.shares[label] > 0.7


@pytest.mark.parametrize(("x", "y", "winner"), [(0.0001, 0.99, "y"), (0.01, 0.4, "x")])
def test_only_a_model_that_is_sure_overrules_the_examples(x, y, winner):
    chances = combined({"x": math.log(x), "y": math.log(y)}, {"x": 0.8, "y": 0.2})
    assert max(chances, key=chances.get) == winner


def test_a_part_of_a_judged_label_is_no_given_value(script, scripted):
    def generator(names, text):
        class Kind(BaseModel):
            kind: Literal[*names.values()]

        pairs = [(text.format(it, names[team]), {"kind": names[team]}) for it, team in TICKETS]
        return Generator(scripted, Kind, examples=pairs)

    names = {"red": "blocked_card", "blue": "pending_refund"}
    script.say(lambda prompt: '{"kind": "%s"}' % ("loan" if "loan" in prompt else "refund"))
    assert generator(names, "{}")("I want my refund").kind == "pending_refund"
    with pytest.raises(strictcall.ConflictError, match="'loan'"):
        generator(names, "{}")("I want a loan")
    with pytest.raises(strictcall.ConflictError, match="'refund'"):
        generator(names, "{} It is a {}.")("I want my refund")


def test_a_weighed_choice_has_a_confidence(tiny_path):
    with strictcall.Model(tiny_path, n_ctx=2048) as model:
        pairs = [(text, "x" if team == "red" else "y") for text, team in TICKETS]
        generate = Generator(model, strictcall.Choice(["x", "y"]), examples=pairs)
        sure, unsure = map(generate.result, ["card stolen", "???"])
    assert sure.value == "x"
    assert 1 > sure.fields[""].confidence > unsure.fields[""].confidence >= 0.5


def test_an_embedder_chooses_them(script, scripted):
    class Seats(Embeddings):
        def embed_query(self, text):
            return [1.0, 0.0] if "chairs" in text or "stools" in text else [0.0, 1.0]

        def embed_documents(self, texts):
            return list(map(self.embed_query, texts))

    script.say(ROME)
    many = [(f"{n} bolts to Rome", {"item": "bolts", "quantity": n}) for n in range(10, 30)]
    near = ("9 stools", {"item": "stools", "quantity": 9})
    Generator(scripted, Order, examples=[*many, near], example_ranker=Seats())("5 chairs to Rome")
    assert "bolts" not in script.prompts[0].partition("9 stools")[2]
    assert "9 stools" in script.prompts[0]


def test_a_remote_model_is_shown_them_without_a_leak(script, scripted):
    answer = '{"item": "chairs", "quantity": 5%s}'
    script.say(lambda prompt: answer % (', "city": "Porto"' if "Porto" in prompt else ""))
    with serving(scripted, name="m") as url, openai.OpenAI(base_url=url, api_key="-") as client:
        generate = Generator(strictcall.RemoteModel(client, "m"), Order, examples=PAIRS)
        assert generate("5 chairs") == Order(item="chairs", quantity=5)
    assert ["Porto" in prompt for prompt in script.prompts] == [True, False]


def test_a_case_is_not_its_own_example(script, scripted):
    script.say('{"item": "desks", "quantity": 2}')
    with evaluating(["2 desks for Oslo"]):
        Generator(scripted, Order, examples=PAIRS)("2 desks for Oslo")
    assert script.prompts[0].count("Oslo") == 1


def test_a_pickle_keeps_the_examples(script, scripted):
    script.say(ROME)
    pickle.loads(pickle.dumps(Generator(scripted, Order, examples=PAIRS)))("5 chairs to Rome")
    assert "Porto" in script.prompts[0]


class Found(BaseModel):
    place: Quote


@pytest.mark.parametrize("kind", [Found, Found.model_json_schema()])
def test_a_quote_must_be_in_its_examples_input(scripted, kind):
    good, bad = (("Go to\nSan  Remo", {"place": it}) for it in ("San Remo", "Sanremo"))
    with pytest.raises(InvalidRequestError, match=r"examples\[1\].*'Sanremo' \(at /place\)"):
        Generator(scripted, kind, examples=[good, bad])
    call = {"name": "Found", "args": bad[1]}
    with pytest.raises(InvalidRequestError, match=r"examples\[0\].*is not in its input"):
        scripted.create_chat_completion(
            [{"role": "user", "content": "Go"}], tools=[Found], examples=[(bad[0], call)]
        )


def test_examples_are_no_source_of_quotes(script, scripted):
    script.say(('{"place": "Porto"}', '{"place": "Rome"}'))
    generate = Generator(scripted, Found, examples=[("Go to Porto", {"place": "Porto"})])
    assert generate("Go to Rome").place == "Rome"


def test_over_http(script, scripted):
    script.say(ROME)
    schema = {"name": "Order", "schema": Order.model_json_schema()}
    body = {
        "messages": [{"role": "user", "content": "5 chairs to Rome"}],
        "response_format": {"type": "json_schema", "json_schema": schema},
    }
    good = [{"input": PAIRS[1][0], "answer": PAIRS[1][1]}]
    with serving(scripted) as url, httpx.Client(base_url=url) as client:
        reply = client.post("chat/completions", json=body | {"examples": good})
        assert reply.json()["choices"][0]["message"]["content"] == ROME
        assert "Oslo" in script.prompts[0]
        for fields, cause in [
            ({"examples": "cases.jsonl"}, "must be a list of pairs"),
            ({"examples": [["x", {}]]}, "examples[0]"),
            ({"examples": good, "example_ranker": "model.gguf"}, "example_ranker is refused"),
        ]:
            refused = client.post("chat/completions", json=body | fields)
            assert refused.status_code == 400
            assert cause in refused.json()["error"]["message"]


def test_extract_shows_them_and_its_checkpoint_knows_them(script, scripted, tmp_path):
    script.say(f"[{ROME}]")

    def cities(examples):
        saved = tmp_path / "saved"
        found = strictcall.extract(scripted, Order, ["5 chairs to Rome"], saved, examples=examples)
        return [it.value.city for it in found]

    assert cities([*PAIRS, ("Hello", [])]) == cities([*PAIRS, ("Hello", [])]) == ["Rome"]
    (prompt,) = script.prompts
    assert "Text:\n2 desks for Oslo\n\nExtract every Order" in prompt
    assert '[{"item": "desks", "quantity": 2, "city": "Oslo"}]' in prompt
    assert cities(PAIRS) == ["Rome"]
    assert len(script.prompts) == 2
    with pytest.raises(InvalidRequestError, match=r"examples\[0\], for 'x'"):
        cities([("x", [{}])])


def test_granite_keeps_fixed_examples_in_its_cache(granite):
    generate = Generator(granite, Order, examples=PAIRS)
    assert generate("Ship 5 chairs to Rome", temperature=0) == Order.model_validate_json(ROME)
    result = generate.result("I need 4 tables", temperature=0)
    assert result.value.city not in ("Porto", "Oslo")
    assert result.usage.prompt_tokens - result.usage.cached_tokens < 20


def test_granite_fills_a_form(granite):
    generate = Generator(
        granite, Form, examples=[("Lamps to Porto", Form(item="Lamps", city="Porto"))]
    )
    assert generate("Chairs to Rome", temperature=0) == Form(item="Chairs", city="Rome")


def test_granite_learns_labels_that_mean_nothing(granite):
    assert Generator(granite, Team, examples=TICKETS)("where is my refund") == "blue"
    tickets = [(text, {"team": team}) for text, team in TICKETS]
    assert Generator(granite, Ticket, examples=tickets)("my card is gone").team == "red"


def test_granite_extracts(granite):
    text = "It rained. Ship 5 chairs to Rome."
    found = strictcall.extract(granite, Order, [text], examples=PAIRS[:1])
    assert [it.value for it in found] == [Order.model_validate_json(ROME)]
