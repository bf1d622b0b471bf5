"""The programs that the corpus records: `python -m MODULE CASE`.

Each checks its own results, and ends by printing the versions that it ran with, as a line of JSON. They may
run in a framework's Python, so they import only those parts of pushtrace that need no other package.
"""
