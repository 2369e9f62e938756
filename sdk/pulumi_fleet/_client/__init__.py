"""`Client` and its parts. The public names are in `pulumi_fleet` and `pulumi_fleet.results`."""
