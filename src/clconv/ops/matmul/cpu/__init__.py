"""Matrix products on CPUs: one work-item to a core, with explicit vectors."""
