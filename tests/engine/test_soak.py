import pytest

from strictcall import Model
from tests.support.soak import Heavy, Ordinary, soak


@pytest.mark.filterwarnings("ignore::strictcall.ShortenedWarning")
@pytest.mark.filterwarnings("ignore::strictcall.ConflictWarning")
def test_a_short_soak_gives_only_valid_results_and_named_errors(tiny_path):
    heavy = [(action, 0.02) for action in Heavy.THREADED + Heavy.AWAITED]
    with Model(tiny_path, n_ctx=2048, n_threads=1) as model:
        outcomes = soak(model, range(200), heavy)
    assert outcomes.total() == 200 + len(heavy)
    assert {action for action, _ in outcomes} > {*Ordinary.THREADED, *Ordinary.AWAITED}
    assert sum(count for (_, end), count in outcomes.items() if end == "valid") > 50
    assert {"abandoned", "cancelled", "refused", "RequestTimeoutError"} < {it for _, it in outcomes}
