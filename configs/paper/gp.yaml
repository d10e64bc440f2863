# The paper's recipe for GP, as an overlay: --config bimodal --config paper/gp
model:
  class_path: nf_uncertainty.GP
  init_args:
    recipe: plain
    warp: false
    piles: false
    lr: 0.0005
    anneal: false
data:
  init_args:
    batch_size: null
active:
  from_scratch: true
  first_steps: 6000
