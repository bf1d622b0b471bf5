"""A step of each slow job, with its cure. The fault is on line 10."""

from tests.analysis.programs import MS, PINNED, US

MIB = 1 << 20


def short_kernels(job, _, cured):
    if cured:
        job.at(10).replay(40, 3 * US)
    else:
        job.at(10).model(40, 2 * US, gap=20 * US)
    job.at(11).item()


def item_for_each_request(job, _, cured):
    job.at(9).replay(20, 20 * US)
    for _ in range(1 if cured else 30):
        job.sleep(10 * US)
        job.at(10).item()


def item_before_launches(job, _, cured):
    """The GPU is idle while the host launches, but only because the readback used up the host's lead."""
    job.at(8).launch_kernel("forward", 2 * MS)
    job.at(10).download()
    if not cured:
        job.wait()
    job.at(11).model(30, 2 * US, gap=30 * US)


def wait_after_each_layer(job, _, cured):
    job.at(8).launch_kernel("embed", 50 * US)
    for _ in range(10):
        job.sleep(30 * US)
        job.at(9).launch_kernel("layer", 50 * US)
        if not cured:
            job.at(10).wait_for_all()


def hook_after_each_layer(job, _, cured):
    """The hook's own code, on both sides of its wait, takes longer than the wait."""
    job.at(8).launch_kernel("embed", 30 * US)
    for _ in range(10):
        job.at(9).launch_kernel("layer", 30 * US)
        if not cured:
            job.sleep(40 * US)
            job.at(10).wait_for_all()
            job.sleep(10 * US)


def pageable_batch(job, _, cured):
    job.at(10).upload(16 * MIB, pinned=cured)
    job.at(11).model(12, 400 * US)


def scalar_uploads(job, _, cured):
    for _ in range(1 if cured else 20):
        job.sleep(10 * US)
        job.at(10).upload(4)
        job.wait()
    job.at(11).model(3, 100 * US)


def allocations(job, _, cured):
    job.at(9).model(12, 100 * US)
    job.at(11).item()
    for _ in range(0 if cured else 5):
        job.at(10).spend("cuMemFree_v2", 100 * US, 0x1000)
        job.spend("cuMemAlloc_v2", 80 * US, 0x1000, MIB)


def allocations_among_launches(job, _, cured):
    """The launches take longer than the allocations, but only because those slow the code around them."""
    for _ in range(8):
        if not cured:
            job.at(10).sleep(80 * US)
            job.spend("cuMemAlloc_v2", 200 * US, 0x1000, MIB)
            job.sleep(40 * US)
        job.at(10).model(6, 2 * US, gap=(20 if cured else 30) * US)
    job.at(11).item()


def hook_after_an_allocation(job, _, cured):
    """The hook's code follows the allocation, but belongs to its own wait."""
    for _ in range(10):
        job.at(8).launch_kernel("layer", 30 * US)
        job.at(9).spend("cuMemAlloc_v2", 60 * US, 0x1000, MIB)
        if not cured:
            job.sleep(55 * US)
            job.at(10).wait_for_all()


def data_loading(job, _, cured):
    job.sleep(0 if cured else 8 * MS)
    job.at(10).model(12, 200 * US)
    job.at(11).item()


def recapture(job, _, cured):
    if not cured:
        job.at(10).spend("cuStreamBeginCapture_v2", 0, 0, 0)
        for _ in range(100):
            job.end(job.begin_launch())
        job.spend("cuStreamEndCapture", 0, 0, 0x70)
        job.spend("cuGraphExecUpdate_v2", 50 * US, 0x77, 0x70)
    job.at(11).replay(100, 2 * US)
    job.wait()


def slow_query(job, _, cured):
    if not cured:
        job.at(10).spend("cuMemGetInfo_v2", MS)
    job.at(11).model(12, 100 * US)
    job.item()


def host_function(job, _, cured):
    job.at(9).model(12, 100 * US)
    if not cured:
        job.at(10).spend("cuLaunchHostFunc", 0, 0)
    job.at(11).launch_kernel("last", 100 * US, not_before=job.done[0] + (0 if cured else MS))


def shared_channel(job, _, cured, blocks=7):
    for stream in (1, 3):
        for index in range(4):
            channel = stream if cured else 1
            job.at(10).launch_kernel(
                f"tile{min(index, 1)}", MS, stream=stream, channel=channel, blocks=blocks
            )
    job.at(11).wait_for_all()


def copy_behind_large(job, _, cured, size=128 << 10):
    for stream in (3, 1) if cured else (1, 3):
        job.at(7 + stream).upload(60 * MIB if stream == 1 else size, stream=stream)
    job.at(11).launch_kernel("task", 2 * MS, stream=3)
    job.wait_for_all()


def serial_copies(job, _, cured):
    job.at(10).upload(40 * MIB, stream=int(cured))
    job.at(11).model(12, 100 * US)


def polling(job, _, cured, pause_ns=100 * US):
    job.at(8).launch_kernel("forward", MS)
    if not cured:
        job.at(10).poll(pause_ns)
    job.at(11).model(30, 2 * US, gap=30 * US)


def polling_with_sleeps(job, number, cured):
    polling(job, number, cured, 1500 * US)


def blocking_uploads(job, _, cured):
    job.at(8).launch_kernel("forward", 2 * MS)
    job.at(10).upload(MIB) if cured else job.at(10).blocking_upload(MIB)
    job.at(11).model(30, 2 * US, gap=30 * US)


def blocking_fill(job, _, cured):
    """It waits for the GPU and then fills pinned memory, with no commands."""
    job.at(8).launch_kernel("forward", 2 * MS)
    if not cured:
        job.at(10).spend("cuMemsetD32_v2", 0, PINNED, 0, 1024, until_ns=job.done[0])
    job.at(11).model(30, 2 * US, gap=30 * US)


def pool_that_releases(job, _, cured):
    """The pool gives its memory back inside the synchronisation, so that takes longer than the allocation."""
    job.at(10).spend("cuMemAllocAsync", 0 if cured else 300 * US, 0x1000, MIB, 0)
    job.at(9).model(12, 100 * US)
    job.at(10).spend("cuMemFreeAsync", 0, 0x1000, 0)
    job.at(11).spend("cuStreamSynchronize", 0, 0, until_ns=job.done[0] + (0 if cured else 500 * US))
    job.launch_kernel("last", US)


def allocations_in_another_thread(job, _, cured):
    """The allocation holds the driver's lock, which the launch needs."""
    job.at(9).model(12, 20 * US)
    if not cured:
        allocation = job.at(10, thread=2).begin("cuMemAlloc_v2", 0x1000, MIB)
        query = job.at(11).begin("cuEventRecord", 1, 0)
        job.sleep(2 * MS)
        job.end(allocation)
        job.end(query)
    job.at(11).launch_kernel("last", 20 * US)
    job.item()


def readback_outside_the_driver(job, _, cured):
    """As JAX does it: another thread copies, and a host function wakes the one that waits."""
    job.at(8).launch_kernel("loop_add_fusion", 2 * MS)
    job.at(10, thread=2).download()
    job.spend("cuLaunchHostFunc", 0, 0)
    job.ticks = job.ticks if cured else job.done[0] + 100 * US
    job.at(11).model(10, 2 * US, gap=50 * US, name="loop_fusion")


def instantiation(job, _, cured):
    if not cured:
        job.at(10).spend("cuGraphInstantiateWithFlags", 500 * US, 0x77, 0x70)
    job.at(11).replay(20, 10 * US)
    job.wait()


def module_in_the_loop(job, _, cured):
    job.at(9).model(12, 100 * US)
    if not cured:
        job.at(10).spend("cuModuleLoad", 0, 5, until_ns=job.done[0] + 300 * US)
    job.at(11).launch_kernel("generated", 100 * US)
    if not cured:
        job.at(10).spend("cuModuleUnload", 0, 5, until_ns=job.done[0] + 200 * US)


def default_stream(job, number, cured):
    if not number:
        job.channel(8)
        for stream in (5, 6, 7):
            job.spend("cuStreamCreate", 0, stream, int(cured))
    job.at(8).launch_kernel("first", US, channel=8)
    for channel, stream in enumerate((5, 6, 7), 1):
        job.at(9).launch_kernel("tile", MS, stream=stream, channel=channel, not_before=job.done[0])
        not_before = 0 if cured else job.done[stream]
        job.at(10).launch_kernel("count", US, channel=8, not_before=not_before)
    job.at(11).wait_for_all()


def download_behind_several(job, _, cured):
    large, small = [(9, 1, 20 * MIB, 1)] * 3, [(10, 2, 8, 3)]
    for line, thread, size, stream in small + large if cured else large + small:
        job.at(line, thread).download(size, stream=stream)
    job.at(11, thread=2).wait(3)
    job.launch_kernel("task", 2 * MS, stream=3)
    job.wait_for_all()


JOBS = {
    short_kernels: "launch_bound",
    item_for_each_request: "blocking_readback",
    item_before_launches: "blocking_readback",
    wait_after_each_layer: "blocking_call",
    pageable_batch: "pageable_copies",
    scalar_uploads: "tiny_copies",
    allocations: "allocation_churn",
    allocations_among_launches: "allocation_churn",
    hook_after_an_allocation: "blocking_call",
    data_loading: "host_stall",
    recapture: "graph_recapture",
    slow_query: "slow_calls",
    host_function: "held_work",
    shared_channel: "shared_channel",
    copy_behind_large: "copy_queueing",
    serial_copies: "unoverlapped_copies",
    hook_after_each_layer: "blocking_call",
    polling: "blocking_call",
    polling_with_sleeps: "blocking_call",
    blocking_uploads: "blocking_call",
    blocking_fill: "blocking_call",
    pool_that_releases: "allocation_churn",
    allocations_in_another_thread: "allocation_churn",
    readback_outside_the_driver: "blocking_readback",
    instantiation: "graph_recapture",
    module_in_the_loop: "late_loading",
    default_stream: "default_stream",
    download_behind_several: "copy_queueing",
}
