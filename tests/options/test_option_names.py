"""The keywords that type checkers know are the ones that a request takes."""

from strictcall.options.request import ChatOptions
from strictcall.wire.openai_chat.request import FIELDS

# These shape the response, or the HTTP request of a RemoteModel.
NOT_IN_A_REQUEST = {"extra_body", "extra_headers", "model", "raw_text", "stream_options"}


def test_every_field_has_a_typed_keyword():
    assert set(ChatOptions.__annotations__) - NOT_IN_A_REQUEST == set(FIELDS)
