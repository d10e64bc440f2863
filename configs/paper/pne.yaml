# The paper's recipe for PNE, as an overlay: --config bimodal --config paper/pne
model:
  class_path: nf_uncertainty.PNE
  init_args:
    recipe: plain
    warp: false
    piles: false
    hidden: [50, 50, 50]
    activation: relu
    samples: 5000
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
