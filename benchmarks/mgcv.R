# Fit one model to each of many samples. Usage: Rscript mgcv.R DIRECTORY, which holds job.json and samples.bin.
# Each result has the CPU `seconds` and the requested `outputs`: "derivative", "p_values", "band", or "all_predictors"
# for the standard error of every predictor's average slope and every predictor's band.
suppressMessages(library(mgcv))
directory <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"))
predictor_names <- paste0("x", seq_len(job$predictor_count) - 1)
formula <- as.formula(job$formula)

fit_model <- function(data) switch(job$engine,
  gam = gam(formula, data = data, family = job$family, method = "REML"),
  bam = bam(formula, data = data, family = job$family, discrete = TRUE, select = job$select),
  gss = gss::ssanova(formula, data = data))

predict_mean <- function(model, points) as.vector(switch(job$engine,
  gam = predict(model, points, type = "response"),
  bam = predict(model, points, type = "response", discrete = FALSE),
  gss = predict(model, points)))

# Differentiate `evaluate` at `points` in the predictors with the 0-based indices `wrt`.
# One-sided differences cost the peer the fewest predictions; the step is far below any knot spacing.
differentiate <- function(evaluate, points, wrt) {
  if (!length(wrt)) return(evaluate(points))
  name <- predictor_names[wrt[1] + 1]
  step <- ifelse(points[[name]] > median(points[[name]]), -1e-5, 1e-5)
  shifted <- points
  shifted[[name]] <- points[[name]] + step
  (differentiate(evaluate, shifted, wrt[-1]) - differentiate(evaluate, points, wrt[-1])) / step
}

build_slope_design <- function(model, points, wrt) {
  differentiate(function(rows) predict(model, rows, type = "lpmatrix"), points, wrt)
}

# Compute a simultaneous 95% band for the slope on an even grid, by simulation from the posterior.
compute_band <- function(model, data, wrt, grid_size = 200) {
  name <- predictor_names[wrt + 1]
  grid <- data[rep(1, grid_size), ]
  grid[[name]] <- seq(min(data[[name]]), max(data[[name]]), length.out = grid_size)
  design <- build_slope_design(model, grid, wrt)
  covariance <- vcov(model, unconditional = TRUE)
  se <- sqrt(rowSums((design %*% covariance) * design))
  draws <- abs(design %*% t(rmvn(4000, rep(0, ncol(design)), covariance))) / se
  list(estimate = drop(design %*% coef(model)), half_width = se * quantile(apply(draws, 2, max), 0.95, names = FALSE))
}

input <- file(file.path(directory, "samples.bin"), "rb")
set.seed(0)
results <- lapply(seq_len(job$sample_count), function(sample_number) {
  data <- as.data.frame(matrix(readBin(input, "double", job$row_count * (job$predictor_count + 1)), job$row_count))
  names(data) <- c(predictor_names, "y")
  if (sample_number == 1 && job$warm_up) invisible(fit_model(head(data, 2000)))
  start <- proc.time()
  model <- fit_model(data)
  result <- list()
  if ("derivative" %in% job$outputs) {
    result$derivative <- differentiate(function(rows) predict_mean(model, rows), head(data, job$point_count), job$wrt)
  }
  if ("p_values" %in% job$outputs) result$p_values <- summary(model)$s.table[, "p-value"]
  if ("band" %in% job$outputs) result$band <- compute_band(model, data, job$wrt)
  if ("all_predictors" %in% job$outputs) for (index in seq_len(job$predictor_count) - 1) {
    gradient <- colMeans(build_slope_design(model, head(data, 1e4), index))
    result$average_se <- c(result$average_se, sqrt(drop(gradient %*% vcov(model) %*% gradient)))
    result$band <- compute_band(model, data, index)
  }
  result$seconds <- sum((proc.time() - start)[1:2])
  result
})
close(input)
jsonlite::write_json(results, file.path(directory, "results.json"), digits = NA, auto_unbox = TRUE)
