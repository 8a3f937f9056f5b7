"""Raw files to prepared data, and the one transformation from raw values to ids."""
