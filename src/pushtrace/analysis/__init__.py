"""Answers drawn from a recording. They return data and print nothing."""
