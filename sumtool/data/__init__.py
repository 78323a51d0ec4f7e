"""Reading and writing records, named corpora, and topic records."""
