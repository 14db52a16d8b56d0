"""Grading by a model: what a judge is asked, its calls, its reward, and measuring it."""
