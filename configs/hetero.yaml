# The paper's Hetero task: 100 starting rows, then 100 rounds that each add 10 of 1000 candidates.
data:
  class_path: nf_uncertainty.datamodules.HeteroDataModule
active:
  rounds: 100
