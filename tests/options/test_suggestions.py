"""An unknown argument is answered with the one that was meant, or with none."""

import pytest

import strictcall
from tests.support.shop import user


def suggestion(attempt, name):
    with pytest.raises(strictcall.InvalidRequestError, match=f"Unknown argument '{name}'") as error:
        attempt(**{name: 1})
    return str(error.value).partition("Did you mean ")[2].strip("'?") or None


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("format", "response_format"),
        ("json_mode", "response_format"),
        ("num_predict", "max_tokens"),
        ("temprature", "temperature"),
        ("max_time", None),
        ("num_ctx", None),
    ],
)
def test_in_a_request(tiny, name, meant):
    assert suggestion(lambda **it: tiny.create_chat_completion(user("Go"), **it), name) == meant


@pytest.mark.parametrize(
    ("name", "meant"),
    [("num_gpu", "n_gpu_layers"), ("nctx", "n_ctx"), ("json_mode", None), ("model", None)],
)
def test_at_loading(tiny_path, name, meant):
    assert suggestion(lambda **it: strictcall.Model(tiny_path, **it), name) == meant
