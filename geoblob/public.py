"""The names that the package offers."""

from geoblob.client import Client
from geoblob.client.pull import PullReport
from geoblob.client.push import PushReport
from geoblob.client.remotes import Remote, add_remote, list_remotes, remove_remote
from geoblob.client.transfer import Failure, Progress, TransferReport
from shared import VERSION as __version__
from shared.wire.access import NewToken, Scope, Token
from shared.wire.admin import BlobType, NewSite, RegisteredSite
from shared.wire.audits import Audit, Reverification
from shared.wire.blobs import ArchiveResult, Blob, Checksum, RegistryEntry, SyncState, VerificationState
from shared.wire.copying import Copied, DeletePreview
from shared.wire.errors import GeoblobError
from shared.wire.events import Event, EventPage
from shared.wire.failover import Following, Promotion
from shared.wire.failures import Failures
from shared.wire.folders import FolderEntry, FolderSum, Stat, Usage
from shared.wire.links import Link
from shared.wire.locks import Locked, LockMode, Retention
from shared.wire.recovery import Queued, Restored, Returned, Rewound, StrandedBlob, TrashedBlob
from shared.wire.status import PrimaryStatus, SecondaryStatus
from shared.wire.versions import PastBlob, Version
from shared.wire.webhooks import Delivery, NewWebhook, Webhook

__all__ = [
    "ArchiveResult",
    "Audit",
    "Blob",
    "BlobType",
    "Checksum",
    "Client",
    "Copied",
    "DeletePreview",
    "Delivery",
    "Event",
    "EventPage",
    "Failure",
    "Failures",
    "FolderEntry",
    "FolderSum",
    "Following",
    "GeoblobError",
    "Link",
    "LockMode",
    "Locked",
    "NewSite",
    "NewToken",
    "NewWebhook",
    "PastBlob",
    "PrimaryStatus",
    "Progress",
    "Promotion",
    "PullReport",
    "PushReport",
    "Queued",
    "RegisteredSite",
    "RegistryEntry",
    "Remote",
    "Restored",
    "Retention",
    "Returned",
    "Reverification",
    "Rewound",
    "Scope",
    "SecondaryStatus",
    "Stat",
    "StrandedBlob",
    "SyncState",
    "Token",
    "TransferReport",
    "TrashedBlob",
    "Usage",
    "VerificationState",
    "Version",
    "Webhook",
    "__version__",
    "add_remote",
    "list_remotes",
    "remove_remote",
]
