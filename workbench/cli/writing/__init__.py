"""The commands that only write files: a model for another tool, and figures and tables for a paper."""
