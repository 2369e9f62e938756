"""Runs jobs on fleets: leases nodes, starts a job, follows it and ends it."""
