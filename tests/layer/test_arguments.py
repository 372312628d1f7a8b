"""Which calls of a function are the same one."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial, wraps
from itertools import permutations
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, Field, PrivateAttr, SecretStr, field_serializer

from askonce.idempotency import InProgressError, KeyReusedError, OutcomeUnknownError, idempotent
from askonce.idempotency.stores import open_store


@dataclass
class Charge:
    cents: object


@dataclass
class Refund:
    cents: object


class Login(BaseModel):
    password: SecretStr = SecretStr("")
    otp: str = Field("", exclude=True)
    card: str = ""
    url: AnyUrl = AnyUrl("https://a.test")
    inner: "list[Login]" = []
    _tenant: str = PrivateAttr("")

    @field_serializer("card")
    def mask(self, card):
        return "****"

    def of(self, tenant):
        self._tenant = tenant
        return self


def comparer():
    run = idempotent(store="memory://", key="key", name="run")(lambda key, cls: None)

    def same(one, other):
        run(key := UUID(int=next(keys)), one)
        try:
            run(key, other)
        except KeyReusedError:
            return False
        return True

    keys = iter(range(1, 10**9))
    return same


def look_alikes():
    return [
        [Login(), Login(password="a"), Login(otp="a"), Login(card="a"), Login().of("a")],
        [Login(inner=[Login(password="a")]), Login(inner=[Login(password="b")]), Login(url="https://b.test")],
        [SecretStr("a"), SecretStr("b"), None],
        [Charge(5), Refund(5), {"cents": 5}, Charge([SecretStr("a")]), Charge([SecretStr("b")])],
        [None, float("nan"), float("inf"), float("-inf")],
        [b"abc", "YWJj", Decimal(1), "1", 1, date(2030, 1, 2), "2030-01-02"],
        [{1: "a"}, {"1": "a"}, {1, 2}, [1, 2], Charge, Refund, "Charge"],
    ]


@pytest.mark.parametrize("group", range(len(look_alikes())))
def test_arguments_that_differ_never_compare_equal(group):
    same, values = comparer(), look_alikes()[group]
    assert [pair for pair in permutations(values, 2) if same(*pair)] == []
    assert all(same(*pair) for pair in zip(values, look_alikes()[group], strict=True))


leaves = st.none() | st.integers(0, 2) | st.sampled_from(["", "0", "AA==", b"\0", Decimal("0.5"), "0.5"])
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from("ab"), inner)
        | st.builds(Charge, inner)
        | st.builds(Refund, inner)
    ),
    max_leaves=3,
)


@given(values, values)
def test_calls_are_the_same_exactly_when_their_arguments_are_equal(one, other):
    assert comparer()(one, other) == (one == other)


def test_objects_of_one_class_are_refused_until_told_apart():
    once = partial(idempotent, store="memory://", key="order")

    @dataclass
    class Account:
        id: str

        def refund(self, order) -> str:
            return self.id

        scoped = once(scope=lambda self, order: self.id)(refund)

        @classmethod
        @once()
        def audit(cls, order) -> str:
            return cls.__name__

    for method in (Account.refund, Account("a").refund):
        with pytest.raises(TypeError, match=r"is a method.*scope="):
            once()(method)
    assert [Account(name).scoped(1) for name in "aba"] == ["a", "b", "a"]
    assert Account.audit(1) == "Account"


def test_functions_from_one_factory_are_refused_until_told_apart(tmp_path):
    def refunder(account, name):
        @idempotent(store=f"sqlite:///{tmp_path}/keys.db", key="order", name=name)
        def refund(order) -> str:
            return account

        return refund

    with pytest.raises(TypeError, match=r"uses 'account' from the function around it.*name="):
        refunder("a", None)
    with pytest.raises(TypeError, match="A partial has no name"):
        idempotent(store="memory://", key="order")(partial(lambda account, order: account, "a"))
    assert [refunder(account, f"refund-{account}")(1) for account in "aba"] == ["a", "b", "a"]


def test_a_call_waits_for_the_run_in_progress_and_gets_its_result():
    started, go, events = threading.Event(), threading.Event(), []

    def protect(**options):
        return idempotent(store=store, key="key", name="job", on_outcome=events.append, **options)(job)

    def job(key) -> int:
        started.set()
        go.wait(60)
        return threading.get_ident()

    store = open_store("memory://")
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(protect(lease=0.2), "k")
        started.wait(60)
        patient = threads.submit(protect(lease=0.1), "k")  # It outwaits several leases.
        for impatient in (protect(wait=0), protect(wait=0.05), protect(wait=0.6)):
            with pytest.raises(InProgressError):
                impatient("k")
        go.set()
    assert patient.result() == first.result()
    assert sorted(event.outcome for event in events) == ["executed", *["in_progress"] * 3, "replayed"]


@pytest.mark.parametrize("inside", [True, False])
def test_a_time_out_leaves_the_outcome_unknown(inside):
    charges = []

    @idempotent(store="memory://", key="key", name="charge")
    async def charge(key):
        charges.append(key)
        async with asyncio.timeout(0.01 if inside else None):
            await asyncio.Future()

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(charge("k"), None if inside else 0.5)
        with pytest.raises(OutcomeUnknownError):
            await charge("k")

    asyncio.run(main())
    assert charges == ["k"]


def test_a_call_does_not_wait_for_the_run_that_it_is_part_of():
    @idempotent(store="memory://", key="key", name="visit")
    def visit(key):
        visit({"a": "b", "b": "a"}[key])

    with pytest.raises(InProgressError):
        visit("a")


def test_two_wrappers_of_one_function_must_be_told_apart(tmp_path):
    def refund(order) -> str:
        return order

    def for_account(account, **options):
        once = idempotent(store=f"sqlite:///{tmp_path}/keys.db", key="order", **options)
        return once(wraps(refund)(lambda order: f"{refund(order)} for {account}"))

    assert for_account("acme")("1") == "1 for acme"
    with pytest.raises(TypeError, match="Pass a name="):
        for_account("globex")
    assert for_account("globex", name="globex")("1") == "1 for globex"
