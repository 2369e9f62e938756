"""SSH connections: logins, keys, routes and tunnels."""
