# ranger's random survival forest of 200 trees, untuned. Risk is the summed cumulative hazard.
library(ranger)

fit <- function(x, time, event, options) {
  # Its time and memory grow with the number of distinct times, so they are ranked in 50 steps.
  steps <- ceiling(50 * rank(time) / length(time))
  ranger(x = x, y = survival::Surv(steps, event), num.trees = 200, num.threads = 1, oob.error = FALSE)
}

predict_risk <- function(model, x) {
  rowSums(predict(model, x, num.threads = 1)$chf)
}
