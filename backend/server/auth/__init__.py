"""Who may reach a server: the Host and Origin checks, and the dashboard's login."""
