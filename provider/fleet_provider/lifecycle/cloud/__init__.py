"""The lifecycle of a fleet on AWS or GCP."""
