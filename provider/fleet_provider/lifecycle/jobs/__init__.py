"""Running work on fleets: leasing nodes, starting a job, and watching and ending it."""
