"""How busy each GPU was, as text."""

from pushtrace.text.units import duration, duration_between, percent
from pushtrace.verbs.explain.gpu_use import GpuBusy


def _share(part_ns: int, whole_ns: int) -> str:
    return "under 0.1%" if 0 < 1000 * part_ns < whole_ns else percent(part_ns, whole_ns)


def busy_text(gpu: GpuBusy) -> str:
    least_ns, most_ns, measured_ns = gpu.busy_at_least_ns, gpu.busy_at_most_ns, gpu.of_ns - gpu.unmeasured_ns
    shares = " to ".join(dict.fromkeys(_share(each, measured_ns) for each in (least_ns, most_ns)))
    recorded = " recorded" * bool(gpu.unmeasured_ns)
    span = f"the {duration(measured_ns)}{recorded} from the program's first work to its last"
    text = f"{duration_between(least_ns, most_ns)} ({shares}) of {span}"
    if gpu.untimed:
        text += f"; no times for {gpu.untimed:,} of its kernels, copies and fills"
    return text
