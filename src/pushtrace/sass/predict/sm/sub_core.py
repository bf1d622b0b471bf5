"""One of an SM's four sub-cores, which issues at most one instruction a cycle."""

from pushtrace.sass.ir.register_file import RegisterFile
from pushtrace.sass.machine import Machine
from pushtrace.sass.predict.sm.barriers import Barriers
from pushtrace.sass.predict.sm.classes import QUEUE_NAMES, IssueResource
from pushtrace.sass.predict.sm.constants import ConstantCache
from pushtrace.sass.predict.sm.decoded import Decoded
from pushtrace.sass.predict.sm.issue_log import RECORD
from pushtrace.sass.predict.sm.pipelines import Pipelines
from pushtrace.sass.predict.sm.products import TensorCore
from pushtrace.sass.predict.sm.queue_timing import QueuedOp
from pushtrace.sass.predict.sm.queues import Queue, SharedUnits
from pushtrace.sass.predict.sm.scheduler import Scheduler
from pushtrace.sass.predict.sm.transfers import Transfer, Transfers
from pushtrace.sass.predict.sm.warp import NEVER, Warp
from pushtrace.sass.predict.steps import Await, Phase

_pack = RECORD.pack
_FIRST_COUPLED = int(IssueResource.DOUBLE)
"""Taking this pipeline, or a later one, affects others too."""
_FIRST_QUEUE = int(IssueResource.SPECIAL_QUEUE)
_SHADOWED = frozenset(
    map(int, (IssueResource.ALU, IssueResource.HEAVY, IssueResource.EITHER_FMA, IssueResource.BOTH_FMAS))
)
_SUMS_PERIOD, _SUMS_CYCLES = 4, 2
"""A warpgroup's product has the register banks for its sums in 2 of every 4 cycles."""
_RESULT_BEFORE_DONE = 5
"""An arithmetic instruction that starts so long before a load is done would write its result with it."""


class SubCore:
    def __init__(
        self,
        warps: list[Warp],
        machine: Machine,
        units: SharedUnits,
        barriers: Barriers,
        transfers: Transfers,
    ) -> None:
        self.now = 0
        """The first cycle in which it may still issue."""
        self.constants = ConstantCache(machine.constant_ways, machine.constant_miss_cycles)
        self._machine, self._barriers, self._convergence = machine, barriers, units.convergence
        self._register_file, self._pipelines = RegisterFile(), Pipelines(machine.double_after_matrix)
        self._queues = {
            int(resource): Queue(machine.queues[name].depth, units) for resource, name in QUEUE_NAMES.items()
        }
        self._timing, self._transfers = transfers.timing, transfers
        self._tensor_core = TensorCore(self._timing.products_queued, units.banks)
        self._opens = self._pipelines.opens
        self._scheduler = Scheduler(warps, self._opens)
        self.warps = self._scheduler.warps
        """Those that have not ended."""
        self._frozen = self._frozen_whole = 0
        """For how long it has stood still, and for how much of that its banks did too."""
        self._late_until = self._late_by = 0

    def run(self, horizon: int, blind_cycles: int, until: int) -> int:
        """Issue until the others must catch up from `horizon`. Returns when it would issue next.

        What they do takes `blind_cycles` to open a barrier here.
        """
        now, choose, issue = self.now, self._scheduler.choose, self._issue
        limit = horizon + blind_cycles
        if limit > until or not self._barriers.are_waited_at:
            limit = until
        while self.warps:
            cycle, warp = choose(now)
            step = warp.next
            if cycle >= limit or (cycle > horizon and step.is_shared):
                self.now = now
                return cycle
            now = issue(warp, step, cycle)
            if step.meets or warp.has_ended:
                break
        self.now = now
        return now if self.warps else NEVER

    def resume(self) -> int:
        """Go on after a barrier has opened, and return the first cycle in which this sub-core may issue."""
        self._scheduler.rank_soon()
        return self.now if self.warps else NEVER

    def _issue(self, warp: Warp, step: Decoded, now: int) -> int:
        """Returns the next cycle in which anything may issue."""
        resource, opens, scheduler = step.resource, self._opens, self._scheduler
        opened, late, fetch_from = opens[resource], 0, now
        if step.queued:
            read, done = self._enqueue(warp, resource, step.queued, now)
            if step.is_asynchronous:
                read, done = self._finish(warp, step, read, done)
        elif step.product:
            read = done = self._tensor_core.enter(step.product, now)
            opens[resource] = self._tensor_core.ends[0]
        else:
            if step.is_rare:
                if (arrives := self._operands_arrive(warp, step, now)) > now:
                    warp.wait_for_operand(arrives)
                    return now
                fetch_from = self._issue_rare(warp, step, now)
            if resource:
                pipelines = self._pipelines
                if step.reads:
                    late = self._register_file.read(step.reads, warp.number, now - self._frozen_whole)
                    if now < self._tensor_core.free and (phase := (now + late) % _SUMS_PERIOD) < _SUMS_CYCLES:
                        late += _SUMS_CYCLES - phase
                if pipelines.shadows and resource in _SHADOWED:
                    late = pipelines.past_shadows(now - self._frozen, late)
                if resource < _FIRST_COUPLED:
                    opens[resource] = now + step.interval
                else:
                    pipelines.occupy(resource, now, now + step.interval)
            read, done = now + 1, now + late + step.latency
        warp.records += _pack(
            now, self._frozen, step.position, resource, done, warp.stall_until, opened, *warp.blocks
        )
        warp.issue_score += 1
        warp.advance(step, now, read, done, fetch_from)

        # A warp loses its hold when it is late, or when another takes the pipeline that it needs.
        holder = scheduler.holder
        if (
            holder is None
            or holder is warp
            or holder.stall_until <= now
            or (resource and holder.resource == resource)
        ):
            scheduler.holder = warp if step.holds else None
        # One cycle's wait for the pipeline that it has itself just taken does not make it late.
        if warp.ready == now + 1 and warp.resource == resource < _FIRST_QUEUE and opens[resource] == now + 2:
            warp.stall_until = warp.ready = now + 2
        if step.meets:
            self._meet(warp, step, now, done)
        if warp.has_ended:
            scheduler.remove(warp)
            self._barriers.leave(warp, now + 1)
        if late or step.freeze:
            return self._freeze(now, late, step.freeze)
        return now + 1

    def _finish(self, warp: Warp, step: Decoded, read: int, done: int) -> tuple[int, int]:
        """Add the time that an asynchronous instruction takes after its queue."""
        if step.transfer:
            done = self._transfers.end(step.transfer, step.step, step.syntax, read, done, warp.outstanding)
        if step.syntax.opcode == "SYNCS" and isinstance(step.step.event, Await):
            done += self._timing.mbarrier_test_cycles
        elif step.syntax.opcode == "MEMBAR" and step.transfer:
            warp.hold(done)
        return done if step.transfer is Transfer.AFTER_BULK_STORES else read, done

    def _meet(self, warp: Warp, step: Decoded, now: int, done: int) -> None:
        event, timing = step.step.event, self._timing
        if step.joins_warpgroup:
            self._barriers.join_warpgroup(warp, now + 1)
        elif step.barrier_op:
            self._barriers.arrive(warp, step.position, step.barrier_op, done)
        elif isinstance(event, Phase):
            self._barriers.signal(warp, event, done)
        elif isinstance(event, Await):
            delay = timing.mbarrier_cycles
            remote = (
                timing.cluster_barrier_cycles
                if step.syntax.opcode == "UCGABAR_WAIT"
                else delay + timing.remote_cycles
            )
            self._barriers.wait(warp, event, now + 1, delay, remote)

    def _operands_arrive(self, warp: Warp, step: Decoded, now: int) -> int:
        if warp.has_waited_for_operand:
            return now
        if step.constant:
            return self.constants.arrival(step.constant, now)
        if step.factors:
            needed = self._machine.wide_operand_cycles
            return now + needed - warp.age_of(step.factors, now - self._frozen, needed)
        return now

    def _issue_rare(self, warp: Warp, step: Decoded, now: int) -> int:
        """Returns from when the time to fetch its next instruction counts."""
        if step.matrix_reads:
            self._register_file.take_in_a_row(step.matrix_reads, now - self._frozen_whole)
        for each in step.shadow:
            self._pipelines.shadows.add(now - self._frozen + each)
        if step.is_clock:
            # It reads the time before the stage at which the instruction ahead waits for its banks.
            warp.clocks.append((step.position, now - self._late_by * (now == self._late_until)))
        return self._convergence.book(now, 1, 0)[0] if step.converges else now

    def _enqueue(self, warp: Warp, resource: int, queued: QueuedOp, now: int) -> tuple[int, int]:
        """Queue the instruction. Return when it has read its operands, and when it is done."""
        queue, frozen = self._queues[resource], self._frozen_whole
        if now < self._tensor_core.free and resource == _FIRST_QUEUE:
            queued = queued._replace(send=queued.send + self._timing.special_beside_products)
        read, done = queue.enter(queued, now, warp.orders)
        self._opens[resource] = queue.places_free[0]
        if queued.bank_reads:
            self._register_file.take(queued.bank_reads, read - queued.bank_lead - frozen, now - frozen)
        if queued.crowds_results:
            self._pipelines.shadows.add(done - _RESULT_BEFORE_DONE - self._frozen)
        return done if queued.reads_last else read, done

    def _freeze(self, now: int, late: int, whole: int) -> int:
        """Stall counts and pipelines stand still with the sub-core. Returns when it goes on."""
        cycles = late + whole
        self._frozen += cycles
        self._frozen_whole += whole
        self._late_until, self._late_by = now + late + 1, late
        self._pipelines.freeze(now, cycles)
        for warp in self.warps:
            if warp.stall_until > now:
                warp.stall_until += cycles
                if warp.ready < warp.stall_until:
                    warp.ready = warp.stall_until
        return now + 1 + cycles
