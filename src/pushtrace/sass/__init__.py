"""Machine code, and the files that hold it."""
