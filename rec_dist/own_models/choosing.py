"""From what a user names as a model to its class."""

import re

from rec_dist.core.errors import UserError
from rec_dist.core.settings import refuse_unknown
from rec_dist.core.storage import locate
from rec_dist.models import MODELS
from rec_dist.models.base import Model
from rec_dist.own_models.adapting import adapted
from rec_dist.own_models.extracting import source_of_class
from rec_dist.own_models.source import ModelSource

Choice = str | ModelSource  # `str` of either is the model's name


def chosen(model: str | type) -> Choice:
    """For a user's own words only, never for a name that was read from a file: it may lead to any code."""
    if isinstance(model, type):
        return next((name for name in MODELS if MODELS[name] is model), None) or source_of_class(model)
    if not isinstance(model, str):
        raise UserError(f"a model is a name, 'FILE.py:CLASS' or a class, and not a {type(model).__name__} object")
    if named := re.fullmatch(r"(.+):(\w+)", model):
        return ModelSource.read(locate(named[1]), named[2])
    if ".py" in model:
        raise UserError(f"--model {model}: name the class too, as in {model.rstrip(':')}:MyModel")
    return model


def model_type(model: Choice) -> type[Model]:
    if isinstance(model, ModelSource):
        return adapted(model)
    refuse_unknown([model], MODELS, "model")
    return MODELS[model]
