"""geoblob keeps verified copies of blobs at other sites. `Client` talks to one."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from geoblob.public import *  # noqa: F403
else:

    def __getattr__(name):
        """The names of `geoblob.public`, imported at their first use so that a command loads only what it needs."""
        import importlib

        public = importlib.import_module("geoblob.public")
        if name not in ("__all__", *public.__all__):
            raise AttributeError(f"module 'geoblob' has no attribute {name!r}")
        return getattr(public, name)

    def __dir__():
        return [*globals(), *__getattr__("__all__")]
