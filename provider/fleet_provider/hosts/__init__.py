"""What we do on a machine, over SSH."""
