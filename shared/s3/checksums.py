"""S3's checksums, as they are spelled in headers and documents."""

import base64
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from shared.s3.errors import S3Error
from shared.store.hashing import Hasher

ALGORITHMS = ("crc32", "crc32c", "crc64nvme", "sha1", "sha256")
HEADER_PREFIX = "x-amz-checksum-"
FULL_OBJECT, COMPOSITE = "FULL_OBJECT", "COMPOSITE"

_NOT_CHECKSUMS = ("algorithm", "mode", "type")


class Checksum(NamedTuple):
    algorithm: str
    value: str
    """In base64. One that is made of the parts' checksums ends in `-` and their number."""

    @classmethod
    def among(cls, digests: Mapping[str, str], algorithm: str) -> "Checksum":
        return cls(algorithm, base64.b64encode(bytes.fromhex(digests[algorithm])).decode())

    @classmethod
    def of_parts(cls, parts: Sequence[Mapping[str, str]], algorithm: str) -> "Checksum":
        whole = cls.among({algorithm: digest_of_digests(parts, algorithm)}, algorithm)
        return cls(algorithm, f"{whole.value}-{len(parts)}")

    @property
    def type(self) -> str:
        return COMPOSITE if "-" in self.value else FULL_OBJECT

    @property
    def header(self) -> dict[str, str]:
        return {HEADER_PREFIX + self.algorithm: self.value}

    @property
    def headers(self) -> dict[str, str]:
        return {**self.header, "x-amz-checksum-type": self.type}

    @property
    def element(self) -> dict[str, str]:
        return {element_name(self.algorithm): self.value}

    @property
    def elements(self) -> dict[str, str]:
        return {**self.element, "ChecksumType": self.type}

    def require(self, claimed: str) -> None:
        if claimed not in (self.value, self.value.partition("-")[0]):
            detail = f"The {self.algorithm.upper()} of what arrived is {self.value}, not {claimed[:80]}."
            raise S3Error("BadDigest", f"{detail} Nothing was stored.")


def element_name(algorithm: str) -> str:
    return f"Checksum{algorithm.upper()}"


def digest_of_digests(parts: Sequence[Mapping[str, str]], algorithm: str) -> str:
    (hasher := Hasher([algorithm])).update(b"".join(bytes.fromhex(digests[algorithm]) for digests in parts))
    return hasher.hexdigests()[algorithm]


def algorithm_named(name: str) -> str:
    """The algorithm that a name or a header stands for. One that cannot be checked is refused, not ignored."""
    if (algorithm := name.strip().lower().removeprefix(HEADER_PREFIX)) not in ALGORITHMS:
        raise S3Error("InvalidRequest", f"The checksum must be one of {', '.join(ALGORITHMS).upper()}.")
    return algorithm


def claimed_in(headers: Mapping[str, str]) -> Checksum | None:
    names = [name for name in headers if name.startswith(HEADER_PREFIX) and not name.endswith(_NOT_CHECKSUMS)]
    if len(names) > 1:
        raise S3Error("InvalidRequest", "A request may have only one x-amz-checksum-* value.")
    return Checksum(algorithm_named(names[0]), headers[names[0]]) if names else None
