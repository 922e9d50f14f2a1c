"""Drawing outcomes from a model, whether it is a table or a simulator."""
