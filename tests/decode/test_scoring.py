"""Scores of whole texts must be those of a plain evaluation of each."""

from dataclasses import replace

import numpy as np
import pytest

from strictcall import ContextOverflowError, InvalidRequestError, Model, driver
from strictcall.engine.context import Span
from strictcall.engine.native.context import NativeContext
from strictcall.messages import Candidates, Message, Request
from strictcall.model import runtime_of
from strictcall.options.request import Options
from strictcall.wire.openai_chat.request import parse_request
from tests.support.engine import record_passes
from tests.support.tiny import AGENT_TEMPLATE, ARCHITECTURES, CHATML, write_tiny_model

EXACT = {"type_k": 0, "type_v": 0, "flash_attn": False, "n_threads": 1}
TEXTS = ("card", "card lost", "card late", "cash", "", "é", "cash", "top up")


@pytest.fixture(scope="module", params=ARCHITECTURES)
def path(request, tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / "model.gguf", request.param)


def asking(text, texts=TEXTS, ends=("",), prefill="", **options):
    candidates = Candidates(tuple(texts), ends)
    return Request(
        (Message("user", text),), Options(prefill=prefill, **options), candidates=candidates
    )


def scores(model, *requests):
    return [it.scores for it in driver.run_all(list(map(runtime_of(model).prepare, requests)))]


def plain_scores(model, request):
    """Each text from an empty cache, a token at a time."""
    engine = runtime_of(model)._engine
    vocabulary, found = engine.vocabulary, []
    settings = engine.settings.model_copy(update={"n_ctx": 512})
    context = NativeContext(engine.weights, settings, len(vocabulary.pieces))
    prompt = runtime_of(model).prompt(request) + model.tokenize(request.options.prefill)
    ends = [
        token
        for end in request.candidates.ends
        for token in (model.tokenize(end) if end else vocabulary.ends)
    ]
    for text in request.candidates.texts:
        context.clear(0)
        position, new, total = 0, prompt, 0.0
        for step in [[token] for token in model.tokenize(text)] + ([ends] if ends else []):
            assert context.decode([Span(0, position, new, True)])
            row = context.logits()[0].astype(float)
            total += np.logaddexp.reduce(row[step]) - np.logaddexp.reduce(row)
            position, new = position + len(new), step
        found.append(total)
    context.close()
    return found


def assert_plain(model, *requests):
    for request, found in zip(requests, scores(model, *requests), strict=True):
        np.testing.assert_allclose(found, plain_scores(model, request), atol=0.02)


def test_scores_are_those_of_a_plain_evaluation(path):
    with Model(path, **EXACT) as model:
        assert_plain(
            model,
            asking("Where is my card? " * 6),
            asking("Where is my card? " * 6, ends=('"', "\n"), prefill='It is "'),
            asking("Hello", ends=()),
            asking("Hello", [""], ends=()),
            asking("Hello", [f"{number:02}" for number in range(30)]),
        )


def test_a_job_that_was_paused_leaves_no_wrong_prefix_in_the_cache(path):
    texts = ["a" * 70, "a" * 20 + "b" * 50, "b" * 70]
    requests = [asking(text * 20, texts) for text in "xyzx"]
    with Model(path, n_ctx=256, n_seq_max=4, **EXACT) as model:
        assert_plain(model, *requests)


def test_the_prompt_and_each_beginning_are_evaluated_once(path, monkeypatch):
    request = asking("Where is my card? " * 6)
    beginnings = {text.encode()[:at] for text in TEXTS for at in range(1, 10)} - {b""}
    with Model(path, **EXACT) as model:
        passes = record_passes(model, monkeypatch)
        scores(model, request)
        evaluated = sum(len(span.tokens) for spans in passes for span in spans)
        beyond = evaluated - len(runtime_of(model).prompt(request)) - len(beginnings)
        # A state that cannot be cut goes back to the prompt's end, and reads "ca" and "card la".
        assert beyond == 0 if runtime_of(model)._engine._worker._context.trims else beyond <= 9
        assert len(passes) <= 12


def test_penalties_leave_scores_alone(tiny):
    plain, penalised = scores(tiny, asking("Hi", ["aaa"]), asking("Hi", ["aaa"], repeat_penalty=3))
    assert penalised == pytest.approx(plain, abs=0.02)


def test_only_the_prefill_spells_markers(tmp_path, monkeypatch):
    markers = ["<tool_call>", "</tool_call>"]
    path = write_tiny_model(tmp_path / "m.gguf", template=AGENT_TEMPLATE, added=markers)
    tools = [{"name": "f", "parameters": {"type": "object"}}]
    with Model(path) as model:
        runtime = runtime_of(model)
        request = parse_request((Message("user", "Hi"),), {"tools": tools, "prefill": markers[0]})
        request = replace(request, candidates=Candidates(("a<tool_call>b<|im_end|>",)))
        passes = record_passes(model, monkeypatch)
        scores(model, request)
        tokens = [token for spans in passes for span in spans for token in span.tokens]
        assert tokens[len(runtime.prompt(request)) :] == [
            runtime.vocabulary.special[markers[0]],
            *model.tokenize("a<tool_call>b<|im_end|>"),
        ]


def test_texts_are_scored_after_a_reasoning_block_has_been_closed(tiny_path, monkeypatch):
    template = CHATML.replace("assistant\n", "assistant\n<think>\n")
    with Model(tiny_path, chat_template=template) as model:
        passes = record_passes(model, monkeypatch)
        scores(model, asking("Hi", ["yes"]))
        tokens = [token for spans in passes for span in spans for token in span.tokens]
        assert b"</think>" in runtime_of(model).vocabulary.spell(tokens)


def test_what_cannot_be_scored_is_refused(tiny_path):
    with Model(tiny_path, n_ctx=256) as model:
        with pytest.raises(ContextOverflowError, match="longest answer"):
            scores(model, asking("Hi", ["a" * 250]))
        with pytest.raises(InvalidRequestError, match="no texts"):
            scores(model, asking("Hi", []))
