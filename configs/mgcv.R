# A generalised additive Cox model from mgcv, whose penalties may remove a term altogether.
# `x` is a data frame of numbers; a category arrives as indicators.
library(mgcv)

# Formulas need plain names, which a user's columns may not have.
numbered <- function(x) stats::setNames(x, paste0("x", seq_along(x)))

fit <- function(x, time, event, options) {
  x <- numbered(x)
  k <- if (is.null(options$k)) 5 else options$k
  distinct <- vapply(x, function(column) length(unique(column)), 0)
  curves <- sprintf("s(%s, k = %d, bs = 'cr')", names(x)[distinct > 2 * k], k)
  lines <- names(x)[distinct > 1 & distinct <= 2 * k]
  gam(reformulate(c(curves, lines), "time"), family = cox.ph(),
      data = cbind(x, time, event), weights = event, select = TRUE)
}

predict_risk <- function(model, x) {
  as.numeric(predict(model, cbind(numbered(x), time = 0)))
}

# Hazards are proportional, so one patient's curve gives everyone's.
predict_survival <- function(model, x, times) {
  risk <- predict_risk(model, x)
  typical <- which.min(abs(risk))
  rows <- cbind(numbered(x)[rep(typical, length(times)), , drop = FALSE], time = times)
  curve <- as.numeric(predict(model, rows, type = "response"))
  outer(exp(risk - risk[typical]), curve, function(ratio, survival) survival^ratio)
}
