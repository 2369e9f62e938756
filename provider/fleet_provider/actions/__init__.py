"""What each command does, as coroutines that return a typed result. They never print and never exit."""
