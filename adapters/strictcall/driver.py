"""Runs programs: sync or async, whole or streamed, one or many at once.

A program is a generator. What it yields decides what happens next:

- a `Request` is completed, and the program is sent the `Reply` or thrown the error;
- a list of programs is run together, and it is sent their results. One failure ends them all;
- an event goes to a caller who streams, and a `Warning` is given along with the result.
"""

import asyncio
import contextlib
import functools
import math
import queue
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from strictcall.cancellation import on_thread
from strictcall.errors import warn
from strictcall.messages import Delta, Event, Logprob, Reply, Request

T = TypeVar("T")
_Item = TypeVar("_Item")
Program = Generator[Any, Any, T]
# A strategy is given one of these for the requests that it makes.
Ask = Callable[[Request], Program[Reply]]

# Tasks under way at once: twice the most that an engine runs, and few enough to bound memory.
WINDOW = 512
# A queued request wakes this often to notice a closed model, and Ctrl-C on Windows.
_LONGEST_WAIT = 0.5


def complete(request: Request) -> Program[Reply]:
    """The least program: one completion."""
    reply: Reply = yield request
    return reply


def returning(value: T) -> Program[T]:
    """A program that needs no model."""
    yield from ()
    return value


class Caller(NamedTuple):
    # Any thread may call it. The completion is then fed the message on the caller's side.
    deliver: Callable[[Any], None]
    streams: bool
    loop: asyncio.AbstractEventLoop | None


class Completion(Protocol):
    """One request on its way to a reply. It never waits."""

    request: Request
    prompt_tokens: int

    def start(self, caller: Caller) -> None: ...

    def feed(self, message: Any) -> Iterator[Event]:
        """The last event is the `Reply`. A message of None says that a wait brought nothing."""

    def is_slow(self, message: Any) -> bool:
        """Whether feeding it this must be kept off an event loop."""

    def cancel(self) -> None: ...


class Task(Generic[T]):
    """A program that has been taken as far as its first request. Work starts when it is run."""

    # Those of its first completion.
    request: Request
    prompt_tokens: int

    def __init__(self, program: Program[T], prepare: Callable[[Any], Completion]) -> None:
        """Raises for a request that cannot be rendered or compiled."""
        self.done = False
        self.value: Any = None
        self.step: Completion | list[Task[Any]] | None = None
        self.events: list[Event] = []
        self.warnings: list[Warning] = []
        self._program = program
        self._prepare = prepare
        self.resume(None)
        if not isinstance(self.step, list | None):
            self.request, self.prompt_tokens = self.step.request, self.step.prompt_tokens

    def resume(self, outcome: Any) -> None:
        """Runs the program until it waits again or ends. Raises what it does not catch."""
        self.step = None
        while self.step is None:
            try:
                failed = isinstance(outcome, Exception)
                yielded = self._program.throw(outcome) if failed else self._program.send(outcome)
            except StopIteration as end:
                self.value = end.value
                return
            try:
                outcome = self._take(yielded)
            except Exception as error:
                outcome = error

    def _take(self, yielded: Any) -> list[Any] | None:
        if isinstance(yielded, Warning):
            self.warnings.append(yielded)
        elif isinstance(yielded, Delta | Logprob):
            self.events.append(yielded)
        elif not isinstance(yielded, list):
            self.step = self._prepare(yielded)
        elif yielded:
            self.step = [Task(program, self._prepare) for program in yielded]
        else:
            return []
        return None

    def run(self) -> T:
        return run_all([self])[0]

    async def arun(self) -> T:
        return (await arun_all([self]))[0]

    def stream(
        self: "Task[Reply]", convert: Callable[[Event], Iterable[_Item]]
    ) -> Generator[_Item]:
        return stream_all([self], lambda event, _: convert(event))

    def astream(
        self: "Task[Reply]", convert: Callable[[Event], Iterable[_Item]]
    ) -> AsyncGenerator[_Item]:
        return astream_all([self], lambda event, _: convert(event))


# A function in a task's place makes it when its turn has come.
Tasks = Iterable[Task[T] | Callable[[], Task[T]]]
# It is given an event, and the index of its task.
Convert = Callable[[Event, int], Iterable[_Item]]


def run_all(tasks: Sequence[Task[T]]) -> list[T]:
    """The results, in order. The first failure cancels the other tasks."""
    with contextlib.closing(_items(tasks)) as items:
        results = {index: _unless_failed(item) for index, item in items}
    return [results[index] for index in range(len(tasks))]


async def arun_all(tasks: Sequence[Task[T]]) -> list[T]:
    async with contextlib.aclosing(_async_items(tasks)) as items:
        results = {index: _unless_failed(item) async for index, item in items}
    return [results[index] for index in range(len(tasks))]


def stream_all(tasks: Sequence[Task[Reply]], convert: Convert[_Item]) -> Generator[_Item]:
    """The tasks' events as they come. A failure, or closing the stream, cancels all of them."""
    with contextlib.closing(_items(tasks, streams=True)) as items:
        for index, item in items:
            yield from convert(_unless_failed(item), index)


async def astream_all(
    tasks: Sequence[Task[Reply]], convert: Convert[_Item]
) -> AsyncGenerator[_Item]:
    async with contextlib.aclosing(_async_items(tasks, streams=True)) as items:
        async for index, item in items:
            for converted in convert(_unless_failed(item), index):
                yield converted


def as_completed(tasks: Tasks[T], window: int = WINDOW) -> Generator[tuple[int, T | Exception]]:
    """Each task's index and how it ended. A failure, even in preparing, ends only its own."""
    return _items(tasks, window=window)


async def for_each_completed(
    tasks: Tasks[T], take: Callable[[int, T | Exception], None], window: int = WINDOW
) -> None:
    """`as_completed` and `take` run on a thread, so a batch costs the event loop nothing."""
    inbox: _Inbox = queue.SimpleQueue()
    driver = _Driver(tasks, inbox.put, asyncio.get_running_loop(), window=window)

    def run() -> None:
        for index, item in _wait_for(driver, inbox):
            take(index, item)

    try:
        await on_thread(run)
    finally:
        driver.cancel()


def in_order(tasks: Tasks[T], window: int = WINDOW) -> Generator[T | Exception]:
    """Takes `tasks` only as fast as they end, and keeps few results waiting for a slow one."""
    waiting, following = {}, 0
    with contextlib.closing(_items(tasks, window=window, lead=WINDOW)) as items:
        for index, item in items:
            waiting[index] = item
            while following in waiting:
                yield waiting.pop(following)
                following += 1


def _unless_failed(item: Any) -> Any:
    if isinstance(item, Exception):
        raise item
    return item


def _items(tasks: Tasks[Any], **settings: Any) -> Generator[tuple[int, Any]]:
    inbox: _Inbox = queue.SimpleQueue()
    return _wait_for(_Driver(tasks, inbox.put, None, **settings), inbox)


def _wait_for(driver: "_Driver", inbox: "_Inbox") -> Generator[tuple[int, Any]]:
    try:
        while not driver.done:
            message = None
            with contextlib.suppress(queue.Empty):
                message = inbox.get(timeout=driver.patience)
            yield from map(_handed_over, driver.advance(message))
    finally:
        driver.cancel()


async def _async_items(
    tasks: Sequence[Task[Any]], *, streams: bool = False
) -> AsyncGenerator[tuple[int, Any]]:
    loop = asyncio.get_running_loop()
    inbox: asyncio.Queue[_Message] = asyncio.Queue()

    def deliver(message: _Message) -> None:
        try:
            loop.call_soon_threadsafe(inbox.put_nowait, message)
        except RuntimeError:  # The loop was closed with the stream still open.
            driver.cancel()

    driver = _Driver(tasks, deliver, loop, streams=streams)
    try:
        while not driver.done:
            message = None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(driver.patience):
                    message = await inbox.get()
            outputs: Iterable[_Output] = driver.advance(message)
            if message and message[0].is_slow(message[1]):
                outputs = await on_thread(functools.partial(list, outputs))
            for output in outputs:
                yield _handed_over(output)
    finally:
        driver.cancel()


_Message = tuple[Completion, Any]
_Inbox = queue.SimpleQueue[_Message]
# A task's index; an event, its result or its error; and the warnings that go with that.
_Output = tuple[int, Any, Sequence[Warning]]


def _handed_over(output: _Output) -> tuple[int, Any]:
    """Warns on the caller's own thread, so that the warning points at the caller's line."""
    index, item, warnings = output
    try:
        for warning in warnings:
            warn(warning)
    except Warning as error:
        return index, error
    return index, item


class _Driver:
    def __init__(
        self,
        tasks: Tasks[Any],
        deliver: Callable[[_Message], None],
        loop: asyncio.AbstractEventLoop | None,
        *,
        streams: bool = False,
        window: int = WINDOW,
        lead: float = math.inf,
    ) -> None:
        """No task starts more than `lead` places after the oldest that is under way."""
        self._tasks = iter(tasks)
        self._left = len(tasks) if isinstance(tasks, Sequence) else math.inf
        self._started = 0
        self._deliver = deliver
        self._loop = loop
        self._streams = streams
        self._window = window
        self._lead = lead
        self._indexes: dict[Task[Any], int] = {}
        self._parents: dict[Task[Any], Task[Any]] = {}
        self._running: dict[Completion, Task[Any]] = {}
        self._cancelled = False
        # When to look at those that get no message: they may have timed out, or lost their model.
        self._next_look = math.inf

    @property
    def done(self) -> bool:
        return self._cancelled or not (self._left or self._indexes)

    @property
    def patience(self) -> float:
        """How long to wait for a message."""
        wait = min(_LONGEST_WAIT, self._next_look - time.monotonic())
        return 0.0 if self._has_room else max(0.0, wait)

    def advance(self, message: _Message | None) -> Iterator[_Output]:
        admits = self._has_room
        if message:
            yield from self._feed(*message)
        if time.monotonic() >= self._next_look:
            for completion in list(self._running):
                yield from self._feed(completion, None)
            deadlines = (completion.request.deadline for completion in self._running)
            self._next_look = min([time.monotonic() + _LONGEST_WAIT, *deadlines])
        if admits:
            yield from self._admit()

    def cancel(self) -> None:
        """Any thread may call it, also while another is in `advance`."""
        self._cancelled = True
        for completion in list(self._running):
            completion.cancel()
        for task in list(self._indexes):
            task.done = True

    @property
    def _has_room(self) -> bool:
        oldest = next(iter(self._indexes.values()), self._started)
        is_near = self._started - oldest < self._lead
        return self._left > 0 and len(self._indexes) < self._window and is_near

    def _admit(self) -> Iterator[_Output]:
        if (given := next(self._tasks, None)) is None:
            self._left = 0
            return
        index, self._started, self._left = self._started, self._started + 1, self._left - 1
        try:
            task = given if isinstance(given, Task) else given()
        except Exception as error:
            yield index, error, ()
            return
        self._indexes[task] = index
        yield from self._start(task)

    def _start(self, task: Task[Any]) -> Iterator[_Output]:
        """Sets going what the task waits for."""
        events, task.events = task.events, []
        if self._is_streamed(task):
            yield from ((self._indexes[task], event, ()) for event in events)
        step = task.step
        if step is None:
            yield from self._end(task, task.value)
        elif isinstance(step, list):
            self._parents |= dict.fromkeys(step, task)
            for child in step:
                if not child.done:
                    yield from self._start(child)
        else:
            yield from self._start_completion(task, step)

    def _start_completion(self, task: Task[Any], completion: Completion) -> Iterator[_Output]:
        def deliver(message: Any) -> None:
            self._deliver((completion, message))

        self._running[completion] = task
        soon = time.monotonic() + _LONGEST_WAIT
        self._next_look = min(self._next_look, soon, completion.request.deadline)
        try:
            completion.start(Caller(deliver, self._is_streamed(task), self._loop))
        except Exception as error:
            yield from self._resume(self._running.pop(completion), error)
        if self._cancelled:
            completion.cancel()

    def _feed(self, completion: Completion, message: Any) -> Iterator[_Output]:
        if (task := self._running.get(completion)) is None:
            return
        outcome: Reply | Exception | None = None
        try:
            for event in completion.feed(message):
                if isinstance(event, Reply):
                    outcome = event
                elif self._is_streamed(task):
                    yield self._indexes[task], event, ()
        except Exception as error:
            outcome = error
        if outcome is not None:
            del self._running[completion]
            completion.cancel()
            yield from self._resume(task, outcome)

    def _resume(self, task: Task[Any], outcome: Any) -> Iterator[_Output]:
        try:
            task.resume(outcome)
        except Exception as error:
            yield from self._end(task, error)
        else:
            yield from self._start(task)

    def _end(self, task: Task[Any], outcome: Any) -> Iterator[_Output]:
        task.done = True
        if (parent := self._parents.pop(task, None)) is None:
            yield self._indexes.pop(task), outcome, task.warnings
            return
        parent.warnings += task.warnings
        assert isinstance(parent.step, list)
        if isinstance(outcome, Exception):
            self._abandon(parent)
            yield from self._resume(parent, outcome)
        elif all(child.done for child in parent.step):
            yield from self._resume(parent, [child.value for child in parent.step])

    def _abandon(self, task: Task[Any]) -> None:
        """Ends what the task waits for."""
        if isinstance(task.step, list):
            for child in task.step:
                child.done = True
                self._parents.pop(child, None)
                self._abandon(child)
        elif task.step and self._running.pop(task.step, None):
            task.step.cancel()

    def _is_streamed(self, task: Task[Any]) -> bool:
        return self._streams and task in self._indexes
