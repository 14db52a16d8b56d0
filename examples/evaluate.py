"""Compare two policies from Python. A runner must be up: `make run` starts one."""

import time

from rollboard import Client

with Client() as client:
    run = client.submit({"kind": "eval", "task": "bank", "evaluation": {"policies": ["random", "expert"]}})
    while not client.run(run.id).is_finished:
        time.sleep(1)
    for policy in client.compare([run.id]).policies:
        print(policy.name, policy.success_rate)
