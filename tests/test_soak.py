import pytest

from strictcall import Model
from tests.support.soak import soak


@pytest.mark.filterwarnings("ignore:.*shortened")
def test_a_short_soak_gives_only_valid_results_and_named_errors(tiny_path):
    with Model(tiny_path, n_ctx=2048, n_threads=1) as model:
        outcomes = soak(model, range(150))
    assert outcomes.total() == 150
    assert outcomes["valid"] > 50
    assert {"abandoned", "cancelled", "RequestTimeoutError", "ContextOverflowError"} < set(outcomes)
