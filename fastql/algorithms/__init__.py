"""One file an algorithm, each to be read beside its paper."""
