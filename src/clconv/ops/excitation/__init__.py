"""The gate of squeeze-and-excite, in one launch."""
