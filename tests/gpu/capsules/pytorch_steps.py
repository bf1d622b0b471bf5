"""Steps in PyTorch, with seeded weights: `pytorch_steps.py NAME FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from trials import run_trials

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def normal(random, *shape, dtype=torch.float32):
    return torch.from_numpy(random.standard_normal(shape, np.float32)).to(DEVICE, dtype)


def integers(random, limit, *shape):
    return torch.from_numpy(random.integers(limit, size=shape)).to(DEVICE)


def to_numpy(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()


def resnet50(folder):
    from torchvision import models

    with torch.device(DEVICE):
        model = models.resnet50().half().eval().requires_grad_(False)
    run_trials(
        folder,
        lambda random: {"images": normal(random, 1, 3, 224, 224, dtype=torch.float16)},
        lambda images: {"logits": model(images)},
        to_numpy,
    )


def transformer(folder):
    """transformers' Llama as it comes, in bfloat16."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=512,
        intermediate_size=1536,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
    )
    with torch.device(DEVICE):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval().requires_grad_(False)
    run_trials(
        folder,
        lambda random: {"tokens": integers(random, config.vocab_size, 2, 128)},
        lambda tokens: {"logits": model(input_ids=tokens).logits},
        to_numpy,
    )


def training(folder):
    """Each trial starts from the weights and moments that the last one left. Both outputs require grad."""
    torch.backends.cudnn.deterministic = True
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, stride=2, padding=1),
        nn.GELU(),
        nn.Flatten(),
        nn.Linear(32 * 16 * 16, 10),
    ).to(DEVICE)
    optimizer = torch.optim.AdamW(
        model.parameters(), fused=True
    )  # The fused one counts its steps on the GPU.

    def train(images, labels):
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return {"loss": loss, "first_weights": model[0].weight}

    run_trials(
        folder,
        lambda random: {"images": normal(random, 16, 3, 32, 32), "labels": integers(random, 10, 16)},
        train,
        to_numpy,
    )


def torch_compile(folder):
    """Inductor's kernels and cuBLAS's, which are launched as a CUDA graph from the third call on."""
    model = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))
    compiled = torch.compile(model.to(DEVICE), mode="reduce-overhead", fullgraph=True)

    @torch.no_grad()
    def forward(rows):
        torch.compiler.cudagraph_mark_step_begin()
        return {"rows": compiled(rows)}

    run_trials(folder, lambda random: {"rows": normal(random, 64, 256)}, forward, to_numpy, warm_ups=3)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def expandable_segments(folder):
    """The allocator maps more memory into its segment inside the step."""

    def forward(row):
        torch.cuda.empty_cache()
        table = row[:, None] * row
        return {"sums": (table.sin() + table.T.cos()).sum(dim=0)}

    run_trials(folder, lambda random: {"row": normal(random, 4096)}, forward, to_numpy)
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


def strided_tensors(folder):
    """The input is bfloat16, transposed and with gaps. So is the output."""
    run_trials(
        folder,
        lambda random: {"rows": normal(random, 96, 128, dtype=torch.bfloat16)[1:, ::2].T},
        lambda rows: {"columns": (rows * 3).softmax(dim=1).contiguous()[::3, 2:].T},
        to_numpy,
    )


STEPS = (resnet50, transformer, training, torch_compile, expandable_segments, strided_tensors)

if __name__ == "__main__":
    torch.manual_seed(0)
    {step.__name__: step for step in STEPS}[sys.argv[1]](Path(sys.argv[2]))
