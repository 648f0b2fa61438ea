import json
import re
import subprocess

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.machine import ROOT, assert_one_line_error, geoblob, program
from tests.support.waiting import eventually


def scrape(site):
    text = site.http.get(f"{site.url}/metrics").raise_for_status().text
    return text, [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def value(samples, name, **labels):
    [found] = [sample.value for sample in samples if sample.name == name and sample.labels.items() >= labels.items()]
    return found


def test_metrics_show_the_status_and_the_traffic_and_pass_promtool(pair, primary, type):
    primary.client.put(type, "a/secret/name", b"12345")
    pair.settle()
    for site in pair:
        text, samples = scrape(site)
        linted = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
        assert linted.returncode == 0, linted.stderr
        assert value(samples, "geoblob_verified_blobs", site="secondary", type=type) == 1
        assert value(samples, "geoblob_blob_bytes", site=site.role, type=type) == 5
        assert value(samples, "geoblob_downloaded_bytes_total") >= 5
        assert "a/secret" not in text
    samples = scrape(primary)[1]
    assert value(samples, "geoblob_http_requests_total", route="upload", status="201") >= 1
    assert value(samples, "geoblob_http_received_bytes_total", route="upload") >= 5

    rules = (ROOT / "docs/alerts.yaml").read_text()
    assert set(re.findall(r"geoblob_\w+", rules)) - {sample.name for sample in samples} <= {
        "geoblob_problem",
        "geoblob_warning",
    }


def test_the_alerts_fire_on_a_problem_a_warning_and_on_lag_unless_paused(tmp_path):
    def series(name, values):
        return {"series": name, "values": values}

    def firing(expected):
        labelled = [{"labels": labels, "value": 1} for labels in expected]
        return {
            "expr": 'count by (alertname, site) (ALERTS{alertstate="firing"})',
            "eval_time": "20m",
            "exp_samples": labelled,
        }

    inputs = [series('geoblob_problem{site="a",role="primary",code="store_full"}', "1+0x30")]
    for site, paused in (("b", 0), ("c", 1)):
        inputs += [series(f'geoblob_lag_seconds{{site="{site}"}}', "4000+60x30")]
        inputs += [series(f'geoblob_paused{{site="{site}"}}', f"{paused}+0x30")]
    inputs += [series('geoblob_warning{site="a",code="mass_change",about="upload"}', "1+0x60")]
    inputs += [series('geoblob_warning{site="c",code="disk_filling",about="store"}', "1+0x60")]
    warnings = ['{alertname="GeoblobMassChange"}', '{alertname="GeoblobWarning",site="c"}']
    expected = firing(['{alertname="GeoblobProblem",site="a"}', '{alertname="GeoblobLagging",site="b"}', *warnings])
    case = {"interval": "1m", "input_series": inputs, "promql_expr_test": [expected]}
    (tmp_path / "test.yaml").write_text(yaml.dump({"rule_files": [str(ROOT / "docs/alerts.yaml")], "tests": [case]}))
    for command in (["check", "rules", ROOT / "docs/alerts.yaml"], ["test", "rules", tmp_path / "test.yaml"]):
        done = subprocess.run([program("promtool"), *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.long
def test_check_and_the_log_name_what_is_wrong_and_are_quiet_otherwise(sites, tmp_path):
    primary, secondary = pair = sites.pair(log_format="json")
    primary.client.put("upload", "key", b"content")
    pair.settle()
    assert [json.loads(line)["event"] for line in primary.log.read_text().splitlines()] == ["serving"]

    def failed_checks(token=pair.site_token):
        place = ("--dir", secondary.dir, "--database-url", secondary.settings["database_url"])
        result = geoblob("check", *place, *(["--site-token", token] if token else []), "--json")
        failed = [finding["check"] for finding in json.loads(result.stdout) if not finding["ok"]]
        assert result.returncode == bool(failed)
        return [check for check in failed if check != "free space"]

    assert (failed_checks(), failed_checks("wrong"), secondary.temporary_files()) == ([], ["token"], [])
    assert failed_checks("") == []  # as from a shell that lacks the service's environment
    primary.stop()
    secondary.store.rename(tmp_path / "unmounted")
    assert failed_checks() == ["store", "primary"]
    eventually(
        lambda: "store_missing" in [json.loads(line).get("code") for line in secondary.log.read_text().splitlines()]
    )
    assert value(scrape(secondary)[1], "geoblob_problem", code="store_missing") == 1
    assert_one_line_error(geoblob("check", "--dir", tmp_path / "typo"), "no site", status=2)
    assert not (tmp_path / "typo").exists()
