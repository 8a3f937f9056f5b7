"""Turning a run into an export. `rec_dist.exports` says what that is, and scores with it."""

import rec_dist.exports  # noqa: F401 (before the exporter can load ONNX Runtime)
