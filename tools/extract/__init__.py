"""Takes facts (names, numbers, bit ranges, sizes) from NVIDIA's headers into generated tables."""
