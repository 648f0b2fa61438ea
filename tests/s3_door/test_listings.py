import itertools
from contextlib import closing
from urllib.parse import unquote

import pytest

from tests.support.s3_clients import boto, refused

KEYS = sorted({"".join(letters) for count in (1, 2, 3) for letters in itertools.product("a/é-", repeat=count)})


def expected(prefix, delimiter, after=""):
    def entry(key):
        start, found, _ = key[len(prefix) :].partition(delimiter or "\0")
        return prefix + start + found

    return sorted(name for name in {entry(key) for key in KEYS if key.startswith(prefix)} if name > after)


@pytest.fixture(scope="module")
def filled(pair, keys):
    with closing(boto(pair.primary.url, keys)) as client:
        client.create_bucket(Bucket="listed")
        for key in KEYS:
            client.put_object(Bucket="listed", Key=key)
    pair.settle()
    return "listed"


@pytest.mark.long
@pytest.mark.parametrize("form", ["list_objects", "list_objects_v2", "list_object_versions"])
def test_pages_agree_with_a_plain_model(client, filled, form):
    for prefix, delimiter, size in itertools.product(["", "a", "é/", "b"], ["", "/", "é", "-/"], [3, 1000]):
        pages = client.get_paginator(form).paginate(
            Bucket=filled, Prefix=prefix, Delimiter=delimiter, PaginationConfig={"PageSize": size}
        )
        listed = []
        for page in pages:
            names = [each["Key"] for each in page.get("Contents", page.get("Versions", []))]
            listed += sorted([*names, *(each["Prefix"] for each in page.get("CommonPrefixes", []))])
            assert len(names) <= size
        assert listed == expected(prefix, delimiter), (prefix, delimiter, size)


def test_a_listing_may_start_anywhere(direct, filled):
    for after in ("a", "a/", "a/a", "b", "éééé"):
        page = direct.list_objects_v2(Bucket=filled, Delimiter="/", StartAfter=after)
        names = [
            each.get("Key") or each["Prefix"] for each in (*page.get("Contents", []), *page.get("CommonPrefixes", []))
        ]
        assert (sorted(names), page["KeyCount"]) == (expected("", "/", after), len(names))
    assert not direct.list_objects_v2(Bucket=filled, MaxKeys=0)["IsTruncated"]
    [entry] = direct.list_objects_v2(Bucket=filled, Prefix="ééé", EncodingType="url")["Contents"]
    assert entry["Key"].isascii() and unquote(entry["Key"]) == "ééé"


def test_bad_listings(direct, filled):
    with refused(400, "InvalidArgument"):
        direct.list_objects_v2(Bucket=filled, ContinuationToken="nonsense")
    with refused(400, "InvalidArgument"):
        direct.list_objects_v2(Bucket=filled, MaxKeys=-1)
    with refused(404, "NoSuchBucket"):
        direct.list_objects_v2(Bucket="absent")
