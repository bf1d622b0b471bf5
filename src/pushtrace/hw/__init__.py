"""NVIDIA's formats, as pure functions over bytes."""
