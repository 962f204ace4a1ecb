# Evaluate two R expressions on each data frame. Usage: Rscript calls.R DIRECTORY, which holds job.json, 0.csv, 1.csv, ...
# `fit_call` sees the frame as `data`. `output_call` also sees the fit as `model`, and `compute_slope`.
directory <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"))
for (package in job$packages) suppressMessages(library(package, character.only = TRUE))

results <- lapply(seq_len(job$frame_count) - 1, function(index) {
  data <- read.csv(file.path(directory, sprintf("%d.csv", index)), stringsAsFactors = TRUE)
  evaluate_quietly <- function(text) {
    capture.output(value <- suppressMessages(suppressWarnings(eval(parse(text = text), parent.frame()))))
    value
  }
  if (index == 0 && job$warm_up) evaluate_quietly(job$fit_call)
  start <- Sys.time()
  model <- evaluate_quietly(job$fit_call)
  fit_seconds <- as.numeric(Sys.time() - start, units = "secs")

  # Compute the slope in predictor `name` at the first 2,000 rows, by a central difference.
  compute_slope <- function(name, type = "response") {
    rows <- head(data, 2000)
    step <- 1e-5 * sd(data[[name]])
    predictions <- sapply(c(-step, step), function(shift) {
      rows[[name]] <- rows[[name]] + shift
      as.vector(if (inherits(model, "bam")) predict.gam(model, rows, type = type) else predict(model, rows, type = type))
    })
    (predictions[, 2] - predictions[, 1]) / (2 * step)
  }
  start <- Sys.time()
  output <- eval(parse(text = job$output_call))
  list(output = output, fit_seconds = fit_seconds, output_seconds = as.numeric(Sys.time() - start, units = "secs"))
})
jsonlite::write_json(results, file.path(directory, "results.json"), digits = 10, auto_unbox = TRUE)
