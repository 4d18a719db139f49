# Fits the effects that beyondmeans exported, with the metafor package.
#
#   From a shell:  Rscript results/meta/metafor.R
#   From R:        source("results/meta/metafor.R", chdir = TRUE)
#
# It prints and stores each model. `pools` holds the analysis behind each row of pooled.csv, by its
# `pool`; `fits` holds the main models by title. Every run of beyondmeans overwrites this file, so
# edit a copy.
#
# metafor's predict() treats the estimate of tau as known, so with few studies its prediction
# interval is narrower than pi_lower and pi_upper, which allow for the uncertainty of tau.

library(metafor)

# The correlation assumed between two studies' estimates of one comparison in the same sample.
# It cannot be estimated from the counts: try other values, from 0 to just below 1.
rho <- 0.5

script_path <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
is_run_directly <- length(script_path) == 1 && sys.nframe() == 0
export_directory <- "."
if (is_run_directly) {
  export_directory <- dirname(gsub("~+~", " ", script_path, fixed = TRUE))
}

# Reads an exported CSV file. The columns in `label_columns` stay text.
read_export <- function(name, label_columns = character()) {
  table <- read.csv(file.path(export_directory, name), colClasses = "character",
                    na.strings = "", check.names = FALSE, encoding = "UTF-8")
  # The export puts an apostrophe before a label that a spreadsheet would read as a formula.
  unescape_formula <- function(text) sub("^'('*[-=+@\t\r])", "\\1", text)
  table[] <- lapply(table, unescape_formula)
  names(table) <- unescape_formula(names(table))
  is_converted <- !names(table) %in% label_columns
  table[is_converted] <- lapply(table[is_converted], type.convert, as.is = TRUE, na.strings = "")
  table
}

moderator_fits <- read_export("moderator_fits.csv", c("moderator", "level"))
categorical_moderators <- moderator_fits$moderator[!is.na(moderator_fits$level)]
effects <- read_export(
  "effects.csv", c("study", "outcome", "sample", "grp1", "grp2", "basis", categorical_moderators)
)
effects <- effects[!is.na(effects$yi), ]
covariances <- read_export("vcov.csv")

# Returns the sampling covariance matrix of the effects in `data`, which are of one measure.
build_covariance_matrix <- function(data) {
  indices <- cbind(match(covariances$es_id_1, data$es_id), match(covariances$es_id_2, data$es_id))
  is_in_data <- complete.cases(indices)
  V <- matrix(0, nrow(data), nrow(data))
  V[indices[is_in_data, 2:1, drop = FALSE]] <- covariances$cov[is_in_data]
  V[indices[is_in_data, , drop = FALSE]] <- covariances$cov[is_in_data]

  # Studies of one sample are correlated through the symmetric square roots of their correlation
  # matrices, which leaves each study's block unchanged and the whole matrix positive definite.
  for (rows in split(seq_len(nrow(data)), data$sample)) {
    if (length(unique(data$study[rows])) > 1) {
      decomposition <- eigen(cov2cor(V[rows, rows]), symmetric = TRUE)
      eigenvectors <- decomposition$vectors
      root <- eigenvectors %*% (sqrt(pmax(decomposition$values, 0)) * t(eigenvectors))
      root <- sqrt(data$vi[rows]) * root
      between_study_correlation <- rho * outer(data$pool[rows], data$pool[rows], "==")
      diag(between_study_correlation) <- 1
      V[rows, rows] <- root %*% between_study_correlation %*% t(root)
    }
  }
  V
}

count_samples <- function(data) length(unique(data$sample))

# metafor looks names up among the columns first, where a moderator could mask a variable.
drop_moderator_columns <- function(data) {
  data[seq_len(match("stacked_in", names(data), ncol(data)))]
}

# Fits one pool's random-effects model, or its meta-regression on `x`. Studies that share a sample
# get a multilevel model.
fit_pool <- function(data, x = NULL, test = "knha") {
  mods <- if (is.null(x)) ~ 1 else ~ x
  data <- drop_moderator_columns(data)
  data$x <- x
  if (!is.null(x)) data <- data[!is.na(x), ]
  level <- 100 * max(data$interval)
  if (count_samples(data) == nrow(data)) {
    rma(yi, vi, mods = mods, data = data, slab = study, test = test, level = level,
        control = list(stepadj = 0.5, maxiter = 10000, threshold = 1e-10))
  } else if (count_samples(data) == 1) {
    cat("All effects come from one sample: this is their average within it.\n")
    rma.mv(yi, build_covariance_matrix(data), data = data, level = level)
  } else {
    dfs <- count_samples(data) - ncol(model.matrix(mods, data))
    rma.mv(yi, build_covariance_matrix(data), mods = mods,
           random = list(~ 1 | study, ~ 1 | sample), data = data, test = "t", dfs = dfs,
           level = level, sparse = nrow(data) > 200)
  }
}

# Averages the effects within each sample, which gives independent estimates.
aggregate_by_sample <- function(data) {
  if (count_samples(data) == nrow(data)) return(data)
  columns <- escalc(yi = yi, vi = vi, data = data[c("sample", "yi", "vi", "interval")])
  averages <- aggregate(columns, cluster = sample, rho = rho)
  averages$study <- averages$sample
  averages
}

# Prints a result under a title and returns it. If evaluating it fails, prints the error and
# returns NULL.
print_result <- function(title, result) {
  cat("\n--", title, "--\n")
  result <- try(result)
  if (inherits(result, "try-error")) return(NULL)
  print(result)
  result
}

# Runs every analysis of one pool: the model, heterogeneity, moderators, Egger's test and
# leave-one-out estimates.
analyze_pool <- function(data) {
  results <- list(fit = print_result("Pooled", fit_pool(data)), moderators = list())
  if (count_samples(data) == nrow(data)) {
    results$z <- print_result("With a z interval", predict(fit_pool(data, test = "z")))
    # The upper limit of the Q-profile interval of tau^2 cannot exceed this bound.
    sum_of_squares <- sum((data$yi - mean(data$yi))^2)
    tau2_bound <- sum_of_squares / qchisq((1 - data$interval[1]) / 2, nrow(data) - 1)
    search_control <- list(tol = 1e-10, tau2.max = tau2_bound + 1)
    results$tau2 <- print_result("Heterogeneity", confint(results$fit, control = search_control))
  }
  pool_moderators <- moderator_fits[moderator_fits$pool == data$pool[1], ]
  for (name in unique(pool_moderators$moderator)) {
    levels <- pool_moderators$level[pool_moderators$moderator == name]
    x <- if (anyNA(levels)) as.numeric(data[[name]]) else factor(data[[name]], levels)
    results$moderators[[name]] <- print_result(paste("Moderator x:", name), fit_pool(data, x))
  }
  if (count_samples(data) >= 10 && diff(range(data$se_null)) > 1e-9 * max(data$se_null)) {
    results$egger <- print_result("Egger's test: the slope of x, se_null",
                                  fit_pool(data, data$se_null))
  }
  if (count_samples(data) >= 3) {
    results$leave_one_out <- print_result("Without each",
                                          leave1out(fit_pool(aggregate_by_sample(data))))
  }
  results
}

# Fits several groups against one reference group in one model. pooled.csv fits each separately.
fit_multivariate_model <- function(data) {
  data <- drop_moderator_columns(data)
  data$comparison <- factor(data$grp1, unique(data$grp1))
  V <- build_covariance_matrix(data)
  level <- 100 * max(data$interval)
  if (count_samples(data) == 1) {
    return(rma.mv(yi, V, mods = ~ 0 + comparison, data = data, level = level))
  }
  # The comparisons share the reference group's random effect, so theirs correlate at 0.5.
  has_shared_samples <- count_samples(data) < length(unique(data$study))
  rma.mv(yi, V, mods = ~ 0 + comparison,
         random = list(~ comparison | study, ~ comparison | sample)[c(TRUE, has_shared_samples)],
         struct = "CS", rho = 0.5, phi = 0.5, data = data, test = "t",
         dfs = count_samples(data) - 1, level = level, sparse = nrow(data) > 200)
}

# A contrast is fitted separately: it is close to a linear combination of the comparisons with the
# reference group, so a joint covariance matrix would be nearly singular.
is_fitted_separately <- effects$pool %in% effects$pool[effects$kind != "pair"]
titles <- sprintf("%s: %s%s, %s minus %s", effects$outcome, effects$measure,
                  ifelse(is.na(effects$basis), "", sprintf(" (%s)", effects$basis)),
                  ifelse(is_fitted_separately, effects$grp1, "each group"), effects$grp2)

fits <- list()
pools <- list()
for (title in unique(titles)) {
  data <- effects[titles == title, ]
  cat("\n==", title, "==\n")
  if (!anyDuplicated(data$pool)) {
    cat("No comparison has two studies: there is nothing to pool.\n")
    next
  }
  for (pool in unique(data$pool[duplicated(data$pool)])) {
    pool_data <- data[data$pool == pool, ]
    cat("\n= Pool ", pool, ": ", pool_data$grp1[1], " minus ", pool_data$grp2[1], " =\n",
        sep = "")
    pools[[as.character(pool)]] <- analyze_pool(pool_data)
  }
  fits[[title]] <- if (length(unique(data$pool)) == 1) {
    pools[[as.character(data$pool[1])]]$fit
  } else {
    print_result("All groups together", fit_multivariate_model(data))
  }
}
