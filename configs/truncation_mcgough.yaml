# yaml-language-server: $schema=design.schema.json
description: >-
  McGough et al.'s contrast of Harrell's C with and without entry times, with the Weibull
  parameters (in days) that they published. Their clinical covariates are private. The normals here
  give the risk score the standard deviation of their public stand-in, 0.784.
seed: 1
replicates: 100

data:
  n_train: 1550                  # three quarters of 5,000 patients, of whom 59% are truncated
  n_test: 1250
  constants:
    is_active: {distribution: bernoulli, count: 10}
    effect: {distribution: uniform, low: -0.25, high: 0.25, count: 10}
    prevalence: {distribution: uniform, low: 0.2, high: 0.8, count: 10}
  covariates:
    clinical: {distribution: normal, count: 11}
    gene: {distribution: bernoulli, p: prevalence}
    risk:
      expression: 0.784*sum(clinical)/sqrt(11) + sum(is_active*effect*(gene - prevalence))
      latent: true
    is_late: {distribution: bernoulli, p: 0.8, latent: true}
    delay: {distribution: lognormal, sdlog: sqrt(2*log(1.6)), latent: true}    # median 1, mean 1.6
  log_hazard: risk - 3.8355
  baseline: {distribution: weibull, shape: 0.6657}
  censoring: {distribution: weibull, shape: 0.9269, scale: 1, log_hazard: risk - 6.1119, since: origin}
  entry: {expression: 365.25*is_late*delay}

vary:
  test_sample:
    observed: {}
    complete: {test: {entry: null}}

methods: [true_model, cox, {method: cox, label: naive, ignore_entry: true}]
metrics:
  - observed_expected
  - {metric: python, source: "published_metrics.py:c_ignoring_entry", better: high}
