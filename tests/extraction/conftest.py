import pytest

import strictcall
from tests.support.debts import debts


@pytest.fixture
def model(script, tiny_path):
    script.say(debts)
    with strictcall.Model(tiny_path) as model:
        yield model
