"""The scripts through which Unsloth and AReaL train a run, each in its own interpreter.

That interpreter has none of Rollboard's dependencies, so these modules may import only the standard library,
each other and their engine's packages. `job_client` is their whole contact with the run; its other end is
`jobs.engine`.

- `unsloth_grpo`: Unsloth's script.
- `areal_camel`: AReaL's script, with `areal_config`, `areal_agent` and `areal_worker`.
"""
