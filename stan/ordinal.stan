// The hierarchical ordinal model. Every model and variant is this program with different data.
// A block is a set of groups that share a distribution. For block b and inverse link H:
//
//   increment[b] = exp(log_heaping)
//                  .* (basis * (spline_coefficient .* exp(log_scale[b] + shape[b])))
//   threshold[b] = cumulative_sum(0, increment[b]) - anchor*increment[b] - intercept - location[b]
//   P(score <= j | b, x) = H(threshold[b][j] - x * coefficient)
//
// `location`, `log_scale` and `shape` each average zero over blocks. `location` and `log_scale`
// are each a sum of any main effects and a residual effect of the block. The config and the stored
// draws call `log_scale` "spread", and `spline_coefficient` "weight".
//
//   priors.stanfunctions          All priors, listed at its top
//   likelihood.stanfunctions      The likelihood
//   preconditioner.stanfunctions  The reparameterization, which affects speed only
//   preconditioner_data.stan      Its constants
//
// Keep every matrix in struct-of-arrays form (stanc --O1 --debug-mem-patterns). Never assign
// rep_matrix(row_vector) straight to a variable: in that form Stan 2.39 loses its gradient.
// Reordering statements changes the rounding of the gradient, and so the draws for a given seed.
functions {
  #include priors.stanfunctions
  #include likelihood.stanfunctions
  #include preconditioner.stanfunctions
}
data {
  int<lower=2> score_count;  // possible scores
  int<lower=1> block_count;  // blocks are in descending order of information
  int<lower=0> spline_count;  // without splines, one coefficient for each increment
  int<lower=0> regressor_count;
  int<lower=0> location_main_count;  // main effects of crossed columns and of mean covariates
  int<lower=0> log_scale_main_count;  // main effects of crossed columns

  // A bin is an observed pair of block and score. A cell is a bin with one covariate pattern.
  int<lower=0> bin_count;
  array[bin_count] int<lower=1, upper=score_count> bin_score;
  array[bin_count] int<lower=1, upper=block_count> bin_block;
  int<lower=0> pattern_count;
  matrix[pattern_count, regressor_count] regressors;  // standardized
  int<lower=0> cell_count;
  vector<lower=0>[cell_count] cell_total;  // respondents; may be fractional
  array[cell_count] int<lower=1, upper=bin_count> cell_bin;
  array[cell_count] int<lower=1, upper=pattern_count> cell_pattern;

  // The terms of the model
  int<lower=1, upper=4> link;  // logit, probit, cloglog, loglog
  int<lower=0, upper=1> has_splines;
  int<lower=0, upper=1> has_heaping;
  int<lower=0, upper=1> has_location;
  int<lower=0, upper=1> has_location_hyperprior;
  int<lower=0, upper=1> has_log_scale;
  int<lower=0, upper=1> has_log_scale_hyperprior;
  int<lower=0, upper=1> has_shape;
  int<lower=0, upper=1> has_shape_hyperprior;
  int<lower=0, upper=1> has_shape_mean;  // the published model does not center its shapes
  matrix[score_count - 2, spline_count * has_splines] basis;
  row_vector[score_count - 2] anchor;  // weights on increments, for a weighted mean of thresholds
  int<lower=0, upper=block_count> narrow_block_count;  // their data do not bound their increments
  array[narrow_block_count] int<lower=1, upper=block_count> narrow_blocks;

  // The config's `priors`
  real<lower=0> prior_intercept;
  real<lower=0> prior_weights;
  real<lower=0> prior_heaping;
  real<lower=0> prior_location;
  real<lower=0> prior_location_scale;
  real<lower=0> prior_spread;
  real<lower=0> prior_shape;
  real<lower=0> prior_coefficients;

  // Writing the increments' factors takes a sixth of the time, and bridge sampling needs none.
  int<lower=0, upper=1> saves_increments;

  #include preconditioner_data.stan
}
transformed data {
  // The preconditioner treats Student-t(3) draws as normal, with this SD for each unit of scale.
  real STUDENT_T_SD = 1.4;
  // Stands for infinity: the outer thresholds of the lowest and the highest score.
  real OUTER_DISTANCE = 250;
  int increment_count = score_count - 2;
  int contrast_count = block_count - 1;

  // One cumulative sum runs through the thresholds of all blocks, the outer ones included.
  matrix[score_count + 1, block_count] outer_steps = rep_matrix(0, score_count + 1, block_count);
  outer_steps[1] = rep_row_vector(-2 * OUTER_DISTANCE, block_count);
  outer_steps[2] = rep_row_vector(OUTER_DISTANCE, block_count);
  outer_steps[score_count + 1] = rep_row_vector(OUTER_DISTANCE, block_count);
  array[block_count] int first_threshold_index;
  array[block_count] int copied_contrast;
  for (b in 1 : block_count) {
    first_threshold_index[b] = (b - 1) * (score_count + 1) + 2;
    copied_contrast[b] = max(b - 1, 1);
  }
  array[bin_count] int lower_threshold_index;
  array[bin_count] int upper_threshold_index;
  for (i in 1 : bin_count) {
    upper_threshold_index[i] = first_threshold_index[bin_block[i]] + bin_score[i] - 1;
    lower_threshold_index[i] = upper_threshold_index[i] - 1;
  }
  vector[bin_count] bin_total = rep_vector(0, bin_count);
  for (i in 1 : cell_count) {
    bin_total[cell_bin[i]] += cell_total[i];
  }

  matrix[1, increment_count] ones_row = rep_matrix(1, 1, increment_count);
  matrix[1, log_scale_main_count] log_scale_main_estimate
      = log_scale_estimate * log_scale_main_estimator;
  real total_noncentering = sum(spline_noncentering);
  matrix[spline_count, block_count] negative_spline_block_weight = -spline_block_weight;

  // The constant part of the log Jacobian. With it, log densities are comparable between
  // preconditioners, and so between data sets.
  real constant_log_determinant = log(intercept_sd) + log_determinant(coefficient_cholesky)
                                  + log_determinant(spline_correlation_root)
                                  + sum(spline_log_softplus_scale) + sum(spline_offset);
  if (block_count > 1) {
    matrix[contrast_count, block_count] contrast_map = expand_contrasts(
        identity_matrix(contrast_count), contrast_map_left, contrast_map_right, copied_contrast);
    constant_log_determinant += (has_location + has_log_scale + spline_count * has_shape)
                                * log_determinant(contrast_map * contrast_map') / 2;
  }
}
parameters {
  // All are unconstrained. beyondmeans.backends.stan_parameters lists them in the same order.
  real intercept_raw;
  vector[spline_count] spline_coefficient_raw;
  array[spline_count > 0] real sigma_spline_raw;
  matrix[increment_count * has_heaping, 1] heaping_raw;
  array[has_heaping] real sigma_heaping_raw;
  matrix[has_location, contrast_count] location_raw;
  array[2 * has_location_hyperprior] real sigma_location_raw;  // then the Student-t draws' mean
  matrix[1, location_main_count] location_main_raw;
  matrix[has_log_scale, contrast_count] log_scale_raw;
  matrix[has_log_scale, log_scale_main_count] log_scale_main_raw;
  array[2 * has_log_scale_hyperprior] real sigma_log_scale_raw;  // then the Student-t draws' mean
  matrix[spline_count * has_shape, contrast_count] shape_raw;
  array[has_shape_hyperprior] real sigma_shape_raw;
  vector[spline_count * has_shape_mean] shape_mean_raw;
  vector[regressor_count] coefficient_raw;
}
transformed parameters {
  real sigma_spline = 0;
  real sigma_heaping = 0;
  real sigma_location = prior_location;
  real sigma_log_scale = prior_spread;
  real sigma_shape = has_shape * prior_shape;
  real intercept;
  vector[regressor_count] coefficient = coefficient_cholesky * coefficient_raw;
  matrix[spline_count * saves_increments, block_count] saved_spline_coefficient;
  matrix[increment_count * has_heaping * saves_increments, 1] saved_log_heaping;
  vector[block_count] first_threshold;
  real log_prior = 0;  // of the parameters with fixed priors, which sensitivity checks power-scale
  real log_likelihood;
  real log_joint;
  {
    real log_hierarchical_prior = 0;  // of the remaining parameters, given the sigmas
    // Not Stan's `jacobian`, which generated quantities cannot read.
    real log_jacobian = constant_log_determinant;

    // 1. Hyperparameters. Step 5 completes sigma_spline.
    if (spline_count > 0) {
      sigma_spline = constrain_sigma(sigma_spline_raw[1], sigma_spline_transform);
      log_jacobian += compute_sigma_log_determinant(
          sigma_spline_raw[1], sigma_spline_transform);
    }
    if (has_heaping) {
      sigma_heaping = constrain_sigma(sigma_heaping_raw[1], sigma_heaping_transform);
      log_jacobian += compute_sigma_log_determinant(
          sigma_heaping_raw[1], sigma_heaping_transform);
      log_prior += compute_normal_log_prior(sigma_heaping, prior_heaping);
    }
    if (has_location_hyperprior) {
      sigma_location = constrain_sigma(sigma_location_raw[1], sigma_location_transform);
      log_jacobian += compute_sigma_log_determinant(
          sigma_location_raw[1], sigma_location_transform);
      log_prior += compute_rayleigh_log_prior(sigma_location, prior_location_scale);
    }
    if (has_log_scale_hyperprior) {
      sigma_log_scale = constrain_sigma(sigma_log_scale_raw[1], sigma_log_scale_transform);
      log_jacobian += compute_sigma_log_determinant(
          sigma_log_scale_raw[1], sigma_log_scale_transform);
      log_prior += compute_normal_log_prior(sigma_log_scale, prior_spread);
    }
    if (has_shape_hyperprior) {
      sigma_shape = constrain_sigma(sigma_shape_raw[1], sigma_shape_transform);
      log_jacobian += compute_sigma_log_determinant(sigma_shape_raw[1], sigma_shape_transform);
      log_prior += compute_normal_log_prior(sigma_shape, prior_shape);
    }

    // 2. The spline coefficients of the average respondent, which the data determine best
    vector[spline_count] spline_deviation = spline_correlation_root * spline_coefficient_raw;
    if (has_heaping) {
      vector[spline_count] posterior_sd = sqrt(
          spline_sampling_variance
          + spline_variance_coefficient .* rep_vector(square(sigma_heaping), spline_count));
      spline_deviation = posterior_sd .* spline_deviation;
      log_jacobian += sum(log(posterior_sd));
    }
    vector[spline_count] softplus = log1p_exp(spline_offset + spline_deviation);
    real log_sigma_spline = spline_count > 0 ? log(sigma_spline) : 0;
    vector[spline_count] pooled_spline_coefficient
        = softplus .* exp(spline_log_softplus_scale
                          + spline_noncentering .* rep_vector(log_sigma_spline, spline_count));
    log_jacobian += sum(spline_deviation) - sum(softplus)
                        + total_noncentering * log_sigma_spline;

    // 3. The blocks' log_scale
    matrix[1, contrast_count] log_scale_contrast = rep_matrix(0, 1, contrast_count);
    matrix[1, block_count] log_scale = rep_matrix(0, 1, block_count);
    if (has_log_scale) {
      real residual_sd = (has_log_scale_hyperprior ? STUDENT_T_SD : 1) * sigma_log_scale;
      if (log_scale_main_count > 0) {
        matrix[1, log_scale_main_count] information = compute_marginal_information(
            log_scale_main_sampling_variance, log_scale_main_variance_coefficient, residual_sd);
        matrix[1, log_scale_main_count] precision = information + inv_square(prior_spread);
        matrix[1, log_scale_main_count] main_effect = transform_effects(
            log_scale_main_raw, information .* log_scale_main_estimate, precision);
        log_jacobian += compute_effects_log_determinant(precision);
        log_prior += compute_iid_normal_log_prior(to_vector(main_effect), prior_spread);
        log_scale_contrast = main_effect * log_scale_main_design;
        log_scale = expand_contrasts(
            log_scale_contrast, contrast_map_left, contrast_map_right, copied_contrast);
      }
      matrix[1, contrast_count] information = compute_marginal_information(
          log_scale_sampling_variance, log_scale_variance_coefficient, sigma_shape);
      matrix[1, contrast_count] precision
          = information + log_scale_prior_precision_factor
                          .* rep_matrix(inv_square(residual_sd), 1, contrast_count);
      matrix[1, contrast_count] contrast = transform_effects(
          log_scale_raw, information .* (log_scale_estimate - log_scale_contrast), precision);
      log_jacobian += compute_effects_log_determinant(precision);
      matrix[1, block_count] residual = expand_contrasts(
          contrast, contrast_map_left, contrast_map_right, copied_contrast);
      if (has_log_scale_hyperprior) {
        log_hierarchical_prior += compute_hierarchical_student_t_log_prior(
            residual, sigma_log_scale_raw[2], sigma_log_scale);
      } else {
        log_prior += compute_iid_normal_log_prior(to_vector(residual), prior_spread);
      }
      log_scale_contrast += contrast;
      log_scale += residual;
    }

    // 4. The blocks' shape, and the spline coefficients of the average block and of each block
    vector[spline_count] spline_coefficient;
    matrix[spline_count, block_count] block_spline_coefficient;
    if (has_shape) {
      matrix[spline_count, contrast_count] estimate
          = shape_estimate - rep_matrix(log_scale_contrast[1], spline_count);
      matrix[spline_count, contrast_count] precision
          = shape_information + rep_matrix(inv_square(sigma_shape), spline_count, contrast_count);
      matrix[spline_count, contrast_count] contrast = transform_effects(
          shape_raw, shape_information .* estimate, precision);
      log_jacobian += compute_effects_log_determinant(precision);
      matrix[spline_count, block_count] shape = expand_contrasts(
          contrast, contrast_map_left, contrast_map_right, copied_contrast);
      if (has_shape_hyperprior) {
        log_hierarchical_prior += compute_hierarchical_normal_log_prior(
            to_vector(shape), spline_count * contrast_count, sigma_shape);
      } else {
        log_prior += compute_iid_normal_log_prior(to_vector(shape), prior_shape);
      }
      matrix[spline_count, block_count] effect = shape + rep_matrix(log_scale[1], spline_count);
      vector[spline_count] log_ratio_to_pooled
          = rows_dot_product(negative_spline_block_weight, effect);
      spline_coefficient = pooled_spline_coefficient .* exp(log_ratio_to_pooled);
      block_spline_coefficient = diag_pre_multiply(spline_coefficient, exp(effect));
      log_jacobian += sum(log_ratio_to_pooled);
      if (has_shape_mean) {
        // Uncentered shapes have a normal mean, which is sampled non-centered.
        vector[spline_count] negative_mean = -sigma_shape / sqrt(block_count) * shape_mean_raw;
        spline_coefficient = spline_coefficient .* exp(negative_mean);
        log_jacobian += sum(negative_mean);
        log_hierarchical_prior += compute_iid_normal_log_prior(shape_mean_raw, 1.0);
      }
    } else {
      real log_ratio_to_pooled = -dot_product(block_weight, to_vector(log_scale));
      spline_coefficient = pooled_spline_coefficient * exp(log_ratio_to_pooled);
      block_spline_coefficient = spline_coefficient * exp(log_scale[1]);
      log_jacobian += spline_count * log_ratio_to_pooled;
    }

    // 5. The prior of the spline coefficients. sigma_spline is sampled relative to the pooled
    // coefficients, so that it is nearly independent of the effects of a block with few data.
    if (spline_count > 0) {
      real ratio_to_pooled = sqrt(dot_product(
          spline_square_fraction, square(spline_coefficient ./ pooled_spline_coefficient)));
      sigma_spline *= ratio_to_pooled;
      log_jacobian += log(ratio_to_pooled);
      log_prior += compute_normal_log_prior(sigma_spline, prior_weights);
      log_hierarchical_prior += compute_hierarchical_normal_log_prior(
          spline_coefficient, spline_count, sigma_spline);
    }
    if (saves_increments) {
      saved_spline_coefficient = block_spline_coefficient;
    }

    // 6. The increments between thresholds, with heaping
    matrix[increment_count, block_count] increment;
    if (has_splines) {
      increment = basis * block_spline_coefficient;
    } else {
      increment = block_spline_coefficient;
    }
    if (has_heaping) {
      matrix[increment_count, 1] estimate
          = log_increment_estimate - rep_matrix(log(basis * pooled_spline_coefficient), 1);
      matrix[increment_count, 1] precision
          = heaping_information + rep_matrix(inv_square(sigma_heaping), increment_count, 1);
      matrix[increment_count, 1] log_heaping = transform_effects(
          heaping_raw, heaping_information .* estimate, precision);
      log_jacobian += compute_effects_log_determinant(precision);
      log_hierarchical_prior += compute_hierarchical_normal_log_prior(
          to_vector(log_heaping), increment_count, sigma_heaping);
      increment = diag_pre_multiply(exp(to_vector(log_heaping)), increment);
      if (saves_increments) {
        saved_log_heaping = log_heaping;
      }
    }
    if (narrow_block_count > 0) {
      log_prior += compute_narrow_block_log_prior(increment[ : , narrow_blocks]);
    }

    // 7. The blocks' location and the intercept, sampled about the sums of the two that fit best
    // given the increments and the coefficients
    matrix[1, block_count] best_location
        = ones_row * (block_anchor .* increment) - block_empirical_threshold;
    if (regressor_count > 0) {
      best_location -= rep_matrix(coefficient, 1)' * block_regressor_mean;
      log_prior += compute_iid_normal_log_prior(coefficient, prior_coefficients);
    }
    matrix[1, block_count] location = rep_matrix(0, 1, block_count);
    if (has_location) {
      real residual_sd = STUDENT_T_SD * sigma_location;
      matrix[1, contrast_count] estimate = best_location[ : , 2 : block_count]
                                           - dot_product(contrast_pivot, to_vector(best_location));
      if (location_main_count > 0) {
        matrix[1, location_main_count] information = compute_marginal_information(
            location_main_sampling_variance, location_main_variance_coefficient, residual_sd);
        matrix[1, location_main_count] precision = information + inv_square(prior_location);
        matrix[1, location_main_count] main_effect = transform_effects(
            location_main_raw, information .* (estimate * location_main_estimator), precision);
        log_jacobian += compute_effects_log_determinant(precision);
        log_prior += compute_iid_normal_log_prior(to_vector(main_effect), prior_location);
        matrix[1, contrast_count] main_contrast = main_effect * location_main_design;
        location = expand_contrasts(
            main_contrast, contrast_map_left, contrast_map_right, copied_contrast);
        estimate -= main_contrast;
      }
      matrix[1, contrast_count] precision
          = location_information + location_prior_precision_factor
                                   .* rep_matrix(inv_square(residual_sd), 1, contrast_count);
      matrix[1, contrast_count] contrast = transform_effects(
          location_raw, location_information .* estimate, precision);
      log_jacobian += compute_effects_log_determinant(precision);
      matrix[1, block_count] residual = expand_contrasts(
          contrast, contrast_map_left, contrast_map_right, copied_contrast);
      if (has_location_hyperprior) {
        log_hierarchical_prior += compute_hierarchical_student_t_log_prior(
            residual, sigma_location_raw[2], sigma_location);
      } else {
        log_prior += compute_iid_normal_log_prior(to_vector(residual), prior_location);
      }
      location += residual;
    }
    intercept = dot_product(block_weight, to_vector(best_location - location))
                + intercept_sd * intercept_raw;
    first_threshold = -intercept - to_vector(location) - (anchor * increment)';
    log_prior += compute_normal_log_prior(intercept, prior_intercept);

    // 8. The thresholds and the likelihood. Each block's part of the cumulative sum is shifted to
    // start at its first threshold.
    matrix[score_count + 1, block_count] steps = outer_steps;
    steps[3 : score_count, : ] = increment;
    vector[(score_count + 1) * block_count] cumulative = cumulative_sum(to_vector(steps));
    vector[bin_count] shift = (first_threshold - cumulative[first_threshold_index])[bin_block];
    vector[bin_count] lower_threshold = cumulative[lower_threshold_index] + shift;
    vector[bin_count] upper_threshold = cumulative[upper_threshold_index] + shift;
    if (regressor_count == 0) {
      log_likelihood = compute_log_likelihood(bin_total, lower_threshold, upper_threshold, link);
    } else {
      log_likelihood = compute_log_likelihood_with_covariates(
          cell_total, bin_total, lower_threshold, upper_threshold, regressors * coefficient,
          cell_bin, cell_pattern, link);
    }
    log_joint = log_prior + log_hierarchical_prior + log_likelihood + log_jacobian;
  }
}
model {
  target += log_joint;
}
generated quantities {
  real log_density = log_joint;  // for bridge sampling, at half the cost of CmdStan's `log_prob`
}
