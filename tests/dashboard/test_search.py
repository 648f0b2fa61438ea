import html
import re

import pytest

from shared.wire.errors import printable
from tests.support.sites import archive_of
from tests.support.waiting import eventually

SCREENSHOT = "Screenshot 9.41\u202fAM.png"
KEYS = [SCREENSHOT, "no\xa0break", "soft\xadhyphen", "cafe\u0301", "a\u200cjoiner", r"back\xadslash", "50%_(a|b)*.[x]"]


def get(site, path, token=None, **query):
    headers = {"Accept": "text/html", "Authorization": f"Bearer {token or site.token}"}
    return site.http.get(f"{site.url}/{path}", params=query, headers=headers, follow_redirects=True)


def names_on(response):
    """Of the rows, as a person reads them."""
    cells = re.findall(r'<tr id="blob-.*?class="key"[^>]*>(.*?)(?:</a></td>|</span>)', response.text, re.DOTALL)
    return [html.unescape(re.sub("<[^>]*>", "", cell)) for cell in cells]


@pytest.mark.parametrize("path", ["blobs", "trash"])
def test_a_name_is_found_as_the_page_shows_it(primary, type, path):
    primary.client.put_archive(type, archive_of(dict.fromkeys(KEYS, b"x")))
    if path == "trash":
        primary.client.delete_keys(type, KEYS)
    shown = names_on(get(primary, path, type=type))
    assert shown == [f"{type}/{printable(key)}" for key in sorted(KEYS)]
    assert f"{type}/{SCREENSHOT}" in shown

    for name in shown:
        assert names_on(get(primary, path, type="upload", q=f" {name} ")) == [name]
        assert names_on(get(primary, path, type=type, q=name.partition("/")[2])) == [name]
    for typed, key in (("9.41 AM", SCREENSHOT), ("no break", "no\xa0break"), ("caf\xe9", "cafe\u0301")):
        assert names_on(get(primary, path, type=type, q=typed)) == [f"{type}/{key}"]
    for text in (".*", "\0", r"\x00", r"\ud800", r"\U00ffffff", "a " * 512, "é" * 1024, "x" * 5000, f"{type}//", "\\"):
        found = get(primary, path, type=type, q=text)
        assert (found.status_code, len(names_on(found))) == (200, text == "\\"), text


def test_the_lists_do_not_open_on_a_type_in_which_the_user_has_nothing(primary, secondary, type):
    crowded = primary.client.put_type(f"{type}_crowded").name
    primary.client.put_archive(crowded, archive_of({f"theirs/{n}": b"x" for n in range(5)}))
    primary.client.put_archive(type, archive_of({"mine/live": b"x", "mine/gone": b"x", "secret": b"x"}))
    primary.client.delete_keys(type, ["mine/gone", "secret"])
    token = primary.client.add_token(type, "write", types=[type, crowded], prefix="mine").token

    assert names_on(get(primary, "blobs", token)) == [f"{type}/mine/live"]
    assert names_on(get(primary, "trash", token)) == [f"{type}/mine/gone"]
    assert "secret</" not in get(primary, "trash", token, q=f"{type}/").text
    assert "Restore folder" not in get(primary, "trash", token, q=f"{type}/").text
    assert "Restore folder" in get(primary, "trash", token, q=f"{type}/mine/").text
    assert 'failures"' not in get(primary, "blobs", token).text  # that page would refuse this token

    assert f"geoblob push FOLDER {crowded}/mine<" in get(primary, "blobs", token, type=crowded).text
    eventually(lambda: "No " + crowded in get(secondary, "blobs", token, type=crowded).text)
    assert "geoblob push" not in get(secondary, "blobs", token, type=crowded).text


@pytest.mark.parametrize(
    ("path", "query", "status", "cause"),
    [
        ("blobs", {"state": "x"}, 422, "Use one of: verified"),
        ("blobs", {"cursor": "x"}, 422, "cursor"),
        ("trash", {"type": "nope"}, 404, "<code>geoblob types add nope</code>"),
        ("blob", {}, 422, "its type and its key"),
        ("blob", {"type": "upload", "key": "a//b"}, 422, "empty"),
        ("blob", {"type": "upload", "key": "never"}, 404, "no such blob"),
    ],
)
def test_a_wrong_address_gets_a_page_that_leads_on_and_no_json(primary, path, query, status, cause):
    response = get(primary, path, **query)
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    main = response.text.partition("<main>")[2]
    assert cause in main
    assert "<a href=" in main
