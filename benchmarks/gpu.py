"""The tests and the training benchmarks of one GPU, on a bare PyTorch image. Other options go to run.py.

    pip install --no-deps deepctr-torch==0.3.0 torch-rechub==0.9.0 && pip install pydantic pytest tqdm
    python benchmarks/gpu.py

rec-dist need not be installed. Without numba and SciPy, the models that need them are left out.
"""

import os
import subprocess
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from commands import ENVIRONMENT, HERE

WITHOUT_NUMBA = ["lr", "fm", "ffm", "deepfm", "nfm", "dcn", "dcnv2", "xdeepfm", "autoint"]
WITH_NUMBA = ["poly2", "din", "dien", "comirec-sa", "comirec-dr", "kgat", "ranking"]
ABSENT = "fbgemm_gpu lightgbm pandas polars psutil ray rich safetensors sklearn tensorboardX torchrec typer yaml"
HIDING = """from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = classmethod(lambda _, name, *rest: None if name in {} else find_spec(name, *rest))
"""


def hiding(packages, folder):
    """An environment in whose Python processes the `packages` cannot be imported."""
    Path(folder, "sitecustomize.py").write_text(HIDING.format(packages))
    return ENVIRONMENT | {"PYTHONPATH": os.pathsep.join([folder, ENVIRONMENT["PYTHONPATH"]])}


def main(rehearsal, options):
    def status(*words, hidden=()):
        with TemporaryDirectory() as scratch:
            environment = {"PEERS_PYTHON": sys.executable} | (
                hiding([*ABSENT.split(), *hidden], scratch) if rehearsal else ENVIRONMENT
            )
            return subprocess.call([sys.executable, *words], env=environment, cwd=HERE.parent)

    if not rehearsal and status("-c", "import torch; assert torch.cuda.is_available()"):
        sys.exit("torch sees no GPU: --rehearse runs this on the CPU")
    tests = status("-m", "pytest", "--quiet", "--noconftest", "tests/device", hidden=["numba", "scipy"])
    rows = WITHOUT_NUMBA + (WITH_NUMBA if find_spec("numba") and find_spec("scipy") else [])
    where = ["--small", "--seconds=0.1", "--repeats=1"] if rehearsal else ["--device=cuda"]
    speed = status(HERE / "run.py", "training", "large", "graph", "ranking", *where, "--rows", *rows, *options)
    sys.exit(tests or speed)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, small, and with the other packages hidden")
    known, others = parser.parse_known_args()
    main(known.rehearse, others)
