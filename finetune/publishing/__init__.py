"""Model cards, the report page and the hub."""
