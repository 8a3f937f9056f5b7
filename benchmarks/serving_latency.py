"""Latency of examples/serve_http.py under load: python benchmarks/serving_latency.py FOLDER [SECONDS]

FOLDER is that of scoring_speed.py. Requests leave at random times at a set rate, whether or not earlier ones have been
answered, and each is timed from when it was due. So a stall counts against all the requests that it holds up.
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

import aiohttp
import numpy as np
import pandas as pd
from commands import HERE
from scoring_cases import NUMBERS, TOKENS
from scoring_speed import make_models

LOADS = [(1, 50), (1, 200), (1, 400), (100, 50)]  # rows in a request, and requests a second


async def latencies(url, bodies, rate, seconds):
    async def ask(body, due):
        async with session.post(url, data=body, raise_for_status=True) as answer:
            await answer.read()
        return time.perf_counter() - due

    async with aiohttp.ClientSession() as session:
        gaps, asked = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds)), []
        for body, due in zip(cycle(bodies), time.perf_counter() + gaps.cumsum()):
            await asyncio.sleep(due - time.perf_counter())
            asked.append(asyncio.create_task(ask(body, due)))
        return await asyncio.gather(*asked)


def main(folder, seconds=20):
    folder, seconds = Path(folder), float(seconds)
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "export").exists():
        make_models(folder)
    frame = pd.read_csv(folder / "rows.txt", sep="\t", names=["label", *NUMBERS, *TOKENS], nrows=5000)
    rows = json.loads(frame.to_json(orient="records"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, HERE.parent / "examples/serve_http.py", folder / "export", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stdout if line.startswith("serving")).split()[-1] + "/predict"
            print("rows  requests/s  requests  median ms  p99 ms")
            for size, rate in LOADS:
                bodies = [json.dumps(rows[at : at + size]) for at in range(0, len(rows), size)]
                asyncio.run(latencies(url, bodies, 20, 1))
                times = asyncio.run(latencies(url, bodies, rate, seconds))
                median, p99 = np.percentile(times, [50, 99]) * 1e3
                print(f"{size:>4}{rate:>12}{len(times):>10,}{median:>11.1f}{p99:>8.1f}", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
