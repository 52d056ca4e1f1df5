"""The backward pass of attention, after FlashAttention-2 (Dao, 2023). It never stores the scores."""
