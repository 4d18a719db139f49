// The preconditioner's part of the data block: rough estimates and their precisions, which
// beyondmeans.backends.preconditioner computes from the counts. They affect speed only.
//
//   *_estimate                An effect's estimate from the data alone
//   *_information             The precision of that estimate
//   *_sampling_variance       Its variance, given the nuisance effects that it is confounded with
//   *_variance_coefficient    The increase in that variance for each unit of nuisance variance
//   *_prior_precision_factor  Below 1 for an outlying block, which is then sampled centered

// The map between block effects and their contrasts
vector[block_count] block_weight;  // each block's fraction of the information about location
vector[block_count] contrast_pivot;  // contrast = effect - dot_product(contrast_pivot, effects)
int<lower=0> contrast_map_rank;  // of the low-rank form of `expand_contrasts`; 0 for the dense form
matrix[block_count - 1, contrast_map_rank ? contrast_map_rank : block_count] contrast_map_left;
matrix[contrast_map_rank, block_count] contrast_map_right;

// Arguments of `constrain_sigma`
vector[3] sigma_spline_transform;
vector[3] sigma_heaping_transform;
vector[3] sigma_location_transform;
vector[3] sigma_log_scale_transform;
vector[3] sigma_shape_transform;

// Spline coefficients. Their nuisance effects are the heaping.
vector[spline_count] spline_log_softplus_scale;
vector[spline_count] spline_noncentering;  // near 1 without data: it then scales with sigma_spline
vector[spline_count] spline_offset;
vector[spline_count] spline_square_fraction;  // of the sum of squares that the data determine
matrix[spline_count, spline_count] spline_correlation_root;
vector[spline_count] spline_sampling_variance;
vector[spline_count] spline_variance_coefficient;
matrix[spline_count, block_count] spline_block_weight;  // each block's fraction of the information

// Heaping
matrix[score_count - 2, 1] log_increment_estimate;
matrix[score_count - 2, 1] heaping_information;

// Contrasts of shape
matrix[spline_count, block_count - 1] shape_estimate;
matrix[spline_count, block_count - 1] shape_information;

// Contrasts of log_scale. Their nuisance effects are the shapes.
matrix[1, block_count - 1] log_scale_estimate;
matrix[1, block_count - 1] log_scale_sampling_variance;
matrix[1, block_count - 1] log_scale_variance_coefficient;
matrix[1, block_count - 1] log_scale_prior_precision_factor;

// Contrasts of location
matrix[1, block_count - 1] location_information;
matrix[1, block_count - 1] location_prior_precision_factor;

// Main effects. Their nuisance effects are the blocks' residual effects. The design matrix maps
// main effects to contrasts, and the estimator maps estimated contrasts to main effects.
matrix[location_main_count, block_count - 1] location_main_design;
matrix[block_count - 1, location_main_count] location_main_estimator;
matrix[1, location_main_count] location_main_sampling_variance;
matrix[1, location_main_count] location_main_variance_coefficient;
matrix[log_scale_main_count, block_count - 1] log_scale_main_design;
matrix[block_count - 1, log_scale_main_count] log_scale_main_estimator;
matrix[1, log_scale_main_count] log_scale_main_sampling_variance;
matrix[1, log_scale_main_count] log_scale_main_variance_coefficient;

// Approximate posterior SD of the intercept, and Cholesky factor of the coefficients' covariance
real<lower=0> intercept_sd;
matrix[regressor_count, regressor_count] coefficient_cholesky;

// A block fits best where a weighted mean of its thresholds equals that of its empirical ones.
matrix[score_count - 2, block_count] block_anchor;  // that mean's weights on increments - anchor
matrix[1, block_count] block_empirical_threshold;
matrix[regressor_count, block_count] block_regressor_mean;
