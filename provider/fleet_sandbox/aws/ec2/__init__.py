"""EC2's actions, one module for each kind of resource."""
