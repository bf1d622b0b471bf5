"""Freezing a program's steps, and running them again without libcuda. docs/replay.md is the manual."""

DEFAULT_TIMEOUT_S = 60.0
