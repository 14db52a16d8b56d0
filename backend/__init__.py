"""Everything behind the pages, in ten layers. Each imports only those below it.

From the top: client, server, training, integrations, analysis, rollouts, envs, schemas, config, core.
"""
