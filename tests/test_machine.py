"""How much memory a process may use."""

import psutil
import pytest

from rec_dist.core.machine import usable_memory


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "5000", "other/memory.max": "7"}, 5000),
        ("0::/", {"memory.max": "6000"}, 6000),
        ("3:cpu:/a\n4:memory:/seen/from/the/host", {"memory/memory.limit_in_bytes": "7000"}, 7000),
        ("4:memory:/a", {"memory/a/memory.limit_in_bytes": str(2**63 - 4096)}, psutil.virtual_memory().total),
    ],
)
def test_the_tightest_limit_counts(tmp_path, membership, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {"proc/self/cgroup": membership}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_memory(tmp_path) == expected
