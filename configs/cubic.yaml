# The Deep Ensembles toy problem: one fit on 20 rows. figures/members.png shows the bands.
data:
  class_path: nf_uncertainty.datamodules.CubicDataModule
model:
  class_path: nf_uncertainty.DeepEnsemble
