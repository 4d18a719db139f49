# yaml-language-server: $schema=config.schema.json
# The example project. Paths are relative to this file; `beyondmeans check` tries it without fitting.
studies:
  # Real data: PHQ-9 depression scores of 5,132 people aged 18-29, tabulated from the public-use
  # files of the National Health and Nutrition Examination Survey (CDC, National Center for Health
  # Statistics). Mexican American and other Hispanic respondents are merged. Survey weights are
  # ignored, so these are not national estimates.
  phq9:
    data: phq9_counts.csv
    split_by: cycle # one study for each of the five survey cycles
    group: [sex, ethnicity] # crossed; a clustered model is fitted for each column
    score: phq9
    count: n
    scale: {n_items: 9, min: 0, max: 3}
    unit: sum
    cutoffs: [9] # the share who score 10 or more
    contrasts:
      women_vs_men: {first: {sex: women}, second: {sex: men}}

  # Simulated data, from an item-response model, shaped like the study of Uanhoro et al. (2023).
  simulated: &simulated
    data: simulated.csv
    group: [community, gender]
    items: [item1, item2, item3, item4, item5, item6, item7, item8, item9]
    scale: {min: 1, max: 5}
    cutoffs: [2]
    smallest_effect: 0.25
    clusters: {community: community}
    contrasts:
      A_vs_C: {first: {community: A}, second: {community: C}}

  # A simulated trial: the same people on three occasions, and high scorers tend to drop out.
  simulated-trial:
    data: simulated_trial.csv
    group: arm
    person: id
    time: week
    score: total
    scale: {n_items: 5, min: 0, max: 3}
    unit: sum
    reference: control
    cutoffs: [7]
    smallest_effect: 1

  # The simulated six groups under the model of that paper.
  simulated-published:
    <<: *simulated
    variant: published
    sample: simulated
