"""Rollboard: train LLM agents with GRPO and find out whether it worked."""
