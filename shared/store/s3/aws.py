"""The usual AWS variables, as obstore's settings."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from shared.environment import s3_endpoint, secret_in_variable
from shared.settings import Settings
from shared.wire.errors import GeoblobError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config


def client_settings(settings: Settings) -> "tuple[S3Config, ClientConfig]":
    """obstore reads the other variables, such as the region, by itself."""
    config: S3Config = {}
    options: ClientConfig = {}
    key, secret = (secret_in_variable(name) for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    if key and secret:
        config |= {"access_key_id": key.strip(), "secret_access_key": secret.strip()}
    elif key or secret or not settings.s3_instance_credentials:
        # Without keys, obstore would ask the cloud's metadata address, whatever the endpoint.
        raise GeoblobError(
            "invalid_setting",
            f"{settings.storage} needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. "
            "To use this machine's or pod's own role, give neither, and --s3-instance-credentials.",
        )
    if endpoint := s3_endpoint():
        config |= {"endpoint": endpoint, "aws_endpoint_url_s3": endpoint}
        options["allow_http"] = endpoint.startswith("http://")
    if bundle := os.environ.get("AWS_CA_BUNDLE"):
        options["root_certificate"] = Path(bundle).expanduser().read_bytes()
    return config, options
