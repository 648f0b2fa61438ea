import pytest

from tests.support.sites import problem_of


def test_the_built_in_types(primary):
    assert {"job_artifact", "package_file", "lfs_object", "upload"} <= {type.name for type in primary.client.types()}


@pytest.mark.parametrize("listing", ["types", "sites", "tokens"])
def test_the_short_listings_have_pages_too(primary, type, listing):
    primary.client.add_token(type, "read")
    names, cursor = [], ""
    while cursor is not None:
        page = primary.http.get(listing, params={"limit": 1, "cursor": cursor}).json()
        [item], cursor = page["items"], page["next_cursor"]
        names.append(item["name"])
    assert names == sorted(each.name for each in getattr(primary.client, listing)())
    assert problem_of(primary.http.get(f"{listing}?limit=10001")) == (422, "invalid_request")
    assert problem_of(primary.http.get(f"{listing}?cursor=zz")) == (422, "invalid_cursor")


def test_the_probes_answer_head(primary):
    assert [primary.http.head(f"{primary.url}/{probe}").status_code for probe in ("healthz", "readyz")] == [200, 200]


def test_one_request_adds_a_type(primary):
    created = primary.http.put("types/container_layer")
    assert (created.status_code, created.json()["replication_enabled"]) == (201, True)
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    changed = primary.http.put("types/container_layer", content='{"replication_enabled": false}', headers=form)
    assert (changed.status_code, changed.json()["replication_enabled"]) == (200, False)


@pytest.mark.parametrize(
    ("name", "body"),
    [("Capital", "{}"), ("_1st", "{}"), ("a" * 64, "{}"), ("fine", "{"), ("fine", '{"enabled": false}')],
)
def test_bad_types(primary, name, body):
    assert problem_of(primary.http.put(f"types/{name}", content=body)) == (422, "invalid_request")


def test_a_sites_token_is_shown_once_and_ends_with_the_site(primary):
    added = primary.client.add_site("berlin")
    try:
        assert added.primary_url == primary.url
        assert problem_of(primary.http.post("sites", json={"name": "berlin"})) == (409, "site_exists")
        assert added.token not in primary.http.get("sites").text
        berlin = next(site for site in primary.status()["secondaries"] if site["name"] == "berlin")
        assert (berlin["healthy"], berlin["in_sync"], berlin["problems"][0]["code"]) == (False, False, "silent")
        with primary.http_with(added.token) as as_berlin:
            assert as_berlin.get("replication/changes").status_code == 200
    finally:
        primary.client.remove_site("berlin")
    with primary.http_with(added.token) as as_berlin:
        assert as_berlin.get("replication/changes").status_code == 401
    assert problem_of(primary.http.delete("sites/berlin")) == (404, "not_found")
