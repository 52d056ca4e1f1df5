"""Fused attention: softmax(scale · query keyᵀ + bias) value, without storing the scores."""
