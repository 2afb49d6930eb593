"""Which fields matter to a design: each is doubled and halved in turn."""
