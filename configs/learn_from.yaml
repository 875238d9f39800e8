# yaml-language-server: $schema=design.schema.json
# The pilot is the German Breast Cancer Study Group 2 trial (Schumacher et al., 1994), as lifelines
# ships it.
description: >-
  Learning curves in a population that is learned from 686 women with breast cancer, under two
  models of their outcomes.
seed: 1
replicates: 50

data:
  learn_from:
    file: lifelines:gbsg2.csv    # for your own pilot, a path relative to this file
    time: time
    event: cens
    covariates: [horTh, age, menostat, tsize, tgrade, pnodes, progrec, estrec]
  n_test: 2000

vary:
  learn_from.truth: [cox_splines, rbf_laa]
  n_train: [250, 700, 2000]

methods: [true_model, cox, cox_splines, rbf_laa]
metrics: [harrell_c, calibration_slope, risk_error]
