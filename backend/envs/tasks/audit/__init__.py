"""A compliance audit of a bank account. Its regulations are invented."""
