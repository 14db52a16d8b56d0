"""How the weights change: the GRPO loop, its parts, and the processes that run them.

Start at `loop`. Whatever needs torch, transformers or TRL belongs here, and runs in a child process.
"""
