import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

RUN = Path(__file__).parent.parent / "benchmarks/run.py"


def test_a_part_is_measured_beside_those_that_are_kept(tmp_path):
    runs = {"rec-dist": [4, 5, 60], "FuxiCTR": [40, 45, 50]}
    kept = {"criteo": {tool: [{"seconds": n, "peak_gb": 1} for n in seconds] for tool, seconds in runs.items()}}
    (file := tmp_path / "speed-cpu-small.json").write_text(json.dumps({"preparing": kept}))
    output = subprocess.check_output([sys.executable, RUN, "ranking", "--small", "--out", tmp_path], text=True)
    results = json.loads(file.read_text())
    assert results["preparing"] == kept
    assert len(results["ranking"]["ranking"]["rec-dist"]) == 3
    assert "| prepare | 5.0 | 1.00 | **9.0x** | 10x |" in output
    assert file.with_suffix(".md").read_text() == output
    assert {"full ranking", "prepare", "9.0x"} <= set(ElementTree.parse(file.with_suffix(".svg")).getroot().itertext())
