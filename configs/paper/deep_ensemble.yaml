# The paper's recipe for DeepEnsemble, as an overlay: --config bimodal --config paper/deep_ensemble
# The paper has no such model: the size is the Deep Ensembles tutorial's.
model:
  class_path: nf_uncertainty.DeepEnsemble
  init_args:
    recipe: plain
    warp: false
    piles: false
    hidden: [100, 100, 100]
    activation: tanh
    members: 3
    dropout: 0.2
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
