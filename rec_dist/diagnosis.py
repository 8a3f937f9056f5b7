"""Whether the installed packages fit each other and the machine. It imports none of them: they may be broken."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata

_NEEDED = ("torch", "ray", "numpy", "numba", "pyarrow", "pydantic", "pyyaml", "safetensors")
_CPU_FBGEMM, _CUDA_FBGEMM = "fbgemm-gpu-cpu", "fbgemm-gpu"
_SHARDING = (_CUDA_FBGEMM, _CPU_FBGEMM, "torchrec")
_TORCHREC_NEEDS = "tensordict torchmetrics==1.0.3 tqdm pyre-extensions iopath"
# Each FBGEMM release is built against one torch release.
_FBGEMM_AND_TORCHREC = {"2.13": ("1.8.0", "1.8.0"), "2.14": ("1.9.0", "1.9.2")}
_PINNED_TORCH = "2.13.0"
_PIP = f"{shlex.quote(sys.executable)} -m pip"


@dataclass(frozen=True)
class Finding:
    kind: str
    problem: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    installed: dict[str, str | None]
    findings: list[Finding]


def diagnose() -> Diagnosis:
    versions, gpus = _versions(), _gpus()
    findings = list(find_misfits(versions, bool(gpus))) or list(_try_imports(versions, bool(gpus)))
    machine = {"python": sys.version.split()[0], "NVIDIA GPUs": str(gpus)}
    return Diagnosis(machine | versions, findings)


def sharding_remedy() -> str:
    """How to get TorchRec and FBGEMM to load here, in one line."""
    if sys.platform != "linux":
        return "they need Linux"
    return f"to get them, run: {_reinstall_torchrec(_versions(), bool(_gpus()))}"


def find_misfits(versions: Mapping[str, str | None], has_gpu: bool) -> Iterator[Finding]:
    """What the version numbers alone give away."""
    for name in _NEEDED:
        if not versions[name]:
            requirement = {"torch": f"torch=={_PINNED_TORCH}", "ray": "'ray[train]'"}.get(name, name)
            yield Finding("missing", f"{name} is not installed", f"{_PIP} install {requirement}")
    if not (torch := versions["torch"]):
        return
    if has_gpu and torch.endswith("+cpu"):
        fix = f"{_PIP} install torch==={torch.removesuffix('+cpu')}"
        yield Finding("build", "this is torch's CPU build, so the GPUs would stay idle", fix)
    if sys.platform != "linux":  # FBGEMM is built for nothing else, so tables stay local
        return
    wanted, other = (_CUDA_FBGEMM, _CPU_FBGEMM) if has_gpu else (_CPU_FBGEMM, _CUDA_FBGEMM)
    fix = _reinstall_torchrec(versions, has_gpu)
    if versions[other] and versions[wanted]:
        yield Finding("build", f"{wanted} and {other} are both installed, and overwrite each other's files", fix)
    elif versions[other]:
        yield Finding(
            "build", f"{other} is installed, but a machine with {'a' if has_gpu else 'no'} GPU needs {wanted}", fix
        )
    elif absent := [name for name in ("torchrec", wanted) if not versions[name]]:
        yield Finding("missing", f"sharded tables need {' and '.join(absent)}", fix)
    elif matching := _FBGEMM_AND_TORCHREC.get(_release(torch)):
        for name, version in zip((wanted, "torchrec"), matching, strict=True):
            if _release(str(versions[name])) != _release(version):
                yield Finding("version", f"torch {torch} needs {name} {version}, not {versions[name]}", fix)


def _try_imports(versions: Mapping[str, str | None], has_gpu: bool) -> Iterator[Finding]:
    # In another process, as a library built for another torch can crash the one that loads it.
    checks = [("import ray.train.torch", f"{_PIP} install 'ray[train]'")]
    if sys.platform == "linux":
        checks.append(("import rec_dist.embeddings.sharded", _reinstall_torchrec(versions, has_gpu)))
    if has_gpu:
        checks.append(("import torch; torch.zeros(1).cuda()", "update the NVIDIA driver to one for this torch's CUDA"))
    for code, fix in checks:
        result = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
        if result.returncode:
            reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
            yield Finding("import", f"`{code}` fails: {reason}", fix)


def _reinstall_torchrec(versions: Mapping[str, str | None], has_gpu: bool) -> str:
    torch, present = str(versions["torch"]), " ".join(name for name in _SHARDING if versions[name])
    known = _release(torch) in _FBGEMM_AND_TORCHREC
    fbgemm, torchrec = _FBGEMM_AND_TORCHREC[_release(torch if known else _PINNED_TORCH)]
    return (
        f"{f'{_PIP} uninstall -y {present} && ' if present else ''}"
        f"{_PIP} install {'' if known else f'torch=={_PINNED_TORCH} '}{_TORCHREC_NEEDS}"
        f" && {_PIP} install --no-deps {_CUDA_FBGEMM if has_gpu else _CPU_FBGEMM}=={fbgemm} torchrec=={torchrec}"
    )


def _release(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _versions() -> dict[str, str | None]:
    return {name: _version(name) for name in (*_NEEDED, *_SHARDING)}


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _gpus() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())
