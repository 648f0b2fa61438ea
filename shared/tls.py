"""Certificates: whom to trust, and what to serve with."""

import ssl
from datetime import datetime
from pathlib import Path

import httpx

from shared.wire.errors import GeoblobError

_served_until: datetime | None = None


def trusting(ca_file: Path | None, url: str) -> ssl.SSLContext:
    """A client's context that trusts `ca_file`, and for https the public authorities, which are slow to load."""
    context = httpx.create_ssl_context() if url.startswith("https") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except OSError as error:
        raise GeoblobError("invalid_setting", f"Cannot use --ca-file {ca_file}: {_reason(error)}.") from None
    return context


def serving_with(certificate: Path, key: Path) -> ssl.SSLContext:
    """Load the pair that this process serves with from now on, and note when it expires."""
    from cryptography import x509  # clients, and sites without TLS, are spared the import

    global _served_until
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password="")
        _served_until = x509.load_pem_x509_certificate(certificate.read_bytes()).not_valid_after_utc
    except (OSError, ValueError) as error:
        detail = f"Cannot use --tls-cert {certificate} with --tls-key {key}: {_reason(error)}."
        raise GeoblobError("invalid_setting", detail) from None
    return context


def served_until() -> datetime | None:
    """When the certificate that this process is serving expires. None without TLS."""
    return _served_until


def explain_distrust(error: BaseException) -> str:
    reason = str(getattr(error, "verify_message", error)).rstrip(".")
    return f"its certificate is not trusted ({reason}). For a private authority, give --ca-file"


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    is_mismatch = "MISMATCH" in str(error) or "NO_CERTIFICATE_ASSIGNED" in str(error)  # the key is of another kind
    return "they do not belong together" if is_mismatch else "expected PEM without a passphrase"
