seeds:
  - name: survey
    description: Synthetic importance ratings (1 to 5) of purchase criteria.

models:
  - name: segments
    description: One row per respondent, with the cluster label.
    columns:
      - name: respondent_id
        data_tests: [unique]
      - name: cluster
        data_tests: [not_null]
  - name: medoids
    columns:
      - name: cluster
        data_tests: [unique]
