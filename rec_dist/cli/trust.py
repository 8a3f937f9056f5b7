from rec_dist import api
from rec_dist.cli.display import print_result
from rec_dist.cli.options import Json, Run


def trust(run: Run, as_json: Json = False) -> None:
    """Let the model's own code in somebody else's run be run as you. Read RUN/model_source.py first."""
    sha256 = api.trust(run)
    print_result(as_json, {"sha256": sha256}, f"{run}: its code is now trusted (SHA-256 {sha256})")
