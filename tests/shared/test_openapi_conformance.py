"""schemathesis, against each OpenAPI document, on sites of its own."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.machine import GEOBLOB

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Real names, so that requests get past "unknown type" to the code behind it.
CONFIG = """
[dictionaries]
types = { values = ["upload"] }
keys = { values = ["key", "gone"] }

[parameters]
"path.type" = { dictionary = "types", probability = 0.8 }
"path.key" = { dictionary = "keys", probability = 0.5 }
"body.type" = { dictionary = "types", probability = 0.8 }
"query.wait" = 0
"body.secondaries" = 0
"body.wait" = 0
"""


@pytest.mark.long
@pytest.mark.parametrize("target", ["primary", "replication", "secondary"])
def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(sites, tmp_path, target):
    pair = sites.pair()
    pair.primary.client.put("upload", "key", b"content")
    pair.primary.client.put("upload", "gone", b"content")
    pair.settle()
    pair.primary.client.delete("upload", "gone")
    site = pair.secondary if target == "secondary" else pair.primary
    token = pair.site_token if target == "replication" else site.token
    (tmp_path / "schemathesis.toml").write_text(f'{CONFIG}"query.role" = "{site.role}"')  # another one rightly gets 503

    command = [
        *(Path(GEOBLOB).with_name("schemathesis"), "run", f"{site.url}/openapi.json"),
        *("--include-path-regex", "/replication/" if target == "replication" else "^(?!.*/replication/)"),
        # These would change the site's role or stop its writes, and two would call any address that they are given.
        *("--exclude-path-regex", "/(promote|follow|fence|webhooks)$"),
        *("--header", f"Authorization: Bearer {token}", "--checks", CHECKS, "--phases", "examples,fuzzing"),
        *("--max-examples", os.environ.get("FUZZ_EXAMPLES", "10"), "--seed", "1", "--no-color"),
    ]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"NO_PROXY": "*"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert " passed" in result.stdout
