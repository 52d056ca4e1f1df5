"""What `clconv run` reads, writes and prints."""
