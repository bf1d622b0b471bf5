"""Cutting a process down to some of its calls, and the earlier state that they need."""

from pushtrace.analysis.excerpt.needs import Excerpt, find_excerpt
from pushtrace.analysis.excerpt.records import excerpt_records

__all__ = ["Excerpt", "excerpt_records", "find_excerpt"]
