"""The promises of gates, read from what the workers did, on their own clock, and from nothing stored."""

from collections import defaultdict
from itertools import pairwise


def _lines(builds):
    """For each line, every deployment and its build, in the order in which they started."""
    lines = defaultdict(list)
    for build in builds:
        lines[build.line] += [(deployment, build) for deployment in build.deployments]
    return [sorted(line, key=lambda pair: pair[0].started) for line in lines.values()]


def one_execution_of_a_gate_whichever_client_asks(builds):
    for build in builds:
        if len(build.deployments) > 1:
            yield f"{build.key} was deployed by {' and '.join(one.client for one in build.deployments)}"
    # A server that refuses everything would keep every other promise.
    if not any(build.deployments for build in builds):
        yield "nothing was ever deployed"


def no_two_executions_of_a_line_overlap(builds):
    for line in _lines(builds):
        for (first, one), (second, other) in pairwise(line):
            if second.started < first.ended:
                yield f"{other.key} started while {one.key} was at work"


def none_runs_after_a_later_one(builds):
    for line in _lines(builds):
        latest = None
        for _, build in line:
            if latest and build.place[1] < latest.place[0]:
                yield f"{build.key} was deployed over {latest.key}"
            elif not latest or build.place[0] > latest.place[0]:
                latest = build


def no_revoked_approval_is_spent(builds):
    for build in builds:
        if build.is_revoked and build.deployments:
            yield f"{build.key} was deployed, and its revocation was acknowledged"
    if not any(build.is_revoked for build in builds):
        yield "no revocation was ever acknowledged"


def no_lapsed_approval_is_spent(builds):
    for build in builds:
        if build.is_late and build.deployments:
            yield f"{build.key} was deployed after its approval's time was up"


def an_approval_that_was_handed_back_is_spent_once(builds):
    handed_back = [build for build in builds if build.is_handed_back]
    for build in handed_back:
        if len(build.deployments) > 1:
            yield f"{build.key} was handed back once, and deployed {len(build.deployments)} times"
    if not any(build.deployments for build in handed_back):
        yield "no approval that was handed back was ever deployed"


PROMISES = [
    one_execution_of_a_gate_whichever_client_asks,
    no_two_executions_of_a_line_overlap,
    none_runs_after_a_later_one,
    no_revoked_approval_is_spent,
    no_lapsed_approval_is_spent,
    an_approval_that_was_handed_back_is_spent_once,
]


def check(builds):
    """The violations of each promise."""
    return {promise: list(promise(builds)) for promise in PROMISES}
