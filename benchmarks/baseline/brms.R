# Fits brms's cumulative model with group-varying location and discrimination, at its defaults.
# Usage: Rscript brms.R CELLS.csv SCORE_COUNT SEED OUTPUT.json, with CMDSTAN and CXX set.
# Without a column `count`, each row is a respondent.
suppressMessages(library(brms))
arguments <- commandArgs(trailingOnly = TRUE)
cells <- read.csv(arguments[1])
threshold_count <- as.integer(arguments[2]) - 1
weights_term <- if ("count" %in% names(cells)) "weights(count) +" else ""
location_formula <- sprintf("score | %s thres(%d) ~ 1 + (1 | group)", weights_term, threshold_count)
fit <- brm(
  bf(as.formula(location_formula), disc ~ 0 + (1 | group)),
  data = cells, family = cumulative(), backend = "cmdstanr", refresh = 0, silent = 2,
  seed = as.integer(arguments[3])
)
output <- list(
  seconds = sum(rstan::get_elapsed_time(fit$fit)),
  probabilities = posterior_epred(fit, newdata = cells[!duplicated(cells$group), ])
)
jsonlite::write_json(output, arguments[4], digits = 8, auto_unbox = TRUE)
