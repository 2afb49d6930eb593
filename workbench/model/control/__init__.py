"""Control flow: `If`, `Loop` and `Scan`, and the values in `dims` that steer them."""
