"""What `clconv leela` works out, prints and draws."""
