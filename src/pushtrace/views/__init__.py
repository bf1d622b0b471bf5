"""Data, laid out for people and for scripts."""
