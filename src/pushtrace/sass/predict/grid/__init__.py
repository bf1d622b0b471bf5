"""Estimates a whole launch from the cycles of its blocks."""
