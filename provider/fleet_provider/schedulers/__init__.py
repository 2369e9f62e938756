"""Software that runs on a fleet and schedules work there."""
