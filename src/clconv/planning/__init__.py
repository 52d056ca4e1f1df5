"""Internal: choosing an algorithm for a problem, by cost model or by measurement."""
