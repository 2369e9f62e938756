"""The provider behind `pulumi_fleet`. Nothing in this package is public API."""
