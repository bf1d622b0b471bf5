"""Greedy decoding with a tiny Llama of seeded weights, eager or with torch.compile's CUDA graphs."""

import argparse
import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM

PROMPT = [1, 17, 42, 99, 7]
LENGTH = 13


def seeded_model(device: str) -> LlamaForCausalLM:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    return LlamaForCausalLM(config).to(device).eval()


def decode_eagerly(model: LlamaForCausalLM) -> list[int]:
    tokens, unseen, cache = list(PROMPT), torch.tensor([PROMPT], device=model.device), None
    while len(tokens) < LENGTH:
        output = model(input_ids=unseen, past_key_values=cache, use_cache=True)
        unseen, cache = output.logits[:, -1:].argmax(dim=-1), output.past_key_values
        tokens.append(unseen.item())
    return tokens


def decode_with_graphs(model: LlamaForCausalLM) -> list[int]:
    """Inductor's kernels are slow to generate and tuned by timing, so this replays the eager ones.

    That backend makes no graph of a step that changes a cache, so each step reads the whole window instead.
    """
    window = torch.tensor([PROMPT + [0] * (LENGTH - len(PROMPT))], device=model.device)
    positions = torch.arange(LENGTH, device=model.device)[None]
    causal_mask = torch.full((1, 1, LENGTH, LENGTH), -torch.inf).triu(1).to(model.device)
    model.set_attn_implementation("eager")

    @torch.compile(backend="cudagraphs", fullgraph=True)
    def successors(tokens: torch.Tensor) -> torch.Tensor:
        output = model(input_ids=tokens, position_ids=positions, attention_mask=causal_mask, use_cache=False)
        return output.logits.argmax(dim=-1)

    for position in range(len(PROMPT), LENGTH):
        torch.compiler.cudagraph_mark_step_begin()
        window[0, position] = successors(window)[0, position - 1].item()
    return window[0].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", action="store_true", help="compile the step, and replay it as a graph")
    decode = decode_with_graphs if parser.parse_args().graphs else decode_eagerly
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # cuBLAS is deterministic only with this
    with torch.no_grad():
        print("digest tokens", *decode(seeded_model("cuda")))


if __name__ == "__main__":
    main()
