"""Histories that the checker must accept, and ones that it must reject."""

import itertools
import random
from collections import Counter

import pytest

from tests.linearizability.checker import (
    ABSENT,
    ANYTHING,
    NEVER,
    UNCHANGED,
    Operation,
    find_violation,
    none_of,
    one_of,
)


def put(called, returned, value):
    return Operation(called, returned, leaves=value)


def get(called, returned, value):
    return Operation(called, returned, one_of(value))


def swap(called, returned, old, new):
    return Operation(called, returned, one_of(old), new)


def failed_swap(called, returned, old):
    return Operation(called, returned, none_of(old))


A = put(0, 1, "a")
LINEARIZABLE = {
    "nothing": [],
    "one after another": [A, get(2, 3, "a"), put(4, 5, ABSENT), get(6, 7, ABSENT)],
    "old and then new during a write": [A, put(2, 9, "b"), get(3, 4, "a"), get(5, 6, "b")],
    "the write that was called first wins": [put(0, 5, "a"), put(1, 4, "b"), get(6, 7, "a")],
    "equal times overlap": [A, get(1, 2, ABSENT)],
    "one of two swaps wins": [A, swap(2, 5, "a", "b"), failed_swap(3, 4, "a")],
    "two creates around a delete": [swap(0, 5, ABSENT, "a"), swap(0, 5, ABSENT, "b"), put(1, 2, ABSENT)],
    "a lost write never happens": [A, put(2, NEVER, "b"), get(3, 4, "a")],
    "a lost write happens late": [put(0, NEVER, "b"), put(1, 2, "a"), get(3, 4, "a"), get(5, 6, "b")],
    "a lost write that nobody reads fails a swap": [A, put(2, NEVER, "b"), failed_swap(3, 4, "a")],
    "a lost swap that cannot happen": [A, swap(2, NEVER, "x", "b"), get(3, 4, "a")],
}
NOT_LINEARIZABLE = {
    "a stale read": [A, put(2, 3, "b"), get(4, 5, "a")],
    "a forgotten write": [A, get(2, 3, ABSENT)],
    "a deleted value returns": [A, put(2, 3, ABSENT), get(4, 5, "a")],
    "a read of the future": [get(0, 1, "a"), put(2, 3, "a")],
    "a value that nobody wrote": [A, get(2, 3, "x")],
    "new and then old during a write": [A, put(2, 9, "b"), get(3, 4, "b"), get(5, 6, "a")],
    "both swaps win": [A, swap(2, 5, "a", "b"), swap(2, 5, "a", "c")],
    "both creates win": [swap(0, 5, ABSENT, "a"), swap(0, 5, ABSENT, "b")],
    "a swap fails for no reason": [A, failed_swap(2, 3, "a")],
    "a lost write happens before its call": [get(0, 1, "b"), put(2, NEVER, "b")],
    "a lost write happens twice": [put(0, NEVER, "b"), get(1, 2, "b"), put(3, 4, "a"), get(5, 6, "b")],
    "a lost write is undone": [A, put(2, NEVER, "b"), get(3, 4, "b"), get(5, 6, "a")],
    "a lost swap ignores its condition": [A, swap(2, NEVER, "x", "b"), get(3, 4, "b")],
}


@pytest.mark.parametrize("name", LINEARIZABLE)
def test_it_accepts(name):
    assert find_violation(LINEARIZABLE[name]) is None


@pytest.mark.parametrize("name", NOT_LINEARIZABLE)
def test_it_rejects(name):
    assert find_violation(NOT_LINEARIZABLE[name])


def test_it_finds_the_one_stale_read_after_many_concurrent_writes():
    """There are 720 orders for each round, so only a search that remembers its states gets to the end."""
    history = [put(2 * round, 2 * round + 1, (round, client)) for round in range(30) for client in range(6)]
    assert find_violation([*history, get(60, 61, (29, 0))]) is None
    violation = find_violation([*history, stale := get(60, 61, (28, 0))])
    assert (violation.stuck, len(violation.order), violation.value[0]) == (stale, 180, 29)


def test_it_agrees_with_trying_every_order():
    chance, verdicts = random.Random(1), Counter()
    for _ in range(1000):
        history = [random_operation(chance) for _ in range(5)]
        verdicts[expected := some_order_fits(history)] += 1
        assert (find_violation(history) is None) == expected, history
    assert min(verdicts[True], verdicts[False]) > 200


def random_operation(chance):
    called, value = chance.randrange(8), chance.choice([ABSENT, "a", "b"])
    returned = NEVER if chance.random() < 0.2 else called + chance.randrange(5)
    finds = chance.choice([ANYTHING, one_of(value), none_of(value)])
    return Operation(called, returned, finds, chance.choice([UNCHANGED, UNCHANGED, ABSENT, "a", "b"]))


def some_order_fits(history):
    def fits(order):
        value = ABSENT
        for index, each in enumerate(order):
            if any(later.returned < each.called for later in order[index:]):
                return False
            if value not in each.finds:
                return all(rest.returned == NEVER for rest in order[index:])
            value = value if each.leaves is UNCHANGED else each.leaves
        return True

    return any(map(fits, itertools.permutations(history)))
