"""Every kind of node that a graph can hold."""
