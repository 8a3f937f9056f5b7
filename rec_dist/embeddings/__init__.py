"""Embedding tables behind one interface: `local`, and `sharded` through TorchRec."""
