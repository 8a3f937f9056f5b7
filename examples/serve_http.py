"""Serve an export over HTTP with Ray Serve, on loopback: python examples/serve_http.py EXPORT [--port N] [--replicas N]

POST /predict    {"user": 7, "item": "a"}, or a list of such rows  ->  {"scores": [...], "unseen": {...}}
POST /recommend  {"user": 7, "top": 5} or {"history": ["a", "b"]}  ->  {"items": [...], "scores": [...], ...}
"""

import argparse
import json
import signal
import sys
import time
from contextlib import suppress

from starlette.requests import Request
from starlette.responses import JSONResponse

import rec_dist
from rec_dist.launchers.connection import ray_connection

MOST_BYTES = 1 << 20
WISHES = {"user": str | int, "history": list, "top": int, "exclude_seen": bool, "diversity": int | float}


class Service:
    def __init__(self, model):
        keep_replica_on_loopback()
        self.model = model
        self.path, self.answer = ("/recommend", recommend) if model.schema.for_retrieval else ("/predict", predict)

    async def __call__(self, request: Request) -> JSONResponse:
        if request.url.path != self.path:
            return refusal(404, f"{self.model.name} answers at {self.path}")
        if request.method != "POST":
            return refusal(405, "send a POST request", Allow="POST")
        body = bytearray()
        async for chunk in request.stream():
            if len(body := body + chunk) > MOST_BYTES:
                return refusal(413, f"the body may have {MOST_BYTES:,} bytes: send fewer rows")
        try:
            content = json.loads(body)
        except (ValueError, RecursionError) as error:
            return refusal(400, f"the body is not JSON: {error}")
        try:
            return JSONResponse(self.answer(self.model, content))
        except rec_dist.UserError as error:
            return refusal(422, str(error).replace(str(self.model.folder), "the model"))


def predict(model, content):
    rows = content if isinstance(content, list) else [content]
    if not all(isinstance(row, dict) for row in rows):  # `score` would take text for a file's name
        raise rec_dist.UserError("expected an object of columns and values, or a list of such objects")
    prediction = model.score(rows)
    return {"scores": prediction.scores.tolist(), "unseen": prediction.unseen}


def recommend(model, content):
    fits = isinstance(content, dict) and all(isinstance(content[key], WISHES.get(key, ())) for key in content)
    if not fits or ("user" in content) == ("history" in content):
        raise rec_dist.UserError("expected a user or a history (a list), with any top, exclude_seen and diversity")
    [found] = model.recommend(**content)
    return {"items": found.items, "scores": found.scores, "unknown": found.unknown}


def refusal(status, reason, **headers):
    return JSONResponse({"error": reason.encode(errors="replace").decode()}, status, headers)


def keep_replica_on_loopback():
    """Each replica opens a port for the others on every interface, and Serve has no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, "127.0.0.1:0")


def main(export, port, replicas):
    model = rec_dist.load(export)  # each replica loads it anew
    with suppress(KeyboardInterrupt), ray_connection(None, cpus=replicas):  # a private Ray, which contacts nothing
        from ray import serve

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        quiet = {"enable_access_log": False, "log_level": "WARNING"}
        serve.start(http_options={"host": "127.0.0.1", "port": port}, logging_config=quiet)
        deployment = serve.deployment(Service, num_replicas=replicas, max_ongoing_requests=32, logging_config=quiet)
        serve.run(deployment.bind(model))
        print(f"serving {model.name} at http://127.0.0.1:{port}", flush=True)
        while True:
            time.sleep(60)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=1)
    try:
        main(**vars(parser.parse_args()))
    except rec_dist.UserError as error:
        sys.exit(f"error: {error}")
