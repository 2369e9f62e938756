"""The kinds of resource, each behind the `ResourceKind` protocol."""
