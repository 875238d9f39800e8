# mgcv's additive Cox model with selection, and one ridge on all products up to 12 covariates.
library(mgcv)

add_products <- function(x, model) {
  z <- scale(as.matrix(x)[, model$used, drop = FALSE], model$centre, model$spread)
  data <- stats::setNames(as.list(as.data.frame(z)), paste0("x", seq_len(ncol(z))))
  if (ncol(z) >= 2 && ncol(z) <= 12) {
    pairs <- utils::combn(ncol(z), 2)
    data$products <- z[, pairs[1, ], drop = FALSE] * z[, pairs[2, ], drop = FALSE]
  }
  data
}

fit <- function(x, time, event, options) {
  used <- vapply(x, stats::sd, 0) > 0
  model <- list(used = used, centre = colMeans(x[used]), spread = vapply(x[used], stats::sd, 0))
  data <- add_products(x, model)
  names <- paste0("x", seq_len(sum(used)))
  is_smooth <- vapply(x[used], function(column) length(unique(column)) > 10, TRUE)
  terms <- ifelse(is_smooth, sprintf("s(%s, k = 5, bs = 'cr')", names), names)
  ridge <- if (!is.null(data$products)) list(products = list(diag(ncol(data$products))))
  model$gam <- gam(reformulate(c(terms, names(ridge)), "time"), family = cox.ph(), paraPen = ridge,
                   data = c(data, list(time = time, event = event)), weights = event, select = TRUE)
  model
}

predict_risk <- function(model, x) {
  as.numeric(predict(model$gam, c(add_products(x, model), list(time = rep(0, nrow(x))))))
}
