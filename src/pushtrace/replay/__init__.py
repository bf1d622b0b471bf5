"""Freezing a program's steps, and running them again without libcuda. docs/replay.md is the manual."""
