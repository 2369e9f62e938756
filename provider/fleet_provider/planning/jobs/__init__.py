"""Decides where a job runs, and with which variables."""
