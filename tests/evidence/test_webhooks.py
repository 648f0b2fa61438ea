import json
import signal
from contextlib import closing

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support.machine import assert_one_line_error
from tests.support.receiver import Receiver
from tests.support.sites import archive_of, problem_of
from tests.support.waiting import eventually


@pytest.fixture
def receiver():
    with closing(Receiver().start()) as receiver:
        yield receiver


def subscribe(site, receiver, name="hook", events=("blob.created",)):
    receiver.secret = site.client.add_webhook(name, receiver.url, events).secret


def failure_of(site):
    return site.client.webhooks()[0].last_failure


def test_events_arrive_signed_in_order_and_only_those_asked_for(primary, type, receiver):
    primary.client.put(type, "before", b"")
    added = primary.run("webhooks", "add", type, receiver.url, "--event", "Blob.Created", "--event", "blob.deleted")
    receiver.secret = added.stdout.strip()
    try:
        primary.client.put_archive(type, archive_of({f"{n:03}": b"x" for n in range(120)}))
        primary.client.put(type, "000", b"other")
        primary.client.delete(type, "001")
        eventually(lambda: len(receiver.requests) == 122)
        assert primary.run("webhooks", "test", type).stdout == "Delivered.\n"
        assert receiver.secret not in primary.run("webhooks", "--json").stdout
    finally:
        primary.client.remove_webhook(type)
    *payloads, test = receiver.taken()
    listed = [*primary.client.events(type, kinds=["blob.created", "blob.deleted"])][1:]
    assert [each["data"] for each in payloads] == [each.model_dump(mode="json", exclude_none=True) for each in listed]
    assert (payloads[-1]["type"], payloads[-1]["timestamp"]) == ("blob.deleted", payloads[-1]["data"]["at"])
    assert test["type"] == "webhook.test"
    _, headers, body, _ = receiver.requests[0]
    assert headers["webhook-id"] == listed[0].id
    with pytest.raises(WebhookVerificationError):
        Webhook(receiver.secret).verify(body.replace(b"000", b"001"), headers)


@pytest.mark.long
def test_a_receiver_that_fails_redirects_hangs_and_is_down_misses_nothing_and_holds_up_no_other(sites, receiver):
    primary = sites.new("primary", silence_timeout=2).start()
    with closing(Receiver().start()) as other:
        subscribe(primary, receiver)
        subscribe(primary, other, "other")
        receiver.status = 307
        primary.client.put("upload", "a", b"")
        eventually(lambda: failure_of(primary) == "HTTP 307, and redirects are not followed")
        receiver.answering.clear()
        primary.client.put("upload", "b", b"")
        eventually(lambda: "no answer" in failure_of(primary))
        eventually(lambda: other.keys() == ["a", "b"])
    status = primary.client.status()
    assert status.healthy
    assert ("webhook_failing", "hook") in [(each.code, each.about) for each in status.warnings]

    receiver.close()
    primary.client.put("upload", "c", b"")
    assert "cannot connect" in primary.run("webhooks", "test", "hook").stdout
    primary.kill()
    primary.start()
    receiver.status = 204
    receiver.start()
    eventually(lambda: receiver.keys() == ["a", "b", "c"])
    eventually(lambda: not failure_of(primary))
    assert {path for path, *_ in receiver.requests} == {"/hook"}


def test_an_address_and_a_secret_reach_no_event_warning_or_log(sites, receiver):
    primary = sites.new("primary").start()
    receiver.status, receiver.url = 500, receiver.url.replace("//", "//user:hush1@") + "/hush2?key=hush3"
    subscribe(primary, receiver, events=None)
    eventually(lambda: [*primary.client.events(kinds=["warning.raised"])])
    seen = primary.http.get("events").text + json.dumps(primary.status()) + primary.log.read_text()
    assert "webhook.added" in seen
    assert "hush" not in seen
    assert receiver.secret.removeprefix("whsec_") not in seen
    assert "hush1" not in primary.http.get("webhooks").text
    assert receiver.requests[0][1]["Authorization"].startswith("Basic ")


@pytest.mark.long
def test_what_was_undelivered_at_a_failover_is_sent_by_the_new_primary(sites, receiver):
    primary, secondary = pair = sites.pair()
    subscribe(primary, receiver)
    receiver.status = 503
    primary.client.put("upload", "before", b"")
    pair.settle()
    secondary.client.promote()
    eventually(lambda: primary.role_now() == "secondary")
    secondary.client.put("upload", "after", b"")
    receiver.status = 204
    eventually(lambda: receiver.keys() == ["before", "after"])


@pytest.mark.long
def test_of_several_processes_one_delivers_and_another_takes_over_when_it_freezes(sites, receiver):
    first = sites.new("primary", lease=5).start()
    subscribe(first, receiver)
    second = sites.another_process_of(first).start()
    second.client.put("upload", "a", b"")
    eventually(
        lambda: (
            receiver.keys()
            and first.sql(
                "SELECT split_part(cursor, '.', 1)::bigint > (SELECT max(position) FROM events) FROM webhooks"
            )
            == [(True,)]
        )
    )
    first.process.send_signal(signal.SIGSTOP)
    second.client.put("upload", "b", b"")
    eventually(lambda: receiver.keys() == ["a", "b"])


def test_bad_webhooks_are_refused(primary, secondary, type):
    good = {"name": type, "url": "http://127.0.0.1:9/"}
    for bad in ({"url": "ftp://x"}, {"url": "localhost"}, {"events": ["blob.made"]}, {"events": []}, {"name": "a b"}):
        assert problem_of(primary.http.post("webhooks", json=good | bad)) == (422, "invalid_request")
    assert problem_of(secondary.http.post("webhooks", json=good)) == (409, "not_primary")
    assert_one_line_error(primary.run("webhooks", "rm", type), "no webhook")
