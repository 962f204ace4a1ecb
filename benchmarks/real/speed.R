# Time mgcv's additive analysis of one table. Usage: Rscript speed.R DIRECTORY, which holds job.json and table.csv.
suppressMessages(library(mgcv))
directory <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"))
table <- read.csv(file.path(directory, "table.csv"), stringsAsFactors = TRUE)

run_full_analysis <- function(data) {
  model <- bam(as.formula(job$formula), data = data, family = job$family, discrete = TRUE)
  summary(model)
  covariance <- vcov(model)
  build_slope_design <- function(points, column) {
    step <- 1e-6 * diff(range(data[[column]]))
    shifted <- points
    shifted[[column]] <- points[[column]] + step
    (predict(model, shifted, type = "lpmatrix") - predict(model, points, type = "lpmatrix")) / step
  }
  for (column in job$numeric_names) {
    gradient <- colMeans(build_slope_design(head(data, 1e4), column))
    sqrt(drop(gradient %*% covariance %*% gradient))
    grid <- data[rep(1, 200), ]
    grid[[column]] <- seq(min(data[[column]]), max(data[[column]]), length.out = 200)
    design <- build_slope_design(grid, column)
    se <- sqrt(rowSums((design %*% covariance) * design))
    quantile(apply(abs(design %*% t(rmvn(4000, rep(0, ncol(design)), covariance))) / se, 2, max), 0.95)
  }
}

set.seed(0)
seconds <- replicate(job$run_count + 1, sum(system.time(run_full_analysis(table))[1:2]))
jsonlite::write_json(median(tail(seconds, max(job$run_count, 1))), file.path(directory, "results.json"), auto_unbox = TRUE)
