# Writes the sample and R's directions for it, in the working directory. Stored with dr 3.0.11 and MAVE 1.3.11.
library(dr)
set.seed(1)
x <- round(matrix(rnorm(1200), 200) %*% chol(0.4^abs(outer(1:6, 1:6, "-"))) %*% diag(c(1, 2, 1, 5, 1, 1)), 4)
y <- round(x[, 1] + x[, 2] / 2 + (x[, 3] - x[, 4] / 5)^2 + 0.2 * rnorm(200), 6)
write.csv(data.frame(y, x), "sample.csv", row.names = FALSE)
directions <- list(
  sir = dr(y ~ x, method = "sir", nslices = 10)$evectors[, 1:2],
  save = dr(y ~ x, method = "save", nslices = 5)$evectors[, 1:2],
  phdy = dr(y ~ x, method = "phdy")$evectors[, 1:2],
  phdres = dr(y ~ x, method = "phdres")$evectors[, 1:2],
  meanMAVE = MAVE::mave.compute(x, y, method = "meanMAVE")$dir[[2]],
  csMAVE = MAVE::mave.compute(x, y, method = "csMAVE")$dir[[2]]
)
write.csv(do.call(rbind, lapply(names(directions), function(method) {
  data.frame(method, t(unname(directions[[method]])))
})), "directions.csv", row.names = FALSE)
