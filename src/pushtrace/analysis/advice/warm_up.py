"""Work that belongs in a warm-up, done when the program was already repeating itself."""

from pushtrace.analysis.activity import Deed
from pushtrace.analysis.advice.pattern import Advice, Evidence
from pushtrace.analysis.steps import synchronises
from pushtrace.model import Launch, Upload
from pushtrace.model.calls import argument, kernel_of
from pushtrace.trace.events import Call
from pushtrace.trace.signature import Kind

STEADY_STEPS = 3
STEADY_KERNELS = 50
"""A program is steady after this many steps and kernels with no new kernel. Initialisers repeat fewer."""
STEADY_KERNELS_UNSYNCHRONISED = 5000
"""Without steps it takes more than the identical layers of one forward pass would launch."""
_MOST_REMEMBERED = 1 << 16
_LOADING = ("cuModuleLoad", "cuLibraryLoad")
_MAKING_CONTEXTS = ("cuDevicePrimaryCtxRetain", "cuCtxCreate")
_CHANGING_GRAPHS = ("cuGraphInstantiate", "cuGraphExecUpdate")


class SteadyState:
    def __init__(self) -> None:
        self.since: int | None = None
        self._known: set[int] = set()
        self._steps = self._kernels = 0
        self._has_kernels = False

    def has_run(self, launch: Launch) -> bool:
        return launch.code in self._known

    def follow(self, deed: Deed, call: Call) -> None:
        if deed.sent and call.api.startswith(_MAKING_CONTEXTS):
            self.since, self._steps, self._kernels = None, 0, 0
            self._known.clear()
        for launch in deed.only(Launch):
            if launch.internal:
                continue
            if self.has_run(launch):
                self._kernels += 1
                self._has_kernels = True
            else:
                if len(self._known) < _MOST_REMEMBERED:
                    self._known.add(launch.code)
                self._steps, self._kernels, self._has_kernels = 0, 0, False
        if self._has_kernels and synchronises(call):
            self._steps, self._has_kernels = self._steps + 1, False
        enough = STEADY_KERNELS if self._steps >= STEADY_STEPS else STEADY_KERNELS_UNSYNCHRONISED
        if self.since is None and self._kernels >= enough:
            self.since = call.number


class LateLoading:
    def __init__(self, steady: SteadyState) -> None:
        self._steady = steady
        self._evidence = Evidence()
        self._bytes = self._since = 0

    def follow(self, deed: Deed, call: Call) -> None:
        if self._steady.since is None or call.api.startswith(_MAKING_CONTEXTS):
            return
        uploads = deed.only(Upload)
        if uploads or call.api.startswith(_LOADING):
            self._since = self._since or self._steady.since
            self._bytes += sum(upload.bytes for upload in uploads)
            self._evidence.add_call(deed, call, kernel_of(call))

    def finish(self) -> Advice | None:
        return self._evidence.advice("late_loading", code_bytes=self._bytes, steady_from=self._since)


class LateGraphUploads:
    def __init__(self, steady: SteadyState) -> None:
        self._steady = steady
        self._evidence = Evidence()
        self._not_uploaded: set[int] = set()
        self._bytes = self._since = self._in_launches = self._instantiations = 0

    def follow(self, deed: Deed, call: Call) -> None:
        if not call.api.startswith("cuGraph"):
            return
        executable, is_instantiation = argument(call, "executable"), call.api.startswith("cuGraphInstantiate")
        # A profiler rewrites descriptors in every launch, so only the first after a change is an upload.
        is_upload = executable in self._not_uploaded and any(s.work.bytes["descriptor"] for s in deed.sent)
        if call.api.startswith(_CHANGING_GRAPHS) and not is_upload:
            self._not_uploaded.add(executable)
        elif deed.sent or call.api.startswith("cuGraphExecDestroy"):
            self._not_uploaded.discard(executable)
        if self._steady.since is not None and (is_upload or is_instantiation):
            self._since = self._since or self._steady.since
            self._bytes += deed.command_bytes
            self._in_launches += deed.kind is Kind.GRAPH_LAUNCH
            self._instantiations += is_instantiation
            self._evidence.add_call(deed, call)

    def finish(self) -> Advice | None:
        return self._evidence.advice(
            "late_graph_upload",
            command_bytes=self._bytes,
            instantiations=self._instantiations,
            in_launches=self._in_launches,
            steady_from=self._since,
        )
