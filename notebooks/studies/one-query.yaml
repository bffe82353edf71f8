# The baselines' options were chosen on validation classes: see figures/extra/search-mini-imagenet.md.
profile: laptop
dataset: mini-imagenet
seeds: 3
methods: [prototype, gnn, tpn, hybrid]
tuned_options:
  tpn: {1: {alpha: 0.99}, 5: {alpha: 0.8}}
one_query_options:
  prototype: {1: {cosine: 1}, 5: {cosine: 0}}
  gnn: {1: {lr: 0.001}, 5: {lr: 0.001}}
  tpn: {1: {alpha: 0.2}, 5: {alpha: 0}}

study:
  title: Training and testing with one query a class, beside 15 and beside each query alone
  notebook: 13_one_query.ipynb
  runs:
    - cost: 9 minutes on one core from the features, with 3 seeds and the search
      changes: {setup: conv4-long, shots: [1]}
    - cost: 21 minutes on one core from the features, with 3 seeds and the search
      changes: {setup: conv4-long, shots: [5]}
    - cost: 8 minutes on one core, with 3 seeds
      changes: {backbone: conv4-paper.safetensors, methods: [hybrid], shots: [1]}
    - cost: 9 minutes on one core, with 3 seeds
      changes: {backbone: conv4-paper-5shot.safetensors, methods: [hybrid], shots: [5]}
