# Score csMAVE and SIR. Usage: Rscript peers.R SAMPLE_DIRECTORY OUTPUT_FILE, as peers.py calls it.
# The stored results are from MAVE 1.3.11 and dr 3.0.11.
paths <- commandArgs(trailingOnly = TRUE)
jobs <- read.csv(file.path(paths[1], "jobs.csv"))
methods <- list(
  csMAVE = function(x, y, d) MAVE::mave.compute(x, y, method = "csMAVE", max.dim = d, screen = ncol(x))$dir[[d]],
  SIR = function(x, y, d) dr::dr(y ~ x, method = "sir")$evectors[, 1:d]
)
library(dr)
results <- NULL
for (job_number in seq_len(nrow(jobs))) {
  rows <- as.matrix(read.table(file.path(paths[1], paste0(job_number, "-rows.txt"))))
  basis <- as.matrix(read.table(file.path(paths[1], paste0(job_number, "-basis.txt"))))
  for (method in names(methods)) {
    timing <- system.time(directions <- methods[[method]](rows[, -1], rows[, 1], ncol(basis)), gcFirst = FALSE)
    q <- abs(det(crossprod(qr.Q(qr(directions)), qr.Q(qr(basis)))))
    seconds <- timing[["user.self"]] + timing[["sys.self"]]
    results <- rbind(results, data.frame(jobs[job_number, ], method, q = round(q, 4), seconds = round(seconds, 3)))
  }
  write.csv(results, paths[2], row.names = FALSE, quote = FALSE)
}
