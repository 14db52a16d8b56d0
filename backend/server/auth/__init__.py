"""Who may reach a server: the names that it answers to, and the dashboard's login."""
