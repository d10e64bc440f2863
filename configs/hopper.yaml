# The paper's Hopper task: 200 starting rows, then 100 rounds that each add 10 of 1000 candidates.
data:
  class_path: nf_uncertainty.datamodules.HopperDataModule
active:
  rounds: 100
