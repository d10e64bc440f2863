# The paper's recipe for Nflows, as an overlay: --config bimodal --config paper/nflows
# On Hetero the paper's layer is smaller: add --model.hidden '[10]'
model:
  class_path: nf_uncertainty.Nflows
  init_args:
    recipe: plain
    warp: false
    piles: false
    hidden: [100]
    activation: relu
    spline: cubic
    bins: 10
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
