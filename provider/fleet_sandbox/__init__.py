"""Local clouds and SSH hosts."""
