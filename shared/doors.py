"""The protocols that a site serves besides REST, in the order in which they may claim a request."""

from functools import partial

from shared.lfs.door import Lfs
from shared.s3 import door
from shared.s3.service import Service
from shared.web import public
from shared.web.doors import Door


def doors_of(s3_service: Service, lfs: Lfs) -> list[Door]:
    s3 = door.Door(s3_service)
    return [s3.if_addressed, lfs.answer, partial(public.answer, lfs.site), s3.if_unclaimed]
