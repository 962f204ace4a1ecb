# Estimate average slopes and two-level contrasts with a causal forest for each predictor (Athey, Tibshirani and Wager, 2019).
# Usage: Rscript grf.R DIRECTORY, which holds job.json, x.csv and y.csv.
# For each column of y.csv and each estimand, the result is (estimate, lower, upper), or empty if it is not supported.
#
# With a continuous treatment W, grf's estimand is the average partial effect E[Cov(W, Y | X) / Var(W | X)]. Given X, that
# is a variance-weighted average of the slope in W. It equals the average slope if the mean is linear in W or W is normal
# given X. Otherwise a part of grf's error here is the difference between the two estimands.
library(grf)
directory <- commandArgs(TRUE)[1]
job <- jsonlite::fromJSON(file.path(directory, "job.json"), simplifyDataFrame = FALSE)
x <- read.csv(file.path(directory, "x.csv"), stringsAsFactors = TRUE)
# A quarter of grf's default, to limit the run time. Averages need fewer trees than pointwise intervals do.
tree_count <- 500

is_supported <- function(estimand) {
  if (endsWith(estimand$measure, "contrast")) nlevels(x[[estimand$predictor]]) == 2
  else estimand$measure %in% c("average slope", "subgroup slope")
}

fit_forest <- function(estimand, y) {
  column <- x[[estimand$predictor]]
  treatment <- if (is.factor(column)) as.numeric(column == estimand$values[2]) else column
  covariates <- model.matrix(~ . - 1, x[names(x) != estimand$predictor])
  causal_forest(covariates, y, treatment, num.trees = tree_count, num.threads = 1, seed = 0)
}

results <- lapply(unname(read.csv(file.path(directory, "y.csv"))), function(y) {
  set.seed(0)
  forests <- new.env()
  lapply(job$estimands, function(estimand) {
    if (!is_supported(estimand)) return(list())
    name <- estimand$predictor
    if (is.null(forests[[name]])) forests[[name]] <- fit_forest(estimand, y)
    effect <- suppressWarnings(average_treatment_effect(forests[[name]], subset = estimand$rows))
    effect[["estimate"]] + c(0, -1, 1) * qnorm(0.975) * effect[["std.err"]]
  })
})
jsonlite::write_json(results, file.path(directory, "results.json"), digits = I(10), auto_unbox = TRUE, na = "null")
