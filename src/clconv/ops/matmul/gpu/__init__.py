"""Matrix products on a GPU. A work-group owns one tile of one product."""
