# Usage: Rscript timings.R TASK SAMPLES.csv
# Prints the CPU seconds per call, then one measure of quality for each sample.
suppressMessages({library(survival); library(nnet)})
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[2])
samples <- lapply(split(table, table$sample), function(d) {
  X <- as.matrix(d[-(1:3)])
  list(X = X, scaled = scale(X), y = Surv(d$time, d$event), risk = X[, ncol(X)],
       log_time = scale(log(d$time)))
})
control <- coxph.control()
set.seed(1)

task <- switch(arguments[1],
  cox = function(s) coxph.fit(s$X, s$y, strata = NULL, offset = NULL, init = NULL, control = control,
                              weights = NULL, method = "efron", rownames = NULL, resid = FALSE)$loglik[2],
  concordance = function(s) concordancefit(s$y, s$risk, reverse = TRUE, timefix = FALSE,
                                           std.err = FALSE)$concordance,
  nnet = function(s) nnet(s$scaled, s$log_time, size = 8, linout = TRUE, decay = 0.01,
                          trace = FALSE)$value)

quality <- sapply(samples, task)
get_cpu_time <- function() sum(proc.time()[1:2])
seconds <- replicate(5, {
  start <- get_cpu_time()
  calls <- 0
  while (get_cpu_time() - start < 0.3) {
    for (s in samples) task(s)
    calls <- calls + length(samples)
  }
  (get_cpu_time() - start) / calls
})
cat(sprintf("%.17g", c(min(seconds), quality)), sep = "\n")
