"""A capsule: the memory and the work of frozen steps, as a folder. docs/capsule-format.md describes it."""
