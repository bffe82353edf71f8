# The options were chosen on validation classes: see figures/extra/search-mini-imagenet.md.
profile: laptop
dataset: mini-imagenet
setup: conv4-long
seeds: 5
protocols: [balanced, unbalanced, inductive]
methods: [matching, prototype, gnn, tpn, feat, am3, pt-map, alpha-tim, hybrid, hybrid+, hybrid++]
tuned_options:
  matching: {1: {scale: 1.5}, 5: {scale: 6}}
  prototype: {1: {cosine: 0}, 5: {cosine: 0}}
  gnn: {1: {lr: 0.001}, 5: {lr: 0.0003}}
  tpn:
    1: {balanced: {alpha: 0.99}, unbalanced: {alpha: 0.99}, inductive: {alpha: 0}}
    5: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.8}, inductive: {alpha: 0.2}}
  feat: {1: {lr: 0.003}, 5: {lr: 0.001}}
  am3: {1: {noise: 1.1}, 5: {noise: 1.6}}
  pt-map:
    1:
      balanced: {sharpness: 5, step_size: 1}
      unbalanced: {sharpness: 2.5, step_size: 0.2}
      inductive: {sharpness: 0.3, step_size: 0}
    5:
      balanced: {sharpness: 10, step_size: 0.2}
      unbalanced: {sharpness: 1, step_size: 0.05}
      inductive: {sharpness: 0.3, step_size: 0}
  alpha-tim:
    1:
      balanced: {alpha: 1, scale: 5}
      unbalanced: {alpha: 1.5, scale: 5}
      inductive: {alpha: 0.3, scale: 40}
    5:
      balanced: {alpha: 0.6, scale: 11}
      unbalanced: {alpha: 0.1, scale: 16}
      inductive: {alpha: 0.3, scale: 7.5}
  hybrid++:
    1: {balanced: {even: 1}, unbalanced: {even: 0}, inductive: {even: 0}}
    5: {balanced: {even: 1}, unbalanced: {even: 0}, inductive: {even: 0}}

study:
  title: Table 1's methods and our extensions, also with unbalanced queries and with each query alone
  notebook: 03_compare_methods.ipynb
  runs:
    - cost: about 25 minutes on one core from the features for both shots together, with 5 seeds
      changes: {shots: [1]}
    - cost: about 25 minutes on one core from the features for both shots together, with 5 seeds
      changes: {shots: [5]}
