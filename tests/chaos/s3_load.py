"""A client of a run that writes through S3, with boto3."""

from botocore.exceptions import ClientError, EndpointConnectionError, HTTPClientError, SSLError
from botocore.parsers import ResponseParserError

from tests.chaos.ledger import Entry
from tests.chaos.load import S3_WRITER, hot_name, now, random_content, sha256_of
from tests.support.s3_clients import boto, upload_parts

_BUCKET = S3_WRITER.partition("/")[0]
_LATE_ERRORS = {"ServiceUnavailable": 503, "InsufficientStorage": 507}


class S3Writer:
    def __init__(self, cluster, ledger, random):
        self._cluster, self._ledger, self._random = cluster, ledger, random
        self._clients = {
            site: [
                boto(each.url, cluster.keys, verify=str(each.settings.get("ca_file", "")) or None)
                for each in site.processes
            ]
            for site in cluster.members
        }

    def close(self):
        for clients in self._clients.values():
            for client in clients:
                client.close()

    def step(self):
        steps = [self._put, self._put_at_any_site, self._put_in_parts, self._move, self._delete]
        self._random.choices(steps, [3, 3, 2, 2, 2])[0](random_content(self._random))

    def _put(self, content):
        self._write(self._cluster.primary, self._hot(), content)

    def _put_at_any_site(self, content):
        """Under a new key, since a forwarded write that was given up could commit after the next one."""
        self._write(self._random.choice(self._cluster.members), self._cold(), content)

    def _put_in_parts(self, content):
        def upload(client, key):
            client.complete_multipart_upload(**upload_parts(client, _BUCKET, key, [content]))

        self._send(self._cluster.primary, Entry("s3_write", self._cold(), None, sha256_of(content)), upload)

    def _move(self, content):
        """Upload, copy and delete, as GitLab does."""

        def copy(client, key):
            client.copy_object(Bucket=_BUCKET, Key=key, CopySource=source)

        if self._write(self._cluster.primary, source := self._cold(), content):
            self._send(self._cluster.primary, Entry("s3_write", self._hot(), None, sha256_of(content)), copy)
            self._delete(content, source)

    def _delete(self, _, name=None):
        entry = Entry("s3_delete", name or self._hot(), None)
        self._send(self._cluster.primary, entry, lambda client, key: client.delete_object(Bucket=_BUCKET, Key=key))

    def _write(self, site, name, content):
        entry = Entry("s3_write", name, None, sha256_of(content))
        return self._send(site, entry, lambda client, key: client.put_object(Bucket=_BUCKET, Key=key, Body=content))

    def _hot(self):
        return hot_name(self._random, S3_WRITER)

    def _cold(self):
        return f"{S3_WRITER}/cold/{self._random.getrandbits(48):x}"

    def _send(self, site, entry, request):
        entry = entry._replace(site=site.name, at=now())
        try:
            request(self._random.choice(self._clients[site]), entry.name.partition("/")[2])
            entry = entry._replace(status=200)
        except ClientError as error:
            status, code = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response["Error"].get("Code")
            # A slow copy or completion sends its error after a 200, and botocore calls every such error a 500.
            entry = entry._replace(status=_LATE_ERRORS.get(code, status) if status == 500 else status, code=code)
        except (EndpointConnectionError, HTTPClientError, SSLError, ResponseParserError):
            pass  # the answer was lost
        self._ledger.add(entry)
        return entry.status == 200
