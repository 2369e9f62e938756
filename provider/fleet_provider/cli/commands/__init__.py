"""The commands of `pulumi-fleet`."""
