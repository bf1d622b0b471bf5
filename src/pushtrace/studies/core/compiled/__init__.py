"""The experiments that nvcc compiled: products, copies, barriers, atomics and fences."""
