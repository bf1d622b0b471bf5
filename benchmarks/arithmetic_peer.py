"""Compare `pushtrace.arithmetic` with MMA-Sim, on the dot products that `study arithmetic` gave a GPU.

pip install mmasim
python -m benchmarks.arithmetic_peer
"""

from pathlib import Path

import click
import numpy as np
import torch
from mmasim.nv_ptx import MMA, WGMMA

from pushtrace.studies.arithmetic.dots import DOTS_PER_SEED, model
from pushtrace.studies.arithmetic.encoding import encode
from pushtrace.studies.arithmetic.kernels import VARIANTS, checksum
from pushtrace.studies.arithmetic.rows import KINDS, Dots
from pushtrace.studies.arithmetic.samples import random_tiles
from pushtrace.studies.results import find, load

SAVED = Path(__file__).parents[1] / "docs" / "studies"


def peer_of(variant):
    """Return MMA-Sim's instruction, or None if it has no such one for Hopper."""
    try:
        if variant.instruction == "wgmma":
            return WGMMA("Hopper", f"m64n8k{variant.depth}.{variant.types}")
        return MMA("Hopper", f"m16n8k{variant.depth}.{variant.types}.{variant.accumulator}")
    except AssertionError:
        return None


def peer_results(peer, variant, a, b, c):
    a, b, c = (
        torch.from_numpy(encode(values, name)).view(dtype)
        for values, name, dtype in zip(
            (a, b, c), variant[1:], (peer.a_type, peer.b_type, peer.c_type), strict=True
        )
    )
    parts = [
        peer(a_rows, b_tile, c_rows)
        for a_tile, b_tile, c_tile in zip(a, b, c, strict=True)
        for a_rows, c_rows in zip(a_tile.split(peer.m), c_tile.split(peer.m), strict=True)
    ]
    return torch.cat(parts).reshape(c.shape).float().numpy()


@click.command(help=__doc__)
@click.option("--from", "saved", type=click.Path(path_type=Path), default=SAVED, help="The study's results.")
@click.option("--seeds", default=2, show_default=True, help=f"Each gives {DOTS_PER_SEED:,} dot products.")
def main(saved: Path, seeds: int) -> None:
    torch.set_num_threads(1)
    results = load(find(saved, "arithmetic"), "arithmetic", KINDS)
    checksums = {(row.instruction, row.types): row.checksums for row in results.of(Dots)}
    for variant in VARIANTS:
        name = f"{variant.instruction:9}{variant.types:15}"
        if not (peer := peer_of(variant)):
            print(f"{name}  MMA-Sim does not model it")
            continue
        compared = different = 0
        for seed, expected in enumerate(checksums[variant.instruction, variant.types][:seeds]):
            tiles = random_tiles(variant, seed)
            ours = model(variant, *tiles)
            if checksum(ours) != expected:
                raise click.ClickException(
                    f"our results for {name.strip()} are not the GPU's, with seed {seed}"
                )
            theirs = peer_results(peer, variant, *tiles)
            differs = (ours.view(np.uint32) != theirs.view(np.uint32)) & ~(np.isnan(ours) & np.isnan(theirs))
            compared, different = compared + differs.size, different + np.count_nonzero(differs)
        print(f"{name}  {different:,} of {compared:,} differ", flush=True)


if __name__ == "__main__":
    main()
