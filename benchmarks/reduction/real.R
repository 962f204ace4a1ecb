# Fit MAVE and select its dimension, write the directions and print the CPU seconds.
# Usage: Rscript real.R INPUT_FILE OUTPUT_FILE, as real.py calls it. The first column of the input is y.
paths <- commandArgs(trailingOnly = TRUE)
rows <- as.matrix(read.table(paths[1]))
library(MAVE)
timing <- system.time(fit <- mave.dim(mave.compute(rows[, -1], rows[, 1])))
write.table(fit$dir[[fit$dim.min]], paths[2], row.names = FALSE, col.names = FALSE)
cat("", timing[["user.self"]] + timing[["sys.self"]])
