# An overlay for the most accurate setting: --config bimodal --config best
model:
  class_path: nf_uncertainty.NflowsOut
  init_args:
    members: 10
active:
  diverse: true
  first_steps: 1000
  steps: 200
