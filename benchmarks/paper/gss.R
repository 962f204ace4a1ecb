# Print the CPU seconds of gss's fit with every row as a knot. Usage: Rscript gss.R FILE INTERACTIONS
suppressMessages(library(gss))
data <- read.csv(commandArgs(TRUE)[1])
terms <- paste(setdiff(names(data), "y"), collapse = " + ")
interaction_order <- as.integer(commandArgs(TRUE)[2])
formula <- as.formula(if (interaction_order > 1) sprintf("y ~ (%s)^%d", terms, interaction_order) else paste("y ~", terms))
cat(sum(system.time(ssanova(formula, data = data, id.basis = seq_len(nrow(data))))[1:2]))
