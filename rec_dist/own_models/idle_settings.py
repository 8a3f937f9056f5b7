"""A user's settings inherit some that only the model can give an effect."""

import weakref
from typing import Any

from torch import nn

from rec_dist.core.errors import UserError
from rec_dist.models.base import ModelSettings

_INHERITED = ("hidden", "activation", "dropout", "batch_norm", "interests")


def built_from_all(model_type: type[nn.Module], shape: object, settings: ModelSettings) -> nn.Module:
    """The model, unless it neither reads one of those that has been changed nor keeps the settings for later."""
    read, fields = set[str](), type(settings).model_fields

    def recorded(self: ModelSettings, name: str) -> Any:
        read.add(name)
        return object.__getattribute__(self, name)

    watched = type("Watched", (type(settings),), {"__getattribute__": recorded, "__module__": __name__})(
        **dict(settings)
    )
    read.clear()
    model, kept = model_type(shape, watched), weakref.ref(watched)
    del watched
    if kept() is None and "__dict__" not in read:
        for name in _INHERITED:
            if name in fields and name not in read and getattr(settings, name) != fields[name].default:
                raise UserError(f"setting {name} has no effect, as {model_type.__name__} never reads it")
    return model
