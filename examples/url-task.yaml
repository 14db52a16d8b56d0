# The bank's phone line as a URL task. Start its server first: rollboard env serve bank
task: 127.0.0.1:8000
definition:
  scenarios:
    - name: lost card
      reset: {intent: lost_card}
      train_seeds: 0-29
      validation_seeds: 30-34
      held_out_seeds: 35-44
    - name: dispute
      reset: {intent: dispute}
      train_seeds: 0-29
      validation_seeds: 30-34
      held_out_seeds: 35-44
  fields: [caller]
  template: "A caller says: {{ observation.caller }}"
  max_turns: 1
  success: observation.status == "resolved"
  success_bonus: 0.5
  invalid_penalty: 0.25
