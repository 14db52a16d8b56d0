"""The detached process that carries out one run."""
