"""The algorithms, one in each file, and the base classes and step sizes that they share."""
