"""A fake NVIDIA kernel module, GPU and libcuda, which the real preload library intercepts unchanged."""
