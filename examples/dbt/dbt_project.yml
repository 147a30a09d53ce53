name: segments
profile: segments

flags:
  send_anonymous_usage_stats: false

vars:
  # The month to segment, the month on which the stored model is fitted, and the drift test's limits.
  month: '2026-06-01'
  training_month: '2026-01-01'
  max_psi: 0.25
  max_outlier_share: 0.2
  max_unassigned_share: 0.05

models:
  segments:
    +materialized: table
