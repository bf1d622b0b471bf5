"""What a report shows, gathered in bounded memory: each process's story and totals, and a timeline."""

from pushtrace.analysis.report.survey import Limits, Subject, Survey, survey
from pushtrace.analysis.report.tracks import Keeper, Tracks

__all__ = ["Keeper", "Limits", "Subject", "Survey", "Tracks", "survey"]
