"""No Docker engine is needed: the file is validated, and its commands run as plain processes."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from geoblob.host.children import spawn, stop
from tests.support.machine import GEOBLOB, ROOT, free_port, geoblob, program
from tests.support.postgres import sql
from tests.support.waiting import eventually

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_compose_accepts_the_file():
    command = [program("docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["services"]
    ports = [(port["host_ip"], port["published"]) for service in services.values() for port in service.get("ports", [])]
    assert sorted(ports) == [("127.0.0.1", "8470"), ("127.0.0.1", "8471")]
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["secrets"]
    variables = [name for service in services.values() for name in service.get("environment") or {}]
    assert [name for name in variables if name.endswith(("PASSWORD", "TOKEN"))] == []


def test_the_scaled_override_runs_two_of_each_on_s3():
    command = [
        program("docker-compose"),
        "-f",
        "compose.yaml",
        "-f",
        "compose.scaled.yaml",
        "config",
        "--format",
        "json",
    ]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode != 0  # no key has a default

    given = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret"}
    given |= {"PRIMARY_STORAGE": "s3://primary", "SECONDARY_STORAGE": "s3://secondary"}
    services = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | given))["services"]
    for role in ("primary", "secondary"):
        service = services[role]
        assert (service["deploy"]["replicas"], service["environment"]["GEOBLOB_STORAGE"]) == (2, f"s3://{role}")
        assert service["environment"]["GEOBLOB_DATABASE_URL"] == SERVICES[role]["environment"]["GEOBLOB_DATABASE_URL"]
        assert [(port["host_ip"], "-" in port["published"]) for port in service["ports"]] == [("127.0.0.1", True)]


def test_the_scaled_override_passes_on_every_aws_variable_of_the_manual():
    names = set(re.findall(r"\bAWS_[A-Z0-9_]*[A-Z0-9]\b", (ROOT / "docs/deployment.md").read_text()))
    given = {name: name.lower() for name in names} | {"PRIMARY_STORAGE": "s3://a", "SECONDARY_STORAGE": "s3://b"}
    command = [program("docker-compose"), "-f", "compose.yaml", "-f", "compose.scaled.yaml", "config", "--format=json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | given))["services"]
    for role in ("primary", "secondary"):
        assert {name: services[role]["environment"].get(name) for name in names} == {n: given[n] for n in names}


def test_the_image_has_every_package_and_owns_every_volume():
    copied = re.findall(r"^COPY (\w+) ", DOCKERFILE, re.MULTILINE)
    assert set(copied) == {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"}
    assert re.search(r"^USER [1-9]", DOCKERFILE, re.MULTILINE)
    for name in ("secrets", "primary", "secondary"):
        for volume in SERVICES[name]["volumes"]:
            assert volume.split(":")[1] in DOCKERFILE


@pytest.mark.long
def test_the_services_start_and_pair(postgres, tmp_path):
    ports = {"8470": str(free_port()), "8471": str(free_port())}
    database_host = postgres.url.rpartition("@")[2].partition("/")[0]

    def outside_docker(service, text):
        """A service sees only the volumes that it mounts. Every address becomes one on loopback."""
        for volume in SERVICES[service]["volumes"]:
            name, mount = volume.split(":")[:2]
            if text == mount or text.startswith(f"{mount}/"):
                return str(tmp_path / name) + text.removeprefix(mount)
        assert not text.startswith("/"), f"{service} does not mount {text}"
        text = re.sub(r"@(\w+)-db:5432/geoblob", rf"@{database_host}/compose_\1", text)
        text = re.sub(r"geoblob@(.*/(compose_\w+))", r"\2@\1", text)
        text = re.sub(
            r"//(primary|secondary):|0\.0\.0\.0", lambda found: "//127.0.0.1:" if found[1] else "127.0.0.1", text
        )
        return re.sub("|".join(ports), lambda found: ports[found[0]], text)

    def command_of(service):
        return [outside_docker(service, word) for word in SERVICES[service]["command"]]

    def environment_of(service):
        return {name: outside_docker(service, str(value)) for name, value in SERVICES[service]["environment"].items()}

    def is_healthy(service):
        _, _, *check = SERVICES[service]["healthcheck"]["test"]
        python = Path(GEOBLOB).with_name("python")
        return (
            subprocess.run([python, *(outside_docker(service, word) for word in check)], capture_output=True).returncode
            == 0
        )

    assert geoblob(*command_of("secrets")).returncode == 0
    with ExitStack() as stack:
        for role in ("secondary", "primary"):
            password = Path(environment_of(f"{role}-db")["POSTGRES_PASSWORD_FILE"]).read_text().strip()
            sql(postgres.url, f"CREATE ROLE compose_{role} LOGIN PASSWORD '{password}'")
            sql(postgres.url, f"CREATE DATABASE compose_{role} OWNER compose_{role}")
            process = spawn([GEOBLOB, *command_of(role)], signal.SIGTERM, env=os.environ | environment_of(role))
            stack.callback(stop, process, signal.SIGTERM)
            eventually(lambda role=role: is_healthy(role), 60)

        # As `docker compose exec SERVICE geoblob …` would run them.
        assert geoblob("push", ROOT / "compose.yaml", "upload", env=environment_of("primary")).returncode == 0
        status = json.loads(
            geoblob("status", "--wait", "--timeout", "60s", "--json", env=environment_of("primary")).stdout
        )
        assert status["secondaries"][0]["types"]["upload"]["verified_count"] == 1
