"""Letting the code in somebody else's run be run."""

from rec_dist.api.paths import PathLike
from rec_dist.core.errors import UserError
from rec_dist.core.storage import locate


def trust(run: PathLike) -> str:
    """From now on, run the model's own code in `run`, and in any run with the very same. Returns its SHA-256."""
    from rec_dist.engine.runs import RunFile
    from rec_dist.own_models.trust import trust_stored

    recipe = RunFile.load(locate(run)).recipe
    if not recipe.source_sha256:
        raise UserError(f"{run} is a run of {recipe.model}, and holds no code to trust")
    trust_stored(locate(run), recipe.model, recipe.source_sha256)
    return recipe.source_sha256
