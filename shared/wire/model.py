"""The base of every message."""

from pydantic import BaseModel


class Model(BaseModel):
    pass


def build_at_first_use() -> None:
    """For the models that are imported from here on. A command uses few of them, but a site's routes need all."""
    Model.model_config["defer_build"] = True
