# Learn a whole bank call from rewards alone: rollboard train examples/no-expert.yaml --wait
task: bank-calls
steps: 60
warm_start:
  source: none
rollouts:
  mode: episodes
  constrained: true
  prompt: state
  credit: state
  exploration: 0.4
grpo:
  prompts_per_step: 4
  group_size: 16
  learning_rate: 5e-4
  adam_beta1: 0.6
  beta: 0
sampling:
  max_reply_tokens: 24
