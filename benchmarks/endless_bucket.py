"""A stand-in for a bucket of a million objects, which a real server would take an hour to fill and empty.

Under any prefix it lists and serves objects that it makes up. It takes any PUT, and keeps nothing.
"""

import hashlib
import sys

from aiohttp import web

COUNT = 1_000_000

_PAGE = 1000


def _content(key: str) -> tuple[bytes, str]:
    content = key.encode() * 3
    return content, f'"{hashlib.md5(content).hexdigest()}"'


async def _list(request: web.Request) -> web.Response:
    start, prefix = int(request.query.get("continuation-token", 0)), request.query["prefix"]
    entries = []
    for key in (
        f"{prefix}some/folder/{number // 200:04}/file-{number:07}.txt" for number in range(start, start + _PAGE)
    ):
        content, etag = _content(key)
        facts = f"<Size>{len(content)}</Size><ETag>{etag}</ETag><LastModified>2020-01-01T00:00:00Z</LastModified>"
        entries.append(f"<Contents><Key>{key}</Key>{facts}</Contents>")
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{start + _PAGE}</NextContinuationToken>"
    return web.Response(text=f"<ListBucketResult>{more * (start + _PAGE < COUNT)}{''.join(entries)}</ListBucketResult>")


async def _get(request: web.Request) -> web.Response:
    content, etag = _content(request.match_info["key"])
    return web.Response(body=content, headers={"ETag": etag})


async def _put(request: web.Request) -> web.Response:
    await request.read()
    return web.Response()


if __name__ == "__main__":
    app = web.Application()
    app.add_routes([web.get("/bucket/", _list), web.get("/bucket/{key:.+}", _get), web.put("/bucket/{key:.+}", _put)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None)
