# Simulates the data sets in this directory, and writes what R computes from each as <name>.json.
# Run it here, with `Rscript make_reference.R`. The tests read the files, and do not need R.
# Every call uses R's defaults, except for tighter convergence, or where a comment gives the reason.
packages <- c("survival", "rms", "prodlim", "riskRegression", "cmprsk", "glmnet", "jsonlite")
for (package in packages) suppressMessages(library(package, character.only = TRUE))

TIES <- c(efron = "efron", breslow = "breslow")
EXACT <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 200)
to_array <- function(values) I(unname(as.vector(values)))

# `step` rounds times up, which makes ties of every kind.
simulate_cohort <- function(seed, n, step, competing_hazard = 0) {
  set.seed(seed)
  x <- data.frame(age = round(rnorm(n, 60, 10)), treated = rbinom(n, 1, 0.5),
                  marker = round(rlnorm(n, 3, 0.5), 1), stage = sample(1:3, n, TRUE))
  log_hazard <- with(x, 0.04 * (age - 60) - 0.5 * treated + 0.01 * marker + 0.3 * stage)
  times <- cbind(runif(n, 1, 16), 14 * (rexp(n) / exp(log_hazard))^0.8,
                 rexp(n) / (competing_hazard * exp(0.06 * (x$age - 60))))
  cbind(time = ceiling(apply(times, 1, min) / step) * step, event = max.col(-times, "first") - 1, x)
}

compute_cox <- function(fit) {
  list(coef = to_array(coef(fit)), se = to_array(sqrt(diag(fit$var))), df = length(coef(fit)),
       loglik_null = fit$loglik[1], loglik = fit$loglik[2],
       wald = unname(fit$wald.test), score = fit$score, lr = 2 * diff(fit$loglik))
}

# Minimises -loglik + theta/2 sum(var(x_j) b_j^2). `loglik` is without the penalty.
compute_ridge <- function(ties, y, X, theta) {
  b <- unname(coef(coxph(y ~ ridge(X, theta = theta), ties = ties, control = EXACT)))
  unpenalised <- coxph(y ~ X, ties = ties, init = b, control = coxph.control(iter.max = 0))
  list(coef = to_array(b), loglik = unpenalised$loglik[1])
}

# glmnet has only Breslow's rule for ties, which shrinks coefficients when many times are tied.
compute_lasso <- function(mix, y, X) {
  fit <- glmnet(X, y, "cox", alpha = mix, lambda = 0.05, thresh = 1e-16)
  list(mix = mix, penalty = 0.05, coef = to_array(coef(fit)))
}

# The cumulative hazard at x = 0. survfit follows the fit's rule for ties.
compute_baseline <- function(fit, d, times) {
  curve <- survfit(fit, newdata = d[1, -(1:2)] * 0)
  to_array(stepfun(curve$time, c(0, curve$cumhaz))(times))
}

# The 95% limits of the first three patients' risks. With strata, each patient has their own curve.
compute_risk_intervals <- function(fit, d, times) {
  limits <- lapply(1:3, function(i) summary(survfit(fit, newdata = d[i, ]), times, extend = TRUE))
  list(risk = to_array(t(sapply(limits, function(s) 1 - s$surv))),
       low = to_array(t(sapply(limits, function(s) 1 - s$upper))),
       high = to_array(t(sapply(limits, function(s) 1 - s$lower))))
}

# The iteration often ends in a cycle, so the tests get the range of its last 200 iterates.
compute_buckley_james <- function(d, X) {
  y <- log(d$time)
  path <- list(lm.fit(cbind(1, X), y)$coefficients)
  for (i in 1:400) {
    fitted <- apply(X, 1, function(x) sum(x * path[[i]][-1]))
    residual <- y - fitted
    uncensored <- d$event == 1 | residual == max(residual)
    # timefix would merge residuals that differ by rounding error, which `mean_above` separates.
    curve <- survfit(Surv(residual, uncensored) ~ 1, timefix = FALSE)
    mass <- -diff(c(1, curve$surv))
    mean_above <- function(r) weighted.mean(curve$time[curve$time > r], mass[curve$time > r])
    imputed <- ifelse(uncensored, y, fitted + sapply(residual, mean_above))
    path[[i + 1]] <- lm.fit(cbind(1, X), imputed)$coefficients
  }
  final_iterates <- do.call(rbind, path[202:401])
  low <- apply(final_iterates, 2, min)
  high <- apply(final_iterates, 2, max)
  list(status = if (max(high - low) > 1e-10) "cycle" else "converged",
       iterates_min = to_array(low), iterates_max = to_array(high))
}

# logit h_k = alpha_k + x'b. A patient censored in an interval counts if they reached its middle.
compute_discrete <- function(d, X, cuts) {
  rows <- expand.grid(i = seq_len(nrow(d)), k = seq_len(length(cuts) - 1))
  time <- d$time[rows$i]
  event <- d$event[rows$i] == 1
  start <- cuts[rows$k]
  end <- cuts[rows$k + 1]
  at_risk <- ifelse(event, time > start, time >= (start + end) / 2)
  b <- coef(glm(event & time <= end ~ 0 + factor(rows$k) + X[rows$i, ], binomial,
                subset = at_risk, control = glm.control(epsilon = 1e-13, maxit = 100)))
  list(alpha = to_array(head(b, -ncol(X))), coef = to_array(tail(b, ncol(X))))
}

# For a matrix of predicted risks, with a column per time.
compute_score <- function(d, risk, times) {
  scores <- Score(list(model = risk), Hist(time, event) ~ 1, d, times = times, cause = 1,
                  summary = "ipa", se.fit = FALSE)
  brier <- subset(scores$Brier$score, model == "model")
  observed <- function(rows) {
    curve <- survfit(Surv(time, factor(event, 0:2)) ~ 1, d[rows, ])
    summary(curve, times = times, extend = TRUE)$pstate[, 2]
  }
  threshold <- 0.25
  net_benefit <- function(k) {
    treated <- risk[, k] > threshold
    r <- if (any(treated)) observed(treated)[k] else 0
    mean(treated) * (r - (1 - r) * threshold / (1 - threshold))
  }
  calibration <- sapply(seq_along(times), function(k) compute_calibration(d, risk[, k], times[k]))
  list(times = to_array(times), risk = to_array(risk), auc = to_array(scores$AUC$score$AUC),
       brier = to_array(brier$Brier), ipa = to_array(brier$IPA),
       observed_expected = to_array(observed(TRUE) / colMeans(risk)),
       threshold = threshold, net_benefit = to_array(sapply(seq_along(times), net_benefit)),
       calibration_slope = to_array(calibration[1, ]), ici = to_array(calibration[2, ]))
}

# Regressions of the outcome by `at` on cloglog of the risk, with the weights of the Brier score.
compute_calibration <- function(d, risk, at) {
  censoring <- prodlim(Hist(time, event != 0) ~ 1, d, reverse = TRUE)
  G <- function(t) stepfun(censoring$time, c(1, censoring$surv))(t)
  weight <- ifelse(d$time > at, 1 / G(at), (d$event != 0) / G(d$time - 1e-9))
  case <- d$time <= at & d$event == 1
  eta <- log(-log(1 - risk))
  fit <- function(terms) {
    glm(case ~ terms, quasibinomial("cloglog"), weights = weight,
        control = glm.control(epsilon = 1e-15, maxit = 500))
  }
  spline <- rcspline.eval(eta, quantile(eta, c(0.1, 0.5, 0.9)), inclx = TRUE)
  c(coef(fit(eta))[[2]], mean(abs(fitted(fit(spline)) - risk)))
}

compute_one_cause <- function(d, times, tau, cuts, theta) {
  X <- as.matrix(d[-(1:2)])
  y <- Surv(d$time, d$event)
  formula <- reformulate(colnames(X), quote(Surv(time, event)))
  fits <- lapply(TIES, function(ties) coxph(formula, d, ties = ties, control = EXACT, model = TRUE))
  predictor <- apply(X, 1, function(x) sum(x * coef(fits$efron)))  # equal rows stay equal
  baseline <- lapply(fits, compute_baseline, d, times)
  risk <- 1 - exp(-outer(exp(predictor), as.vector(baseline$efron[2:4])))
  uno <- concordance(y ~ predictor, reverse = TRUE, timewt = "n/G2", ymax = tau)
  list(
    cox = lapply(fits, compute_cox),
    ridge = list(theta = theta, scaled = lapply(TIES, compute_ridge, y, X, theta)),
    lasso = lapply(c(1, 0.5), compute_lasso, y, X),
    baseline_cumhaz = list(times = times, efron_fit = baseline$efron,
                           breslow_fit = baseline$breslow),
    risk_intervals = lapply(fits, compute_risk_intervals, d, times),
    linear_predictor = to_array(predictor),
    harrell = list(c = concordance(y ~ predictor, reverse = TRUE)$concordance),
    uno = list(tau = tau, c = uno$concordance),
    kaplan_meier = list(times = times, survival = summary(survfit(y ~ 1), times = times)$surv),
    buckley_james = compute_buckley_james(d, X),
    discrete_hazard = list(cuts = cuts, half = compute_discrete(d, X, cuts)),
    scores = compute_score(d, risk, times[2:4])
  )
}

compute_competing <- function(d, times) {
  X <- as.matrix(d[-(1:2)])
  # With tied times CSC's default, Efron's rule, overstates the risk: it takes the steps of a
  # cumulative hazard for probabilities. So its incidence is a reference only without ties.
  by_cause <- lapply(TIES, function(ties) {
    fit <- CSC(reformulate(colnames(X), quote(Hist(time, event))), d, ties = ties, control = EXACT)
    list(coef = lapply(unname(fit$models), function(model) to_array(coef(model))),
         incidence = to_array(predict(fit, d, times, cause = 1)$absRisk))
  })
  incidence <- matrix(by_cause$breslow$incidence, nrow(d))
  fine_gray <- crr(d$time, d$event, X, gtol = 1e-12, maxiter = 100)
  # With tied times Breslow's baseline understates the risk, so these too serve only without ties.
  curves <- predict(fine_gray, X)
  list(
    cause_specific = by_cause,
    fine_gray = list(coef = to_array(fine_gray$coef), se = to_array(sqrt(diag(fine_gray$var))),
                     incidence = to_array(t(curves[findInterval(times, curves[, 1]), -1]))),
    aalen_johansen = to_array(timepoints(cuminc(d$time, d$event), times)$est[1, ]),
    scores = compute_score(d, incidence, times)
  )
}

# Patients enter before a fraction of their time. `step` rounds entries down, so that some tie.
truncate_cohort <- function(d, step) {
  cbind(d, entry = floor(d$time * runif(nrow(d))^3 / step) * step)
}

# glmnet reports no convergence on these data, so the tests check the lasso by its definition.
compute_truncated <- function(d, times, theta) {
  X <- as.matrix(d[c("age", "treated", "marker", "stage")])
  y <- Surv(d$entry, d$time, d$event == 1)
  formulas <- list(plain = Surv(entry, time, event == 1) ~ age + treated + marker + stage,
                   stratified = Surv(entry, time, event == 1) ~ age + treated + marker + strata(stage))
  cox <- lapply(formulas, function(formula) lapply(TIES, function(ties) {
    fit <- coxph(formula, d, ties = ties, control = EXACT, model = TRUE)
    c(compute_cox(fit), compute_risk_intervals(fit, d, times))
  }))
  d$id <- seq_len(nrow(d))
  d$state <- factor(d$event, 0:2)
  states <- survfit(Surv(entry, time, state) ~ 1, d, id = id)
  multistate <- coxph(Surv(entry, time, state) ~ age + treated + marker + stage, d, id = id)
  curves <- survfit(multistate, newdata = d[1:3, colnames(X)])
  list(
    times = times, cox = cox,
    ridge = list(theta = theta, scaled = lapply(TIES, compute_ridge, y, X, theta)),
    kaplan_meier = summary(survfit(y ~ 1), times = times)$surv,
    aalen_johansen = summary(states, times = times)$pstate[, 2],
    multistate_incidence = to_array(t(curves$pstate[findInterval(times, curves$time), , 2]))
  )
}

# Values come from the file as it is written. Matrices are stored column by column.
save_reference <- function(name, compute_values, ..., data = NULL) {
  path <- paste0(name, ".csv")
  if (!is.null(data)) write.csv(data, path, row.names = FALSE, quote = FALSE)
  d <- read.csv(path)
  versions <- sapply(packages, function(p) as.character(packageVersion(p)), simplify = FALSE)
  reference <- c(list(covariates = setdiff(names(d), c("time", "event", "entry"))), compute_values(d, ...),
                 list(versions = versions))
  write_json(reference, paste0(name, ".json"), digits = NA, auto_unbox = TRUE, pretty = TRUE)
}

save_reference("tiny_ties", compute_one_cause, c(1, 4, 7, 8, 11), 9, c(0, 4, 9), 1)  # a fixed table
save_reference("no_ties", compute_one_cause, c(1, 2, 5, 8, 11), 9, c(0, 2, 5, 9), 5,
               data = simulate_cohort(1, 150, 1e-5))
save_reference("heavy_ties", compute_one_cause, c(1, 2, 5, 8, 11), 9, c(0, 2, 5, 9), 5,
               data = simulate_cohort(2, 200, 1))
save_reference("competing", compute_competing, c(2, 4, 6),
               data = simulate_cohort(3, 150, 1e-5, 0.04))
save_reference("competing_ties", compute_competing, c(2, 4, 6),
               data = simulate_cohort(4, 200, 1, 0.04))
save_reference("truncated", compute_truncated, c(2, 4, 6), 5,
               data = truncate_cohort(simulate_cohort(5, 150, 1e-5, 0.04), 1e-5))
save_reference("truncated_ties", compute_truncated, c(2, 4, 6), 5,
               data = truncate_cohort(simulate_cohort(6, 200, 1, 0.04), 1))
