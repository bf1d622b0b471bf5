"""A process's contexts and streams, and how the default streams order the others."""

from collections import defaultdict
from collections.abc import Mapping

from pushtrace.trace.signature import PER_THREAD_STREAM
from pushtrace.verbs.check.races.clocks import NOTHING, Clock, join
from pushtrace.verbs.check.races.graphs import Graph

_NON_BLOCKING = 1
"""CU_STREAM_NON_BLOCKING."""


class Context:
    def __init__(self) -> None:
        self._everything: Clock = NOTHING
        self.advanced: dict[Stream, None] = {}
        """The streams that have gone on since `everything` was last asked for."""
        self.awaited: Clock = NOTHING
        """What all of its streams wait for."""
        self.blocking: Clock = NOTHING
        """The work of its blocking streams, which the legacy stream waits for."""
        self.legacy = Stream(self, is_blocking=True)
        self.per_thread: dict[int, Stream] = {}

    @property
    def everything(self) -> Clock:
        while self.advanced:
            self._everything = join(self.advanced.popitem()[0].clock, self._everything)
        return self._everything


class Stream:
    def __init__(self, context: Context, *, is_blocking: bool) -> None:
        self.context, self.is_blocking = context, is_blocking
        self.clock: Clock = NOTHING
        self.chain = -1
        self.capture: Graph | None = None

    def awaited(self) -> Clock:
        """Return what the next thing in this stream waits for."""
        context = self.context
        if self is context.legacy:
            return join(context.blocking, context.awaited)
        return join(
            join(self.clock, context.legacy.clock) if self.is_blocking else self.clock, context.awaited
        )

    def advance(self, clock: Clock) -> None:
        """`clock` must include what `awaited` gives."""
        if clock is self.clock:
            return
        context, self.clock = self.context, clock
        context.advanced[self] = None
        if self.is_blocking:
            context.blocking = clock if self is context.legacy else join(clock, context.blocking)


class Streams:
    def __init__(self) -> None:
        self._first = Context()
        self._contexts: dict[int, Context] = {}
        self._stacks: defaultdict[int, list[int]] = defaultdict(list)
        """Each thread's contexts, with the current one last."""
        self._created: dict[int, Stream] = {}
        self._flags: dict[int, int] = {}
        """Of each stream whose creation is recorded, even if its context was not known then."""
        self.has_unknown_streams = False
        """Some stream's flags or context are not in the recording, so it may count as too well ordered."""

    @property
    def has_several_contexts(self) -> bool:
        return len(self._contexts) > 1

    def context(self, thread: int, handle: int = 0) -> Context | None:
        """Return the thread's current context if there is no handle. None if it could be one of several."""
        if not self.has_several_contexts:
            return self._first
        stack = self._stacks[thread]
        return self._contexts.get(handle or (stack[-1] if stack else 0))

    def find(self, handle: int, thread: int) -> Stream | None:
        """Return None if the stream's context is not known."""
        if stream := self._created.get(handle):
            return stream
        if not (context := self.context(thread)):
            self.has_unknown_streams = True
            return None
        if handle < PER_THREAD_STREAM:
            return context.legacy
        if handle == PER_THREAD_STREAM:
            return context.per_thread.setdefault(thread, Stream(context, is_blocking=True))
        self.has_unknown_streams |= handle not in self._flags
        is_blocking = not self._flags.get(handle, 0) & _NON_BLOCKING
        return self._created.setdefault(handle, Stream(context, is_blocking=is_blocking))

    def create(self, handle: int, thread: int, flags: int) -> None:
        self.destroy(handle)
        self._flags[handle] = flags
        if self.context(thread):
            self.find(handle, thread)

    def destroy(self, handle: int) -> None:
        self._created.pop(handle, None)
        self._flags.pop(handle, None)

    def follow_context(self, api: str, thread: int, arguments: Mapping[str, int]) -> None:
        handle, stack = arguments.get("context", 0), self._stacks[thread]
        if "device" in arguments and handle not in self._contexts:
            self._contexts[handle] = Context() if self._contexts else self._first
        if api.startswith(("cuCtxSet", "cuCtxPop")):
            del stack[-1:]
        if handle and api.startswith("cuCtx"):
            stack.append(handle)

    def lose_track(self) -> None:
        self._stacks.clear()
