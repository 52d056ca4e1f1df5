"""One launch over many dense arrays of any lengths, as an optimiser needs: Apex's `multi_tensor_apply`."""
