description: >
  A randomised treatment helps patients with a high marker and harms those with a low one. How well
  does each method predict a patient's own gain in survival? The oracle knows the right terms.
replicates: 200
data:
  n_train: 600
  covariates:
    treated: {distribution: bernoulli, p: 0.5}
    marker: normal
    x: {distribution: normal, count: 4}
  log_hazard: 0.7*x1 + 0.4*x2 - treated*(0.3 + 0.6*marker)
  censoring: {distribution: exponential, proportion: 0.3}
  horizon: 1
methods:
  - true_model
  - {method: cox, label: oracle, terms: [x1, x2, treated, treated*marker], reference_only: true}
  - cox
  - cox_splines
  - mlp_fs
metrics:
  - {metric: python, source: treatment_effect.py:effect_error, better: low, dataframe: true}
judge_by: effect_error
