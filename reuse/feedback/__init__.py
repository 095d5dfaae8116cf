"""Records outcomes of recalls and derives statistics from them."""
