# The paper's recipe for MCDropout, as an overlay: --config bimodal --config paper/mc_dropout
model:
  class_path: nf_uncertainty.MCDropout
  init_args:
    recipe: plain
    warp: false
    piles: false
    hidden: [400, 400, 400, 400, 400]
    activation: relu
    members: 20
    samples: 2500
    weight_decay: 0.0
    widening: 0.0
    blur: 0.0
    dither: false
    hold_out: false
    lr: 0.0005
    anneal: false
data:
  init_args:
    batch_size: null
active:
  from_scratch: true
  first_steps: 6000
