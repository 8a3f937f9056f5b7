"""What runs in the peers' environment, which has no rec-dist."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

# DeepCTR-Torch's import would otherwise ask the package index for the latest version.
sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda version: None)
# The peers import these for their metrics and data loaders, which a timing does not use and a bare image lacks.
for package, modules in {"pandas": [""], "sklearn": ["", ".metrics", ".preprocessing"]}.items():
    if not find_spec(package):
        sys.modules |= {package + module: MagicMock() for module in modules}
