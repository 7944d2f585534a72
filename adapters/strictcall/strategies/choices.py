"""`n`: several replies to one request. They run together, so the prompt is evaluated once."""

from collections.abc import Callable

from strictcall.cancellation import checkpoint
from strictcall.driver import Task
from strictcall.messages import Reply, Request

# With -1, llama.cpp's spelling of a random seed.
_NO_SEED = 2**32 - 1


def prepare_choices(
    prepare: Callable[[Request], Task[Reply]], request: Request, n: int
) -> list[Task[Reply]]:
    tasks = [prepare(request)]
    # The model may have a seed of its own, and with one seed all choices would be the same.
    seed = tasks[0].request.options.seed
    is_seeded = seed is not None and seed % 2**32 != _NO_SEED
    for index in range(1, n):
        checkpoint()
        own = request.with_options(seed=seed + (index << 32)) if is_seeded else request
        tasks.append(prepare(own))
    return tasks
