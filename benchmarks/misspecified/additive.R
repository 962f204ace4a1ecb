# Estimate each estimand with an additive model. Usage: Rscript additive.R DIRECTORY, which holds job.json, x.csv and y.csv.
# "mgcv" has a smooth for each numeric predictor, the table's family (negative binomial for counts) and mgcv's Bayesian
# covariance. "least-squares" has linear terms, the identity link in every family, and the HC3 covariance.
# For each column of y.csv and each estimand, the result is (estimate, lower, upper), by the delta method.
suppressMessages(library(mgcv))
directory <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"), simplifyDataFrame = FALSE)
x <- read.csv(file.path(directory, "x.csv"), stringsAsFactors = TRUE)
numeric_names <- names(x)[sapply(x, is.numeric)]
steps <- 1e-5 * sapply(x[numeric_names], sd)

fit_mgcv <- function(data) {
  distinct_counts <- sapply(x[numeric_names], function(column) length(unique(column)))
  smooth_names <- numeric_names[distinct_counts > 4]
  smooth_terms <- sprintf("s(%s, k = %d)", smooth_names, pmin(10, distinct_counts[smooth_names] - 1))
  formula <- reformulate(c(smooth_terms, setdiff(names(x), smooth_names)), "y")
  family <- if (job$family == "poisson") nb() else get(job$family)()
  if (nrow(data) < 4000) gam(formula, data = data, family = family, method = "REML")
  else bam(formula, data = data, family = family, discrete = TRUE)
}

fit_least_squares <- function(data) {
  formula <- reformulate(names(x), "y")
  model <- gam(formula, data = data)
  model$Vp <- sandwich::vcovHC(lm(formula, data), type = "HC3")
  model
}

build_design <- function(model, rows) predict.gam(model, rows, type = "lpmatrix")

# Return a function that gives the design of `rows` with `predictor` shifted one step in `direction` ("lower" or "upper"),
# or set to `value`. The model is additive, so only that predictor's columns change.
make_design_builder <- function(model) {
  design <- build_design(model, x)
  shifted_designs <- lapply(c(lower = -1, upper = 1), function(sign) {
    shifted <- x
    for (name in numeric_names) shifted[[name]] <- x[[name]] + sign * steps[[name]]
    build_design(model, shifted)
  })
  function(predictor, rows, direction = NULL, value = NULL) {
    columns <- grepl(paste0("^(s\\()?", predictor), colnames(design))
    result <- design[rows, , drop = FALSE]
    if (is.null(value)) {
      result[, columns] <- shifted_designs[[direction]][rows, columns]
    } else {
      point <- x[1, ]
      point[1, predictor] <- value
      result[, columns] <- rep(build_design(model, point)[, columns], each = length(rows))
    }
    result
  }
}

# Return a matrix with a row for each element of the estimand: its estimate, then its gradient in the coefficients.
linearize_estimand <- function(model, build_modified_design, estimand) {
  linearize_mean <- function(...) {
    design <- build_modified_design(estimand$predictor, estimand$rows, ...)
    eta <- drop(design %*% coef(model))
    cbind(model$family$linkinv(eta), design * model$family$mu.eta(eta))
  }
  if (endsWith(estimand$measure, "slope")) {
    slopes <- (linearize_mean(direction = "upper") - linearize_mean(direction = "lower")) / (2 * steps[[estimand$predictor]])
    return(if (estimand$measure == "pointwise slope") slopes else t(colMeans(slopes)))
  }
  means <- t(sapply(estimand$values, function(value) colMeans(linearize_mean(value = value))))
  if (estimand$measure == "fitted curve") means else diff(means)
}

compute_interval <- function(linearization, covariance, is_simultaneous) {
  estimate <- unname(linearization[, 1])
  gradient <- unname(linearization[, -1, drop = FALSE])
  se <- sqrt(rowSums((gradient %*% covariance) * gradient))
  critical_value <- qnorm(0.975)
  if (is_simultaneous) {
    errors <- gradient %*% t(rmvn(4000, rep(0, ncol(gradient)), covariance))
    critical_value <- quantile(apply(abs(errors) / se, 2, max), 0.95, names = FALSE)
  }
  list(estimate, estimate - critical_value * se, estimate + critical_value * se)
}

fit_model <- if (job$method == "mgcv") fit_mgcv else fit_least_squares
results <- lapply(unname(read.csv(file.path(directory, "y.csv"))), function(y) {
  set.seed(0)
  model <- suppressWarnings(fit_model(cbind(x, y = y)))
  build_modified_design <- make_design_builder(model)
  lapply(job$estimands, function(estimand) {
    linearization <- linearize_estimand(model, build_modified_design, estimand)
    compute_interval(linearization, model$Vp, estimand$measure == "fitted curve")
  })
})
jsonlite::write_json(results, file.path(directory, "results.json"), digits = I(10), auto_unbox = TRUE, na = "null")
