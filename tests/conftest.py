import itertools
import os
import weakref
from collections import defaultdict

import numpy as np
import pytest

import strictcall
from strictcall.engine.native import projector
from strictcall.engine.speculative.drafting import Acceptance
from strictcall.engine.worker import Worker
from strictcall.strategies import invented
from tests.support.scripted import Script
from tests.support.tiny import write_tiny_model


def pytest_configure(config):
    """Each worker gets cores of its own: llama.cpp's threads spin while they wait."""
    worker = getattr(config, "workerinput", None)
    if worker and hasattr(os, "sched_setaffinity"):
        cpus, index = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cpus[index :: worker["workercount"]] or cpus)


@pytest.fixture(autouse=True)
def repeatable_sampling(monkeypatch):
    """Unseeded requests differ from one another, but are the same in every run of a test."""
    seeded, seeds = np.random.default_rng, itertools.count()
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed=None: seeded(next(seeds) if seed is None else seed)
    )


@pytest.fixture(autouse=True)
def untimed_passes(monkeypatch):
    """Drafts follow the expected costs alone, so that passes round the same way in every run."""
    monkeypatch.setattr(Worker, "_is_typical", lambda *_: False)
    # Nor do they follow what a shared engine learnt in whichever tests came before.
    learnt = defaultdict(Acceptance)
    own = property(
        lambda it: learnt[weakref.ref(it)], lambda it, new: vars(it).update(_acceptance=new)
    )
    monkeypatch.setattr(Worker, "_acceptance", own, raising=False)


@pytest.fixture(scope="session")
def starter_path():
    return strictcall.starter_model()


@pytest.fixture(scope="session")
def starter(starter_path):
    """The real starter model. Holding it also lets wrappers share its engine."""
    with strictcall.Model(starter_path) as model:
        yield model


@pytest.fixture(scope="session")
def granite_path():
    return strictcall.starter_model("granite")


@pytest.fixture(scope="session")
def granite(granite_path):
    """A real model that was trained for tools. Its answers can be asserted."""
    with strictcall.Model(granite_path) as model:
        yield model


@pytest.fixture(scope="session")
def tiny_path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / "tiny.gguf")


@pytest.fixture
def tiny(tiny_path):
    """A random-weight model with a byte vocabulary."""
    with strictcall.Model(tiny_path) as model:
        yield model


@pytest.fixture
def script(monkeypatch):
    """Models loaded during the test write what `script.say` queued."""
    script = Script()
    script.install(monkeypatch)
    yield script
    script.engines.close()


@pytest.fixture
def scripted(script, starter_path):
    """The starter model's vocabulary and template, with scripted logits."""
    with strictcall.Model(starter_path) as model:
        yield model


@pytest.fixture
def values_given(monkeypatch):
    """For tests of other things, whose scripted arguments the prompt does not spell out."""
    monkeypatch.setattr(invented, "has_source", lambda *_: True)


@pytest.fixture
def encoded(monkeypatch):
    """A list that gains an item for each tile that is encoded."""
    encode, tiles = projector.Projector.encode, []
    monkeypatch.setattr(projector.Projector, "encode", lambda *it: tiles.append(1) or encode(*it))
    return tiles
