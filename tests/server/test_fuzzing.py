"""A seeded slice of `benchmarks.fuzz_bodies`."""

import json

import pytest

import strictcall
from benchmarks.fuzz_bodies import SEEDS, bounded, make_input, run_input
from benchmarks.fuzz_seeds import DECIDING
from strictcall.server import create_app
from tests.support.tiny import AGENT_TEMPLATE


@pytest.fixture(scope="module")
def app(tiny_path):
    with strictcall.Model(tiny_path, chat_template=AGENT_TEMPLATE, n_ctx=4096, seed=0) as model:
        yield create_app(model)


@pytest.mark.parametrize("kind", SEEDS)
def test_the_seeds_are_valid(app, kind):
    for seed in SEEDS[kind]:
        data = json.dumps(seed if kind in DECIDING else bounded(kind, seed)).encode()
        assert run_input(kind, data, app) == (
            "refused" if "previous_response_id" in seed else "ran"
        )


@pytest.mark.parametrize("kind", SEEDS)
def test_no_damaged_body_is_a_server_error(app, kind):
    inputs = (make_input(kind, number, large=False) for number in range(100))
    assert {run_input(kind, data, app) for data in inputs} == {"ran", "refused"}
