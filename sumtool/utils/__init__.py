"""Helpers that know nothing about summarization: file I/O, devices, iterators and logging."""
