"""Whole commands on 2 M generated Criteo rows. FuxiCTR is given them already split; ours includes the audit."""

from functools import partial
from tempfile import TemporaryDirectory

from commands import REC_DIST, peer_script, run
from reporting import with_target
from rig import middle


def planted_rows(rig):
    """The folder with rows.txt, the files of its splits, and the true logits' AUC on the validation rows."""
    folder, true_auc = rig.made("raw_files.write_splits", rows=rig.size(2_000_000, 20_000))
    return folder, [folder / f"{split}.csv" for split in ("train", "valid", "test")], true_auc


def rows(rig):
    return [("criteo", partial(measure, rig))]


def measure(rig):
    def timed(*command):
        with TemporaryDirectory(dir=rig.scratch) as out:
            return dict(zip(["seconds", "peak_gb"], run(*command, out)[1:], strict=True))

    folder, splits, _ = planted_rows(rig)
    ours = partial(timed, *REC_DIST, "prepare", "criteo", folder / "rows.txt", "--protocol=bars", "--out")
    ours()  # the first run after installing compiles kernels
    return rig.alternately({"rec-dist": ours, "FuxiCTR": partial(timed, *peer_script("fuxictr_prepare"), *splits)}, 2)


def table(results):
    found = results["criteo"]
    for name, runs in found.items():
        seconds, is_ours = middle(runs, "seconds"), name == "rec-dist"
        line = {"tool": "prepare" if is_ours else name, "seconds": f"{seconds:.1f}"}
        line["peak GB"] = f"{middle(runs, 'peak_gb'):.2f}"
        yield line | (with_target(middle(found["FuxiCTR"], "seconds") / seconds, 10) if is_ours else {})
