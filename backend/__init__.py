"""Everything between the pages and the store."""
