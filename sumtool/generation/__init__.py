"""Greedy decoding, sampling and beam search, shared by training, validation and `decode`."""
