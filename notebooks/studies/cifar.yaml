# The baselines' options were chosen on validation classes: see figures/extra/search-cifar-fs.md and search-fc100.md.
profile: laptop
dataset: cifar-fs
setup: conv4-cifar
seeds: 3
methods: [matching, prototype, gnn, tpn, am3, alpha-tim, hybrid, hybrid+]
tuned_options:
  matching: {1: {scale: 1.5}, 5: {scale: 3}}
  prototype: {1: {cosine: 1}, 5: {cosine: 0}}
  gnn: {1: {lr: 0.003}, 5: {lr: 0.0003}}
  tpn:
    1: {balanced: {alpha: 0.99}, unbalanced: {alpha: 0.99}, inductive: {alpha: 0}}
    5: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.8}, inductive: {alpha: 0.2}}
  am3: {1: {noise: 1.6}, 5: {noise: 1.1}}
  alpha-tim:
    1:
      balanced: {alpha: 1, scale: 5}
      unbalanced: {alpha: 0.3, scale: 7.5}
      inductive: {alpha: 0.3, scale: 40}
    5:
      balanced: {alpha: 1, scale: 11}
      unbalanced: {alpha: 4, scale: 11}
      inductive: {alpha: 0.3, scale: 16}

study:
  title: The comparison on CIFAR-FS and FC100
  notebook: 03_compare_methods.ipynb
  runs:
    - cost: about 20 minutes on one core, with 3 seeds and the search
    - cost: about 20 minutes on one core, with 3 seeds and the search
      changes:
        dataset: fc100
        tuned_options:
          matching: {1: {scale: 1.5}, 5: {scale: 3}}
          prototype: {1: {cosine: 0}, 5: {cosine: 0}}
          gnn: {1: {lr: 0}, 5: {lr: 0}}
          tpn:
            1: {balanced: {alpha: 0.99}, unbalanced: {alpha: 0.99}, inductive: {alpha: 0.99}}
            5: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.8}, inductive: {alpha: 0.2}}
          am3: {1: {noise: 1.6}, 5: {noise: 2.2}}
          alpha-tim:
            1:
              balanced: {alpha: 1, scale: 5}
              unbalanced: {alpha: 0.6, scale: 5}
              inductive: {alpha: 0.3, scale: 11}
            5:
              balanced: {alpha: 1, scale: 7.5}
              unbalanced: {alpha: 4, scale: 11}
              inductive: {alpha: 0.3, scale: 5}
