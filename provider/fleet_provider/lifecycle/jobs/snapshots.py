"""Another name for `observe.look_at_all`."""

from fleet_provider.lifecycle.observe import look_at_all

look = look_at_all
