"""What the plans of one `pulumi` command have counted on so far."""


class StackPlans:
    """One for each provider process. Every plan of a create, update or replace is given it."""
