"""A flat-share broker's desk."""
