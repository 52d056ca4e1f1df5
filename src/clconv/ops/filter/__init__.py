"""Internal: image filters. Separable ones work on planes, dense ones on arrays of up to five axes."""
