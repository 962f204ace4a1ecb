"""The size thresholds of the regressions: hard limits on input, and the sizes at which cheaper algorithms take over."""

# Hard limits on input.

# The number of predictors.
MAX_PREDICTORS = 1000
# The number of predictors of a model that reduces their dimension first.
MAX_WIDE_PREDICTORS = 5000
# The number of levels of a category that has design columns.
MAX_LEVELS = 1000
# The number of levels of a fixed or random effect, which is absorbed and has no design columns.
MAX_ABSORBED_LEVELS = 1_000_000
# The number of groups of `by=`.
MAX_BY_GROUPS = 50
# The number of groups of `by=` if their effects are absorbed.
MAX_ABSORBED_BY_GROUPS = 200
# The smoothness order. At higher orders, rounding error dominates the smoothest priors.
MAX_ORDER = 8
# The number of design columns. Their Gram matrix takes 0.8 GB.
MAX_COLUMNS = 10_000
# The number of rows of an exact kernel fit. Their kernel matrix takes 0.8 GB.
MAX_KERNEL_ROWS = 10_000
# The number of interaction terms.
MAX_INTERACTIONS = 1000

# Thresholds of fitting.

# Up to this many absorbed effects outside the largest set use a direct solver. More use conjugate gradients.
MAX_DIRECT_SOLVE_EFFECTS = 1500
# The columns of one interaction, and of all after refinement. They are dense, so a pass is quadratic in their number.
MAX_INTERACTION_COLUMNS = 1500
# Automatically selected interactions are not refined once row count · (their column count)² reaches this.
INTERACTION_COST_BUDGET = 4e9
# The column count that `INTERACTION_COST_BUDGET` allows at any row count.
MIN_INTERACTION_COLUMN_BUDGET = 250
# An interaction with more log evidence per column than this is exempt from `INTERACTION_COST_BUDGET`.
DOMINANT_LOG_EVIDENCE_PER_COLUMN = 50
# The initial columns of one interaction. A pair with more contrasts than this is fitted only if it is requested.
MAX_INITIAL_INTERACTION_COLUMNS = 100
# The columns of a spatial term. The cost of each of its candidate priors is cubic in their number.
MAX_SPATIAL_COLUMNS = 600
# Up to this many predictors, the model includes every pair and relies on shrinkage. With more, pairs are screened.
MAX_PREDICTORS_FOR_ALL_PAIRS = 4
# Three-way interactions are screened among this many predictors.
MAX_TRIPLE_PREDICTORS = 8
# The approximate initial columns of all main effects together. Among many predictors, most effects are linear.
INITIAL_MAIN_EFFECT_COLUMNS = 400
# With more predictors than this, each main effect may start as a single cubic polynomial.
CUBIC_START_PREDICTOR_THRESHOLD = 300
# From this many interaction columns, IRLS updates its Hessian only in the rows whose weights have changed.
MIN_REUSED_HESSIAN_COLUMNS = 40
# With more rows than this, model selection runs on a pilot sample before it continues on all rows.
PILOT_ROW_THRESHOLD = 200_000
# The size of that pilot sample.
PILOT_ROWS = 50_000

# Thresholds of inference.

# Of the screened pairs, this many with the smallest p-values are tested. The others are unlikely to be selected.
MAX_TESTED_PAIRS = 10
# Up to this many pairs, those that are not tested are listed with their screening p-values.
MAX_LISTED_PAIRS = 45
# Up to this many rows tests are cheap, so `MAX_TESTED_PAIRS` does not apply if all pairs are listed.
SMALL_DATA_MAX_ROWS = 8192
# Tests and intervals treat this many of the most influential rows individually, and the others through their sums.
MAX_INFLUENTIAL_ROWS = 512
# If row count · (interaction column count)² exceeds this, those sums are estimated from at least 1/8 of the rows.
SCORE_COST_BUDGET = 2e9
