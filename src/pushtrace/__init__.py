"""Record and decode the hardware commands that CUDA sends to the GPU."""
