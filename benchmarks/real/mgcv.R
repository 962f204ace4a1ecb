# Fit mgcv to one table, additively or with pairwise ti terms, whichever has the lower AIC.
# Usage: Rscript mgcv.R DIRECTORY, which holds job.json, x.csv and y.csv. Each column of y.csv is one response.
# The result is the predictions at its missing rows or, if it has none, the slopes in each numeric predictor.
suppressMessages(library(mgcv))
directory <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"))
x <- read.csv(file.path(directory, "x.csv"), stringsAsFactors = TRUE)
numeric_names <- names(x)[sapply(x, is.numeric)]

fit_best_model <- function(data) {
  distinct_counts <- sapply(data[numeric_names], function(column) length(unique(column)))
  smooth_names <- numeric_names[distinct_counts > 4]
  main_terms <- c(sprintf("s(%s, k = %d)", smooth_names, pmin(10, distinct_counts[smooth_names] - 1)), setdiff(names(x), smooth_names))
  pair_terms <- combn(smooth_names, 2, function(pair) sprintf("ti(%s, %s, k = 4)", pair[1], pair[2]))
  fit_terms <- function(terms, family) {
    if (nrow(data) < 4000) gam(reformulate(terms, "y"), data = data, family = family, method = "REML")
    else bam(reformulate(terms, "y"), data = data, family = family, discrete = TRUE)
  }
  make_family <- function() if (job$family == "poisson") nb() else get(job$family)()
  models <- list(fit_terms(main_terms, make_family()), fit_terms(c(main_terms, pair_terms), make_family()))
  models[[which.min(sapply(models, AIC))]]
}

compute_slopes <- function(model, name) {
  step <- 1e-5 * sd(x[[name]])
  evaluations <- lapply(c(-step, step), function(shift) {
    shifted <- x
    shifted[[name]] <- x[[name]] + shift
    design <- predict.gam(model, shifted, type = "lpmatrix")
    eta <- drop(design %*% coef(model))
    list(mean = model$family$linkinv(eta), gradient = colMeans(design * model$family$mu.eta(eta)))
  })
  slope <- unname(evaluations[[2]]$mean - evaluations[[1]]$mean) / (2 * step)
  gradient <- (evaluations[[2]]$gradient - evaluations[[1]]$gradient) / (2 * step)
  list(slope = slope[job$rows + 1], average = mean(slope), se = sqrt(drop(gradient %*% vcov(model) %*% gradient)))
}

results <- lapply(unname(read.csv(file.path(directory, "y.csv"), blank.lines.skip = FALSE)), function(y) {
  model <- suppressWarnings(fit_best_model(cbind(x, y = y)[!is.na(y), ]))
  if (anyNA(y)) as.vector(predict.gam(model, x[is.na(y), ], type = "response"))
  else lapply(numeric_names, function(name) compute_slopes(model, name))
})
jsonlite::write_json(results, file.path(directory, "results.json"), digits = 8, auto_unbox = TRUE)
