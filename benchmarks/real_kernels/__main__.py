"""How near does `sass predict` come to the GPU times of whole GEMM and attention kernels?

pushtrace record -o run -- python -m benchmarks.real_kernels.workloads held_out    # needs PyTorch and the GPU
python -m benchmarks.real_kernels run
"""

import argparse
import itertools
from pathlib import Path

from benchmarks.real_kernels.comparison import report_lines, workloads

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("traces", nargs="+", type=Path)
for line in report_lines(itertools.chain.from_iterable(map(workloads, parser.parse_args().traces))):
    print(line, flush=True)
