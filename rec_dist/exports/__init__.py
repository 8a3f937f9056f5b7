"""The folder that `export` writes, and scoring with it. Nothing here imports torch, Ray or TorchRec."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its makers, from its import on
