import asyncio

import pytest

from shared.tasks import Lookups


async def test_a_lookup_never_takes_an_answer_that_was_read_before_it_asked():
    values, asked, may_answer = {"a": 1}, [], asyncio.Event()

    async def look_up(keys):
        asked.append(sorted(keys))
        read = dict(values)
        await may_answer.wait()
        return read

    lookups = Lookups(look_up)
    first = asyncio.create_task(lookups.get("a"))
    while not asked:
        await asyncio.sleep(0)
    values["a"] = 2
    *later, abandoned = [asyncio.create_task(lookups.get(key)) for key in "aaba"]
    await asyncio.sleep(0)
    abandoned.cancel()
    may_answer.set()
    assert await asyncio.gather(first, *later) == [1, 2, 2, None]
    assert asked == [["a"], ["a", "b"]]


async def test_a_failure_reaches_only_the_lookups_of_its_query():
    async def look_up(keys):
        return {key: 1 / key for key in keys}

    lookups = Lookups(look_up)
    with pytest.raises(ZeroDivisionError):
        await lookups.get(0)
    assert await lookups.get(2) == 0.5
