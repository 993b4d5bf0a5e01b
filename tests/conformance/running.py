"""Runs the kit's checks in the tests' own process."""

from accel.settings import Settings
from accel.testing.conformance.subject import find_subject
from accel.testing.conformance.suite import list_checks, path_of
from accel.testing.supervisor import Status, outcome_of


def outcomes(load, *only, **settings):
    """By each check's path. `load` gives the registry."""
    subject = find_subject(Settings(**settings), load)
    return {path_of(check): outcome_of(check) for check in list_checks(subject, only)}


def failures(results):
    assert any(outcome.status is not Status.SKIPPED for outcome in results.values())
    return {path: each.detail for path, each in results.items() if each.status is Status.FAILED}
