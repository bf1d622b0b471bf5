"""Where one launch's time goes, beside the floor that our own channel shows."""

from functools import partial

from pushtrace.studies.launch import experiments
from pushtrace.studies.results import Results
from pushtrace.studies.session import Announce, Session
from pushtrace.studies.timing import QUICK, Effort

_EFFORT = Effort(warm_up=2000, fewest=101, most=5001, seconds=1)
_BURST_EFFORT = Effort(warm_up=5, fewest=11, most=201, seconds=0.5)
_QUICK_EFFORT = Effort(warm_up=20, fewest=5, most=101, seconds=0.02)


def run(*, is_quick: bool, announce: Announce) -> Results:
    session = Session("launch", is_quick=is_quick, announce=announce)
    effort, burst_effort = (_QUICK_EFFORT, QUICK) if is_quick else (_EFFORT, _BURST_EFFORT)
    session.run("libcuda's times", partial(experiments.through_libcuda, effort, burst_effort))
    session.run("libcuda's commands", experiments.count, is_trapped=True)
    session.run("CUPTI", partial(experiments.by_cupti, session.results.platform.cuda, effort))
    session.run_on_own_channel(partial(experiments.on_own_channel, effort, burst_effort))
    return session.results
