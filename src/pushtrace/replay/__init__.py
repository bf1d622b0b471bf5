"""Freezing a program's steps into a capsule, and running them again without libcuda. docs/replay.md is the manual."""
