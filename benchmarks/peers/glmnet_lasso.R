# glmnet's lasso at the lambda with the best ten-fold cross-validated partial likelihood.
library(glmnet)

fit <- function(x, time, event, options) {
  cv.glmnet(as.matrix(x), survival::Surv(time, event), family = "cox")
}

predict_risk <- function(model, x) {
  as.numeric(predict(model, as.matrix(x), s = "lambda.min"))
}
