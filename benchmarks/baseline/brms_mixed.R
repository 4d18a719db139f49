# Writes the CPU seconds that brms takes to sample a mixed model of a trial, at its defaults.
# Usage: Rscript brms_mixed.R ROWS.csv OUTPUT
arguments <- commandArgs(trailingOnly = TRUE)
rows <- transform(read.csv(arguments[1]), arm = factor(arm), time = factor(time), score = ordered(score))
compiled <- brms::brm(score ~ arm * time + (1 | person), rows, brms::cumulative(),
                      backend = "cmdstanr", chains = 1, iter = 10, refresh = 0)
timing <- system.time(update(compiled, chains = 4, iter = 2000, warmup = 1000, seed = 1, refresh = 0))
cat(timing[["user.child"]] + timing[["sys.child"]], file = arguments[2])
