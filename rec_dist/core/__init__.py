"""What every other layer shares: schema, batch, settings, errors and collectives."""
