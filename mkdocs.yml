site_name: Rollboard
strict: true
theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another host.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - concepts.md
  - Tutorials:
      - tutorials/first-run.md
      - tutorials/own-environment.md
      - tutorials/spreadsheet.md
      - tutorials/gpu-host.md
  - Guides:
      - guides/servers.md
      - guides/python-tasks.md
      - guides/datasets.md
      - guides/suites.md
      - guides/learning.md
      - guides/not-learning.md
      - guides/compare.md
      - guides/episodes.md
      - guides/use.md
      - guides/settings.md
      - guides/queue.md
      - guides/scale.md
      - guides/hosting.md
      - guides/import.md
      - guides/unsloth-and-areal.md
  - Reference:
      - reference/figures.md
      - reference/settings.md
      - reference/commands.md
      - reference/python.md
      - reference/routes.md
      - reference/tasks.md
      - reference/servers.md
      - reference/data.md
      - reference/results.md
      - reference/architecture.md
