import jsonschema

from tests.support.coding_calls import SESSIONS


def test_there_are_200_calls_and_each_is_valid():
    calls = [call for session in SESSIONS for call in session.calls()]
    assert len(calls) == 200
    for call in calls:
        schemas = {it["function"]["name"]: it["function"]["parameters"] for it in call.tools}
        jsonschema.Draft202012Validator(schemas[call.name]).validate(call.arguments)
        assert call.messages[-1]["role"] in ("user", "tool")
