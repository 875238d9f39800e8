# The replicates of a search for a sample size, as pmsims would run them on configs/sample_size.yaml:
# draw a training set, fit Cox's model, and take its calibration slope in 30,000 test patients.
# Usage: Rscript size_loop.R TRAINING_SIZE. Prints the CPU seconds per replicate and the mean slope.
library(survival)
set.seed(1)
effects <- c(0.3, 0.3, 0.2, 0.2, 0.1, 0.1, -0.2, -0.2, 0, 0, 0, 0)

draw_patients <- function(n) {
  X <- sqrt(0.8) * matrix(rnorm(12 * n), n) + sqrt(0.2) * rnorm(n)
  time <- (rexp(n) / exp(X %*% effects))^(1 / 1.5)
  censoring <- rexp(n, 0.83)
  list(X = X, y = Surv(pmin(time, censoring), time <= censoring))
}

test <- draw_patients(30000)
n <- as.integer(commandArgs(trailingOnly = TRUE)[1])
replicates <- 60
start <- proc.time()
slopes <- replicate(replicates, {
  train <- draw_patients(n)
  score <- test$X %*% coef(coxph(train$y ~ train$X))
  coef(coxph(test$y ~ score))
})
cat(sum((proc.time() - start)[1:2]) / replicates, mean(slopes), sep = "\n")
