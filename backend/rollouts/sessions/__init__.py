"""Playing on a server that is shared, slow or down: sessions, replays and outages."""
