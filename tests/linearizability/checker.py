"""Decides whether one register explains a history: Wing and Gong's search, with memoisation.

It uses only the standard library, and knows nothing of geoblob.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

ABSENT = None
"""What the register holds at first, and after a delete."""
UNCHANGED = object()
NEVER = math.inf
"""When an operation returned whose answer was lost. It may take effect at any time after its call, or not at all."""


class Values(NamedTuple):
    """A set of values: those listed, or all others."""

    listed: frozenset
    is_complement: bool = False

    def __contains__(self, value):
        return (value in self.listed) != self.is_complement


def one_of(*values):
    return Values(frozenset(values))


def none_of(*values):
    return Values(frozenset(values), is_complement=True)


ANYTHING = none_of()


class Operation(NamedTuple):
    """At one instant between its call and its return, it finds one of `finds` in the register, and leaves `leaves`."""

    called: float
    returned: float
    finds: Values = ANYTHING
    leaves: Hashable = UNCHANGED
    label: str = ""


class Violation(NamedTuple):
    """Where the order that explains the most answers ends."""

    order: list[Operation]
    value: Hashable
    """What the register holds after that order."""
    stuck: Operation
    """The first to return of those that it leaves unexplained."""


def find_violation(history):
    """Return None if some order of the operations respects both their times and the register."""
    answered = sorted((each for each in history if each.returned != NEVER), key=lambda each: each.called)
    operations = answered + [each for each in history if each.returned == NEVER]
    all_answered = (1 << len(answered)) - 1

    # A state is the set of operations that have taken effect, as bits, and the register's value.
    furthest = start = (0, ABSENT)
    reached_by, to_visit = {start: None}, [start]
    while to_visit:
        done, value = state = to_visit.pop()
        if done & all_answered == all_answered:
            return None
        furthest = max(furthest, state, key=lambda each: (each[0] & all_answered).bit_count())
        for index in reversed(_possible_next(operations, done, value)):
            leaves = operations[index].leaves
            following = (done | 1 << index, value if leaves is UNCHANGED else leaves)
            if following not in reached_by:
                reached_by[following] = (state, operations[index])
                to_visit.append(following)

    done, value = furthest
    left = [each for index, each in enumerate(answered) if not done >> index & 1]
    return Violation(_order_of(furthest, reached_by), value, min(left, key=lambda each: each.returned))


def _possible_next(operations, done, value):
    """The indexes of the operations that fit the value, and that no other remaining one has returned before."""
    left = [(index, each) for index, each in enumerate(operations) if not done >> index & 1]
    first_return = min(each.returned for _, each in left)
    possible = [index for index, each in left if each.called <= first_return and value in each.finds]
    # One that only looks can go first without ruling out any order, so the others need not be tried here.
    return [index for index in possible if operations[index].leaves is UNCHANGED][:1] or possible


def _order_of(state, reached_by):
    order = []
    while reached_by[state]:
        state, operation = reached_by[state]
        order.append(operation)
    return order[::-1]
