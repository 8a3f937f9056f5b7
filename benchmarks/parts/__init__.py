"""One table each. See `rig.measure_parts` for what a part offers. Its docstring heads its table."""
