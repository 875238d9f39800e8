# yaml-language-server: $schema=design.schema.json
# The German Breast Cancer Study Group 2 trial (Schumacher et al., 1994), as lifelines ships it.
description: >-
  Recurrence-free survival of 686 women with node-positive breast cancer, in repeated splits.
seed: 1
replicates: 100

data:
  file: lifelines:gbsg2.csv    # for your own patients, a path relative to this file
  time: time
  event: cens
  covariates: [horTh, age, menostat, tsize, tgrade, pnodes, progrec, estrec]
  test_fraction: 0.3

methods:
  - cox
  - cox_splines
  - mlp_fs
  - mlp_laa
  - mlp_bj
  - rbf_fs
  - rbf_laa
  - rbf_bj
metrics: [harrell_c, uno_c, integrated_brier]
