"""Whether a model and its settings make sense on the data at hand."""

from rec_dist.core.errors import UserError
from rec_dist.core.schema import Schema
from rec_dist.engine.settings import Recipe
from rec_dist.models.behaviour import BehaviourSettings
from rec_dist.models.bpr_mf import GraphSettings
from rec_dist.models.comirec import RetrievalSettings
from rec_dist.models.ffm import FFMSettings


def check_fits(recipe: Recipe, schema: Schema) -> None:
    model, sequences = recipe.model_settings, schema.sequences
    retrieves = isinstance(model, RetrievalSettings)
    if isinstance(model, GraphSettings) != bool(schema.graph):
        raise UserError("kgat and bpr-mf, and only they, train on data made by `rec-dist prepare kgat`")
    if schema.graph and schema.graph.edge_count >= 2**31:
        raise UserError(f"the graph has {schema.graph.edge_count:,} edges, and the limit is 2^31")
    if retrieves != (schema.for_retrieval and not schema.graph):
        raise UserError(
            "retrieval models such as comirec-sa, and only they, train on data prepared with --protocol comirec"
        )
    if isinstance(model, BehaviourSettings) and not schema.histories:
        raise UserError(f"{recipe.model} needs histories: prepare with --protocol din, or a table with --history")
    if isinstance(model, FFMSettings) and not model.linear and [f.multi for f in schema.embedded] == [False]:
        raise UserError("ffm pairs a row's ids, and this data has only one: add --set linear=true, or choose lr")
    if recipe.model == "gbdt-lr" and sequences:
        raise UserError("gbdt-lr needs rows of a table, and this data holds sequences")
    if isinstance(model, RetrievalSettings) and sequences:
        if (model.negatives or 0) >= (items := schema.fields[0].size - 2):
            raise UserError(f"setting negatives={model.negatives}: it must be below the {items:,} items")
        if model.diversity and not sequences.category:
            raise UserError("setting diversity has no effect without categories: prepare with --meta or --items")


def refuse_idle(recipe: Recipe, schema: Schema) -> None:
    """Refuse a setting that has been changed, yet would change nothing on this data."""
    defaults = Recipe.parse(recipe.choice, {}).values
    for name, reason in idle_settings(recipe, schema).items():
        if recipe.values[name] != defaults[name]:
            raise UserError(f"setting {name} has no effect {reason}")


def idle_settings(recipe: Recipe, schema: Schema) -> dict[str, str]:
    """Each with the reason."""
    model, train = recipe.model_settings, recipe.train
    idle = model.idle() | train.idle()
    if not (model.has_layers or model.linear_terms() or schema.raw or train.table_optimizer == "dense"):
        unused = ["optimizer", "learning_rate", *["epsilon"] * (train.table_optimizer != "adam")]
        idle |= dict.fromkeys(unused, "on a model without dense weights")
    seen, in_order = recipe.seen(schema), isinstance(model, BehaviourSettings | RetrievalSettings)
    if not any(field.multi and not field.valued and not (field.history and in_order) for field in seen.fields):
        idle["pooling"] = "on a model that pools no multi-valued field"
    if not schema.histories or schema.graph or recipe.model == "gbdt-lr":
        idle["max_history"] = "on a model that sees no history"
    if schema.sequences:
        idle["negative_rate"] = "on sequences, whose negatives are drawn"
    if isinstance(model, RetrievalSettings):
        idle["l2"] = "on ComiRec"
    if schema.for_retrieval:
        idle["monitor"] = "on retrieval models"
    if not schema.splits["valid"].rows:
        idle |= dict.fromkeys(["monitor", "learning_rate_drop", "patience"], "without validation rows")
    return idle
