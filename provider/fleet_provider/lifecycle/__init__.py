"""Plan, create, read, update and delete: observe, ask planning, act."""
