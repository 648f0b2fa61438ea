"""The base of every message."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """Its validator is built at its first use, since a command uses few of them."""

    model_config = ConfigDict(defer_build=True)
