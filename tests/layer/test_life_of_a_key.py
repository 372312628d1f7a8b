"""Whatever a function does and whoever retries it, nothing that took effect is done again."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from askonce.idempotency import IdempotencyError, KeyReusedError, current, idempotent


class HarmlessError(Exception):
    pass


def says(what):
    return lambda: getattr(current(), what)()


def raises(error):
    def step():
        raise error

    return step


# Each is honest: it says that nothing happened only if nothing did. "effect" is the work itself.
BEHAVIOURS = {
    "succeeds": ["effect"],
    "refuses": [raises(HTTPException(422))],
    "sheds load": [raises(HTTPException(503))],
    "fails harmlessly": [raises(HarmlessError())],
    "fails and says so": [says("nothing_happened"), raises(OSError())],
    "fails after its work": ["effect", raises(OSError())],
    "answers 500 after its work": ["effect", raises(HTTPException(500))],
    "is interrupted": ["effect", raises(KeyboardInterrupt())],
    "refuses after an irreversible step": ["effect", says("irreversible"), raises(HTTPException(402))],
    "fails harmlessly, too late": ["effect", says("irreversible"), raises(HarmlessError())],
    "is in doubt": [says("nothing_happened"), "effect", says("outcome_unknown"), raises(HTTPException(429))],
}
MAY_HAVE_CALLED_OUT = {"sheds load", "fails harmlessly", "fails and says so"}


@given(st.lists(st.tuples(st.sampled_from(sorted(BEHAVIOURS)), st.integers(1, 2)), min_size=2, max_size=6))
def test_one_effect_at_most_and_a_run_whenever_that_is_safe(calls):
    effects, runs = [], []

    @idempotent(store="memory://", key="key", ignore=["how"], name="pay", release_on=HarmlessError)
    def pay(key, cents, how) -> int:
        runs.append((how, cents))
        for step in BEHAVIOURS[how]:
            effects.append(cents) if step == "effect" else step()
        return cents

    for how, cents in calls:
        sent_downstream = {amount for earlier, amount in runs if earlier in MAY_HAVE_CALLED_OUT}
        is_safe, before = not effects and sent_downstream <= {cents}, len(runs)
        with suppress(IdempotencyError, HTTPException, HarmlessError, OSError, KeyboardInterrupt):
            try:
                assert pay("k", cents, how) == cents
            except KeyReusedError:
                assert runs[-1][1] != cents
        assert len(runs) - before == is_safe
    assert len(effects) <= 1
