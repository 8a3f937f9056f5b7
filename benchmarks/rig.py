"""What all measurements share: the options, a process for each side, and the generated data."""

import json
import re
import sys
from argparse import ArgumentParser
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from commands import HERE, PEERS_PYTHON, CommandError, Tool
from reporting import markdown

_SMALL_BATCH, _SMALL_ROWS, _SMALL_FIELDS = 64, 2048, 4


@dataclass
class Rig:
    options: object
    scratch: Path
    ours: Tool
    peers: Tool
    _made: dict = field(default_factory=dict)

    def size(self, full, small):
        return small if self.options.small else full

    def made(self, function, **arguments):
        """The folder that `function` fills, and what it returns. It is called once."""
        key = json.dumps([function, arguments])
        if key not in self._made:
            folder = self.scratch / str(len(list(self.scratch.iterdir())))
            folder.mkdir()
            self._made[key] = folder, self.ours(function, folder=folder, **arguments)
        return self._made[key]

    def workload(self, model, name=None, **shape):
        as_sequences = model.startswith("comirec")
        name = name or ("amazon" if as_sequences or model in ("din", "dien") else "criteo")
        if self.options.small:
            shape |= {"rows": _SMALL_ROWS} | ({} if name == "amazon" else {"fields": _SMALL_FIELDS})
            shape |= {"multi_valued": 1} if "multi_valued" in shape else {}
        return self.made("ours.write_data", workload=name, as_sequences=as_sequences, shape=shape)[0]

    def job(self, model, data, **settings):
        """The arguments by which either side times a model's steps."""
        settings |= {"device": self.options.device} | self.size({}, {"batch_size": _SMALL_BATCH})
        return {"model": model, "data": data, "seconds": self.options.seconds, "settings": settings}

    def alternately(self, contenders, repeats=3):
        """Each contender's results, from calling them in turn."""
        samples = defaultdict(list)
        for _ in range(self.options.repeats or repeats):
            for name, measure in contenders.items():
                samples[name].append(measure())
        return samples


def middle(samples, key="rows_per_s"):
    return median(sample[key] for sample in samples)


def parser_for(description, parts):
    parser = ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--rows", nargs="+", metavar="WORDS", help="only the rows whose names begin with these words")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, help="in place of each part's own number")
    parser.add_argument("--seconds", type=float, default=1, help="of training steps in one measurement")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that all runs; kept apart")
    parser.add_argument("--out", type=Path, default=HERE.parent / "build/benchmarks")
    parser.add_argument("--show", action="store_true", help="measure nothing, and lay out what is kept")
    return parser


def measure_parts(name, parts, options):
    """Measure, and keep each row beside the earlier ones. Returns the tables by part, and the rows that failed.

    A part is a module with `rows(rig)`, which yields each row's name and the function that measures it, and with
    `table(results)`, which turns what those returned into lines.
    """
    if unknown := set(options.parts) - set(parts):
        sys.exit(f"unknown part {min(unknown)}: choose from {', '.join(parts)}")
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / f"{name}-{options.device}{'-small' * options.small}.json"
    results, failed = json.loads(file.read_text()) if file.exists() else {}, []
    with _rig(options) as rig:
        for part in [] if options.show else options.parts or parts:
            for row, measure in parts[part].rows(rig):
                if options.rows and not any(re.match(f"{re.escape(words)}($|[ ,])", row) for words in options.rows):
                    continue
                print(f"{part}: {row}", file=sys.stderr, flush=True)
                try:
                    found = measure()
                except CommandError as error:
                    print(error, file=sys.stderr)
                    failed.append(f"{part}: {row}")
                    continue
                results.setdefault(part, {})[row] = found
                results["machine"] = rig.ours("ours.machine", device=options.device)
                file.write_text(json.dumps(results, indent=1))
    tables = {part: list(parts[part].table(results[part])) for part in parts if part in results}
    sections = [f"## {part}\n\n{parts[part].__doc__.strip()}\n\n{markdown(lines)}" for part, lines in tables.items()]
    print(text := "\n\n".join([results.get("machine", "Nothing has been measured."), *sections]))
    file.with_suffix(".md").write_text(text + "\n")
    return tables, failed


@contextmanager
def _rig(options):
    with TemporaryDirectory() as scratch, Tool() as ours, Tool(PEERS_PYTHON) as peers:
        yield Rig(options, Path(scratch), ours, peers)
