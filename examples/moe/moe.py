"""Greedy decoding with transformers' Qwen3 mixture of experts, as two steps that pushtrace can freeze.

    pushtrace freeze -o moe.capsule -- python examples/moe/moe.py expected.npz
    python examples/moe/generate.py moe.capsule expected.npz

The weights are seeded random numbers in bfloat16, so nothing is downloaded.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, Qwen3MoeConfig, StaticCache

import pushtrace

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT_LENGTH, NEW_TOKENS, CACHE_LENGTH = 16, 64, 128


class Size(NamedTuple):
    layers: int
    width: int
    head_width: int
    experts: int
    active_experts: int
    expert_width: int
    vocabulary: int


SIZES = {
    "small": Size(4, 256, 64, 16, 4, 128, 32768),
    "1.4b": Size(24, 1024, 64, 32, 4, 512, 65536),
    "35b": Size(56, 2048, 128, 128, 8, 768, 151936),  # Qwen3-30B-A3B with 8 more layers: 71 GB of weights
}


@torch.no_grad()
def seeded_model(size: Size) -> PreTrainedModel:
    config = Qwen3MoeConfig(
        num_hidden_layers=size.layers,
        hidden_size=size.width,
        num_attention_heads=size.width // 64,
        num_key_value_heads=4,
        head_dim=size.head_width,
        num_experts=size.experts,
        num_experts_per_tok=size.active_experts,
        moe_intermediate_size=size.expert_width,
        norm_topk_prob=True,
        vocab_size=size.vocabulary,
        initializer_range=size.width**-0.5,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        # grouped_mm routes on the GPU. The eager experts would read each choice back to the host.
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, experts_implementation="grouped_mm"
        )
    # Random attention averages the positions, until the model repeats one token. Stronger embeddings and
    # weaker attention prevent that.
    model.get_input_embeddings().weight.normal_()
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.mul_(size.layers**-0.5)
    return model.eval()


def seeded_prompt(model: PreTrainedModel, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(model.config.vocab_size, size=(1, PROMPT_LENGTH))


class Decoder:
    """A model and its KV cache. A replay repeats only the GPU's work, so the position is kept on the GPU."""

    def __init__(self, model: PreTrainedModel) -> None:
        config = model.config
        self._model = model
        self._cache = StaticCache(config=config, max_cache_len=CACHE_LENGTH)
        self._cache.early_initialization(
            1, config.num_key_value_heads, config.head_dim, model.dtype, model.device
        )
        self._slots = torch.arange(CACHE_LENGTH, device=model.device)

    def prefill(self, prompt: torch.Tensor) -> dict[str, torch.Tensor]:
        self._cache.reset()
        return self._extend(prompt)

    def decode(self, token: torch.Tensor) -> dict[str, torch.Tensor]:
        # A replay may run this any number of times. A full cache has its last slot overwritten.
        for layer in self._cache.layers:
            layer.cumulative_length.clamp_(max=CACHE_LENGTH - 1)
        return self._extend(token)

    @torch.no_grad()
    def _extend(self, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        positions = self._slots[: tokens.shape[1]] + self._cache.get_seq_length()
        # Without a mask of ours, transformers reads the position back to decide whether it needs one.
        mask = self._slots <= positions[:, None]
        logits = self._model(
            input_ids=tokens,
            position_ids=positions[None],
            attention_mask=mask[None, None],
            past_key_values=self._cache,
            logits_to_keep=1,
        ).logits
        return {"token": logits.argmax(dim=-1), "logits": logits}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("expected", type=Path, help="the .npz file to write PyTorch's results to")
    parser.add_argument("--size", choices=SIZES, default="small")
    options = parser.parse_args()

    model = seeded_model(SIZES[options.size])
    decoder = Decoder(model)
    print(f"{model.num_parameters():,} parameters")

    # This is what generate.py must reproduce. It also warms the libraries up.
    prompt = seeded_prompt(model, seed=1)
    results = [decoder.prefill(torch.from_numpy(prompt).to(DEVICE))]
    while len(results) < NEW_TOKENS:
        results.append(decoder.decode(results[-1]["token"]))
    tokens = [result["token"].item() for result in results]
    with options.expected.open("wb") as file:
        np.savez(file, prompt=prompt, tokens=tokens, last_logits=results[-1]["logits"].float().cpu().numpy())
    print("PyTorch's tokens:", *tokens)

    # The frozen steps see another prompt, and only one of its tokens is decoded.
    other_prompt = torch.from_numpy(seeded_prompt(model, seed=2)).to(DEVICE)
    first: dict[str, torch.Tensor] = {}
    with pushtrace.step("prefill", inputs={"prompt": other_prompt}, outputs=first):
        first.update(decoder.prefill(other_prompt))
    second: dict[str, torch.Tensor] = {}
    with pushtrace.step("decode", inputs={"token": first["token"]}, outputs=second):
        second.update(decoder.decode(first["token"]))


if __name__ == "__main__":
    main()
