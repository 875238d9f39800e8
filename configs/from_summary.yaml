# yaml-language-server: $schema=design.schema.json
# nnsurv-sim size configs/from_summary.yaml
description: How many patients Cox regression needs, from the published figures of an earlier model.

data:
  from_summary:
    c_index: 0.72
    parameter_count: 18
    event_rate: 0.065 # per person-year
    mean_follow_up: 2.07
  horizon: 2

methods: [cox]
