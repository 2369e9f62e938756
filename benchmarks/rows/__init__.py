"""Each row takes a `Bench`, and yields lines of the table."""
