# The paper's Wet Chicken task: 200 starting rows, then 100 rounds that each add 10 of 1000 candidates.
data:
  class_path: nf_uncertainty.datamodules.WetChickenDataModule
active:
  rounds: 100
