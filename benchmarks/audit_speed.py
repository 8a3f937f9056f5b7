"""Time `audit` against `prepare` on the same rows: python benchmarks/audit_speed.py FOLDER [ROWS]

Both are whole commands, start-up included, and `prepare` ends with an audit of its own.
"""

import sys
from pathlib import Path

from commands import REC_DIST, run

ROUNDS = 3
# In processes of their own, or the commands would inherit this one's peak memory.
WRITE = "import sys, pathlib; from rec_dist.preparation.{} import {} as write; write(pathlib.Path(sys.argv[1]), {})"
LOGS = {
    "criteo.txt": (("synthetic", "write_synthetic_criteo"), ["criteo"]),
    "sessions.csv": (("synthetic_log", "write_synthetic_log"), ["table", "--time", "time", "--session", "session"]),
}


def fastest(*command):
    return min(run(*command)[1:] for _ in range(ROUNDS))


def main(folder, rows=5_000_000):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (writer, words) in LOGS.items():
        raw, data = folder / f"{rows}-{name}", folder / "data"
        if not raw.exists():
            run(sys.executable, "-c", WRITE.format(*writer, rows), raw)
        preparing = fastest(*REC_DIST, "prepare", *words, raw, "--out", data, "--overwrite")
        auditing = fastest(*REC_DIST, "audit", data)
        for command, (seconds, memory) in (("prepare", preparing), ("audit", auditing)):
            print(f"{name:<14}{command:<9}{seconds:6.1f} s  {memory:.2f} GB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
