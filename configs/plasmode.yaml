# yaml-language-server: $schema=design.schema.json
# The German Breast Cancer Study Group 2 trial (Schumacher et al., 1994), as lifelines ships it.
description: >-
  Real covariates of women with breast cancer, with outcomes from a known model: risk rises below
  the age of 45 and with the logarithm of the node count. The effects are made up for this example.
seed: 1
replicates: 200

data:
  covariates_from:
    file: lifelines:gbsg2.csv    # for your own patients, a path relative to this file
    columns: [horTh, age, tsize, tgrade, pnodes, progrec]
  n_train: 400
  n_test: 1000
  log_hazard: >-
    -0.4*horTh_yes + 0.08*max(45 - age, 0) + 0.5*(1 - tgrade_I)
    + 0.5*log(pnodes) - 0.2*log(progrec + 1)
  baseline: {distribution: weibull, shape: 1.3, scale: 7}    # years
  censoring: {distribution: uniform, proportion: 0.55}

methods:
  - true_model
  - cox
  - cox_splines
  - mlp_fs
  - mlp_laa
  - mlp_bj
  - rbf_fs
  - rbf_laa
  - rbf_bj
