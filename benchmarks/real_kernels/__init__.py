"""GEMM and attention kernels of cuBLAS, cuDNN and Triton, against which `sass predict` is judged."""
