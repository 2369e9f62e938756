"""Reads the GPUs of Kubernetes clusters that others made. Nothing here changes a cluster."""
