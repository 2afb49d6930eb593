"""What a sweep has found: its tables, its summary and how sure its front is."""
