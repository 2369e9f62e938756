"""Deals with cloud resources that the state does not list."""
