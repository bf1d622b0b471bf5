"""The account of time: every moment of a step is GPU work, or a loss with one cause.

docs/explain.md gives the method. `causes.py` says what each call is, `host.py` what the host was doing in
each gap, `queueing.py` which work waited behind another stream's, and `breakdown.py` adds them up.
"""
