"""Summary metrics, one in each module. `score` reports them and training uses them as rewards."""
