# yaml-language-server: $schema=design.schema.json
description: >-
  The four scenarios of Table 1 in Dai and Breheny's study of cross-validation for penalised Cox
  regression, with the lasso tuned by Verweij and van Houwelingen's rule.
seed: 1
replicates: 100

data:
  constants: {effect: 0.3}
  covariates: {signal: {distribution: normal}, noise: {distribution: normal}}
  log_hazard: effect*sum(signal)
  censoring: {distribution: at_event, probability: 0.3}
  horizon: median
  test: {censoring: null}

vary:
  width:
    narrow: {n_train: 150, covariates.signal.count: 5, covariates.noise.count: 45}
    wide: {n_train: 400, covariates.signal.count: 20, covariates.noise.count: 9980}
  constants.effect: [0.3, 0.6]

methods: [cox_lasso]
metrics:
  - brier
  - {metric: python, source: "published_metrics.py:kullback_leibler", better: low}
  - {metric: python, source: "published_metrics.py:true_positives", better: high}
