"""The hardware tier. README.md beside this file says how to run it."""
