# rollboard train examples/bank.yaml --wait
# Whatever is left out comes from the task's preset. docs/reference/settings.md lists every setting.
task: bank
name: expert-warm-start
steps: 20
warm_start:
  source: expert
grpo:
  learning_rate: 5e-5
