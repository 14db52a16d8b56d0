"""GRPO and the warm start. The only package that imports TRL."""
