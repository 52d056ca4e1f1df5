"""Internal: a folder for each family of operators. Each turns a problem into recipes, and needs no device."""
