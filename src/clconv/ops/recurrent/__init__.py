"""Recurrent layers: the part of an RNN, a GRU or an LSTM that goes through the sequence step by step."""
