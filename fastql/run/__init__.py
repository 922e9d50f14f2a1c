"""Running an algorithm: the driver, stopping rules, records and checkpoints."""
