"""The steps that make, change and delete a `Volume`."""
