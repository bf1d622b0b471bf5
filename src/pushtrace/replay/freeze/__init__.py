"""`pushtrace freeze`.

The program runs under the recorder, and stops where a step begins and ends (`program`). At each stop the
recording says what is mapped (`memory_map`) and what was sent (`work`), and the GPU gives the memory
(`snapshots`). `freezer` decides what to do at each stop. When the program has ended, `assembly` makes the
capsule, `verification` replays it, and `one_kernel` cuts it down for `--kernel`.
"""
