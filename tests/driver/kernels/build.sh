#!/bin/sh
# Compiles the committed cubins again, with nvcc 13.0 and a Python that has Triton. Neither needs a GPU.
set -eu
cd "$(dirname "$0")"
for name in plain linked overlapping refused; do
    nvcc -cubin -arch=sm_90 $name.cu -o $name.cubin
done
nvcc -cubin -arch=sm_90 -rdc=true linked.cu -o relocatable.cubin
nvcc -cubin -arch=sm_90 -dlink relocatable.cubin -o separate.cubin
nvcc -cubin -arch=sm_90 -DMANAGED refused.cu -o managed.cubin
"${PYTHON:-python3}" triton_kernels.py .
