# The paper's recipe for NflowsOut, as an overlay: --config bimodal --config paper/nflows_out
# On Hetero the paper's layer is smaller: add --model.hidden '[20]'
model:
  class_path: nf_uncertainty.NflowsOut
  init_args:
    recipe: plain
    warp: false
    piles: false
    hidden: [200]
    activation: relu
    spline: cubic
    bins: 10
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
