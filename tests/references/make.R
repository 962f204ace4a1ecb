# Write the tests' reference values to values.json. From the project's root: Rscript tests/references/make.R
# It needs the R packages that `make peers` installs.
suppressMessages({
  library(mgcv); library(lme4); library(fixest); library(survival); library(quantreg); library(marginaleffects)
})
read_example <- function(name) read.csv(file.path("examples", paste0(name, ".csv")), stringsAsFactors = TRUE)
cigarettes <- read_example("cigarettes")
sleep <- read_example("sleep")
gbsg <- read_example("gbsg")
wells <- read_example("wells")
homes <- read_example("homes")
engel <- read_example("engel")
wells$switched <- wells$switch == "yes"

extract_slopes <- function(model, names, estimates = coef(model)) {
  list(estimate = unname(estimates[names]), se = unname(sqrt(diag(as.matrix(vcov(model))))[names]))
}
summarize_mixed_model <- function(model, names) {
  c(extract_slopes(model, names, fixef(model)), list(variances = as.data.frame(VarCorr(model))$vcov, fitted = head(fitted(model), 20)))
}
summarize_likelihood <- function(model, names) {
  c(extract_slopes(model, names), list(
    aic = AIC(model), explained = 1 - model$deviance / model$null.deviance,
    deviance_residuals = head(residuals(model, "deviance"), 5)
  ))
}
extract_contrast <- function(result) list(estimate = result$estimate, se = result$std.error)

logit <- gam(switched ~ arsenic + distance + association, data = wells, family = binomial)
cox <- coxph(Surv(rfstime, status) ~ age + nodes + hormon, gbsg)
smooth_cox <- gam(rfstime ~ s(age) + s(nodes) + s(pgr) + hormon, data = gbsg, family = cox.ph, weights = status)
cox_predictors <- c("age", "nodes", "hormon")

values <- list(
  two_way = extract_slopes(feols(log(sales) ~ log(price) + ndi | state + year, cigarettes, cluster = ~state), c("log(price)", "ndi")),
  two_way_poisson = extract_slopes(fepois(sales ~ price | state + year, cigarettes, cluster = ~state), "price"),
  pooled = extract_slopes(feols(sales ~ price + ndi, cigarettes, cluster = ~year), c("price", "ndi")),
  constants = summarize_mixed_model(lmer(Reaction ~ Days + (1 | Subject), sleep), "Days"),
  slopes = summarize_mixed_model(lmer(Reaction ~ Days + (Days | Subject), sleep), "Days"),
  crossed = summarize_mixed_model(lmer(diameter ~ (1 | plate) + (1 | sample), Penicillin), "(Intercept)"),
  nested = summarize_mixed_model(lmer(strength ~ (1 | sample) + (1 | batch), Pastes), "(Intercept)"),
  trials = summarize_mixed_model(glmer(cbind(incidence, size - incidence) ~ as.numeric(period) + (1 | herd), cbpp, binomial), 2),
  binary = summarize_mixed_model(glmer(y ~ week + (1 | ID), MASS::bacteria, binomial), "week"),
  gamma = summarize_likelihood(glm(price ~ sqft, Gamma("log"), homes), "sqft"),
  gamma_inverse = summarize_likelihood(glm(price ~ sqft, Gamma("inverse"), homes), "sqft"),
  probit = summarize_likelihood(gam(switched ~ arsenic, data = wells, family = binomial("probit")), "arsenic"),
  cloglog = summarize_likelihood(gam(switched ~ arsenic, data = wells, family = binomial("cloglog")), "arsenic"),
  negative_binomial = summarize_likelihood(gam(nodes ~ size, data = gbsg, family = nb(), method = "ML"), "size"),
  tweedie = summarize_likelihood(gam(pgr ~ age, data = gbsg, family = tw(), method = "ML"), "age"),
  cox = c(extract_slopes(cox, cox_predictors), list(
    aic = AIC(cox), concordance = unname(concordance(cox)$concordance), martingale = head(residuals(cox), 5)
  )),
  cox_tied = extract_slopes(coxph(Surv(rfstime %/% 300, status) ~ age + nodes + hormon, gbsg), cox_predictors),
  cox_clustered = extract_slopes(coxph(Surv(rfstime, status) ~ age + nodes + hormon, gbsg, cluster = size), cox_predictors),
  cox_smooth = extract_slopes(smooth_cox, "hormon"),
  quantiles = lapply(c(0.1, 0.5, 0.9), function(tau) unname(coef(rq(foodexp ~ income, tau, engel)))),
  step = extract_contrast(avg_comparisons(logit, variables = list(arsenic = 1))),
  values = extract_contrast(avg_comparisons(logit, variables = list(distance = c(20, 100)))),
  ratio = extract_contrast(avg_comparisons(logit, variables = "association", comparison = "ratioavg")),
  step_by = extract_contrast(avg_comparisons(logit, variables = list(arsenic = 1), by = "association"))
)
jsonlite::write_json(values, "tests/references/values.json", digits = I(9), auto_unbox = TRUE, pretty = TRUE)
