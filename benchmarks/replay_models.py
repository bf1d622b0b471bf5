"""PyTorch's side of `benchmarks.replay`: `python -m benchmarks.replay_models JOB FOLDER`.

Each job imports only what it needs, because the time to a first result includes the imports.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import pushtrace

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/moe"))

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Step = tuple[Callable[..., dict[str, torch.Tensor]], dict[str, torch.Tensor]]  # A function and its inputs.


def resnet_steps() -> dict[str, Step]:
    from torchvision.models import resnet50

    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = resnet50().half().eval().requires_grad_(False)
        images = torch.randn(1, 3, 224, 224, dtype=torch.float16)
    return {"resnet50": (lambda images: {"logits": model(images)}, {"images": images})}


def language_steps(model: torch.nn.Module) -> dict[str, Step]:
    import moe

    decoder = moe.Decoder(model)
    prompt = torch.from_numpy(moe.seeded_prompt(model, seed=1)).to(DEVICE)
    return {
        "prefill": (decoder.prefill, {"prompt": prompt}),
        "decode": (decoder.decode, {"token": prompt[:, :1].clone()}),
    }


def mark_steps(steps: dict[str, Step]) -> None:
    for function, inputs in steps.values():
        function(**inputs)
    for name, (function, inputs) in steps.items():
        outputs: dict[str, torch.Tensor] = {}
        with pushtrace.step(name, inputs=inputs, outputs=outputs):
            outputs.update(function(**inputs))


def graph_ns(step: Step, repeats: int) -> dict[str, float]:
    """The step's median time as a graph: on the GPU alone, and from the launch until the host saw the end."""
    function, inputs = step
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function(**inputs)
    with torch.cuda.graph(graph, stream=stream):
        function(**inputs)
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
    for start, end in events:
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    waits = []
    for _ in range(repeats // 5 + 1):  # The clocks have risen by now, so fewer runs are enough.
        started_ns = time.perf_counter_ns()
        graph.replay()
        torch.cuda.synchronize()
        waits.append(time.perf_counter_ns() - started_ns)
    on_gpu_ms = statistics.median(start.elapsed_time(end) for start, end in events)
    return {"on_gpu": on_gpu_ms * 1e6, "waited": statistics.median(waits)}


def mark_resnet(folder: Path) -> None:
    mark_steps(resnet_steps())


def mark_language_model(folder: Path, size: str) -> None:
    import moe

    model = moe.seeded_model(moe.SIZES[size])
    steps = language_steps(model)
    np.save(folder / "prompt.npy", steps["prefill"][1]["prompt"].cpu().numpy())
    # The original format keeps each expert apart, and PyTorch would spend time on joining them.
    model.save_pretrained(folder / "weights", save_original_format=False)
    mark_steps(steps)


def start(folder: Path, graph_repeats: str = "0") -> None:
    """Load the language model, print when its first token came, and then time the graphs if asked to."""
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(
        folder / "weights", dtype=torch.bfloat16, device_map=DEVICE, experts_implementation="grouped_mm"
    )
    steps = language_steps(model)
    prefill, inputs = steps["prefill"]
    result = {"token": prefill(**inputs)["token"].item(), "at_ns": time.monotonic_ns()}
    if repeats := int(graph_repeats):
        result["graph_ns"] = {
            name: graph_ns(step, repeats) for name, step in (steps | resnet_steps()).items()
        }
    print(json.dumps(result))


if __name__ == "__main__":
    name, folder, *arguments = sys.argv[1:]
    jobs = {job.__name__: job for job in (mark_resnet, mark_language_model, start)}
    jobs[name](Path(folder), *arguments)
