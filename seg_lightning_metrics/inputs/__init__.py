"""From arrays, whatever they hold, to a checked `CaseBatch`."""
