"""Building blocks of the models, in plain torch.

An export is traced through them. Under `is_exporting()` they leave out their CPU kernels, and take no turn that
depends on a batch's size or values.
"""
