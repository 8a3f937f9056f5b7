"""Building blocks of the models, in plain torch."""
