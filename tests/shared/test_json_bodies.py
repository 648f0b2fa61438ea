"""What a JSON body may hold, and what a refusal of one says and costs."""

import json
import tracemalloc
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from pydantic import ValidationError

from shared.web.json_body import parse_json
from shared.wire.access import TokenRequest
from shared.wire.admin import ControlsChange
from shared.wire.blobs import TrashRequest, WaitRequest
from shared.wire.errors import GeoblobError
from shared.wire.replication import BlobIds, Heartbeat
from tests.support.sites import problem_of

TOKEN = '{"name": "t", "scope": "read", %s}'
REFUSED = {
    "a number as a time": ("tokens", TOKEN % '"expires_at": 90', "RFC 3339"),
    "digits as a time": ("tokens", TOKEN % '"expires_at": "20300101"', "RFC 3339"),
    "an expiry in the past": ("tokens", TOKEN % '"expires_at": "2020-01-01T00:00:00Z"', "in the past"),
    "a number as the start of a restore": ("trash/restore", '{"type": "upload", "deleted_since": 3600}', "RFC 3339"),
    "true as a number": ("tokens/t/rotate", '{"overlap": true}', "overlap cannot be true"),
    "not a number": ("tokens/t/rotate", '{"overlap": NaN}', "finite"),
    "a missing comma": ("tokens", '{"name": "t"\n  "scope": "read"}', "line 2, column 3"),
    "an open string": ("tokens", '{"name": "t', "starting at line 1, column 10"),
    "Latin-1": ("tokens", b'{"name": "\xe9"}', "byte 11 is not UTF-8"),
    "a mistyped field": ("trash", '{"type": "upload", "prefx": "a"}', "'prefx'; the fields are type, prefix, keys"),
    "very deep": ("tokens", "[" * 500_000, "nested"),
    "deep": ("tokens", TOKEN % f'"types": {"[" * 200}{"]" * 200}', "nested"),
    "many digits": ("tokens/t/rotate", '{"overlap": %s}' % ("9" * 500_000), "digits"),
    "a huge number": ("tokens/t/rotate", '{"overlap": %s}' % ("9" * 400), "64 bits"),
    "a long string": ("reverify", json.dumps({"type": "x" * 500_000}), "body.type: a string may have"),
    "many numbers": ("tokens", TOKEN % f'"types": [{"1," * 500_000}1]', "body.types"),
    "many types": ("tokens", TOKEN % f'"types": {json.dumps(["upload"] * 1001)}', "at most 1000"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_bad_body_gets_422_that_names_the_cause(primary, fault):
    route, body, cause = REFUSED[fault]
    response = primary.http.post(route, content=body)
    assert problem_of(response) == (422, "invalid_request")
    assert cause in response.json()["detail"]


def test_true_is_not_one_second_of_expiry(primary, type):
    assert problem_of(primary.http.put(f"types/{type}", json={"expire_after": True})) == (422, "invalid_request")


def test_a_few_digits_are_no_time_in_a_query(primary, type):
    for response in (
        primary.http.get(f"trash/{type}?deleted_since=3600"),
        primary.http.get(f"checksums/{type}?verified_before=20300101"),
    ):
        assert problem_of(response) == (422, "invalid_request")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_tools_write_it_is_taken(primary, type, encoding):
    response = primary.http.put(f"types/{type}", content='{"expire_after": 86400}'.encode(encoding))
    assert response.json()["expire_after"] == 86400


def test_as_many_keys_as_fit_in_a_body_are_taken():
    keys = [f"{n:x}" for n in range(110_000)]
    assert TrashRequest.model_validate(parse_json(json.dumps({"type": "a", "keys": keys}).encode())).keys == keys


def heartbeat(**status):
    return {"term": None, "cursor": None, "status": {"name": "b", "as_of": datetime.now(UTC).isoformat(), **status}}


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (TokenRequest, {"name": "t", "scope": "read", "types": [1] * 90_000}),
        (TokenRequest, {uuid4().hex: 1 for _ in range(9000)}),
        (TrashRequest, {"type": "a", "keys": [1] * 90_000}),
        (WaitRequest, {"type": "a", "keys": [1] * 9000}),
        (ControlsChange, {"include": [1] * 900}),
        (BlobIds, {"ids": ["x"] * 1900}),
        (Heartbeat, heartbeat(problems=["x"] * 90_000)),
        (Heartbeat, heartbeat(types={str(n): "x" for n in range(9000)})),
    ],
)
def test_a_refusal_does_not_cost_an_error_for_each_item(model, body):
    with pytest.raises(ValidationError) as caught:
        model.model_validate(parse_json(json.dumps(body).encode()))
    assert caught.value.error_count() == 1


def test_half_a_million_numbers_cost_a_few_times_their_size():
    body = (TOKEN % f'"types": [{"1," * 500_000}1]').encode()
    tracemalloc.start()
    try:
        with pytest.raises(GeoblobError):
            parse_json(body)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(body)
    finally:
        tracemalloc.stop()


def test_unix_times_are_taken_where_they_can_be_meant(primary, type):
    put = primary.http.put(f"blobs/{type}/key", content=b"1", headers={"Geoblob-Modified-At": "1"})
    assert put.json()["modified_at"] == "1970-01-01T00:00:01Z"
    token = primary.http.post("tokens", json={"name": type, "scope": "read", "expires_at": 4102444800})
    assert token.json()["expires_at"] == "2100-01-01T00:00:00Z"
    assert all(primary.http.get(f"trash/{type}?deleted_since={time}").is_success for time in (0, 1700000000))
