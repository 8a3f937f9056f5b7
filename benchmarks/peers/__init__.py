"""What runs in the peers' environment, which has no rec-dist."""

import sys
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

# DeepCTR-Torch's import would otherwise ask the package index for the latest version.
sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda version: None)

# The peers import these for their metrics and data loaders, which a timing does not use and a bare image lacks.
_UNUSED = ["pandas", "sklearn", "sklearn.metrics", "sklearn.preprocessing"]
if _absent := [name for name in _UNUSED if not find_spec(name.split(".")[0])]:
    import torch._dynamo  # noqa: F401 (it looks for pandas, and must not find a stand-in)

    sys.modules |= {name: MagicMock() for name in _absent}
    for name in ("deepctr_torch.models", "torch_rechub.models.ranking"):
        import_module(name)
    for name in _absent:
        del sys.modules[name]
