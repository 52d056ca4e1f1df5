"""Internal: the plain data that every other layer speaks in."""
