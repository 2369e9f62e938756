"""A strict, stateful AWS that speaks the real wire protocols."""
