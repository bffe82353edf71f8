# The baselines' options were chosen on validation classes: see figures/extra/search-mini-imagenet.md.
profile: laptop
dataset: mini-imagenet
setup: resnet12+
seeds: 3
methods: [matching, prototype, gnn, tpn, feat, am3, pt-map, alpha-tim, hybrid, hybrid+, hybrid++]
tuned_options:
  matching: {1: {scale: 1.5}, 5: {scale: 6}}
  prototype: {1: {cosine: 1}, 5: {cosine: 0}}
  gnn: {1: {lr: 0.0003}, 5: {lr: 0.0001}}
  tpn:
    1: {balanced: {alpha: 0.99}, unbalanced: {alpha: 0.99}, inductive: {alpha: 0}}
    5: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.99}, inductive: {alpha: 0.2}}
  feat: {1: {lr: 0.0001}, 5: {lr: 0.0003}}
  am3: {1: {noise: 1.1}, 5: {noise: 2.2}}
  pt-map:
    1:
      balanced: {sharpness: 10, step_size: 0.5}
      unbalanced: {sharpness: 2.5, step_size: 0.2}
      inductive: {sharpness: 0.3, step_size: 0}
    5:
      balanced: {sharpness: 10, step_size: 0.2}
      unbalanced: {sharpness: 1, step_size: 0.2}
      inductive: {sharpness: 0.3, step_size: 0}
  alpha-tim:
    1:
      balanced: {alpha: 1, scale: 7.5}
      unbalanced: {alpha: 1, scale: 5}
      inductive: {alpha: 0.1, scale: 100}
    5:
      balanced: {alpha: 1, scale: 11}
      unbalanced: {alpha: 7, scale: 16}
      inductive: {alpha: 0.3, scale: 16}
  hybrid++:
    1: {balanced: {even: 1}, unbalanced: {even: 0}, inductive: {even: 0}}
    5: {balanced: {even: 1}, unbalanced: {even: 0}, inductive: {even: 0}}

study:
  title: All methods on our own backbones and on the briefly trained Conv4
  notebook: 03_compare_methods.ipynb
  runs:
    - cost: 82 minutes on two cores for the backbone, then about 40 on one with 3 seeds and the search
    - cost: 5 more minutes on one core, for the sentence encoder, which needs the `pretrained` extra
      changes:
        words: minilm
        methods: [am3, hybrid+, hybrid++]
        tuned_options:
          am3: {1: {noise: 1.1}, 5: {noise: 0.4}}
          hybrid++:
            1: {balanced: {even: 1}, unbalanced: {even: 0}, inductive: {even: 0}}
            5: {balanced: {even: 1}, unbalanced: {even: 0}, inductive: {even: 0}}
    - cost: 62 minutes on two cores for the backbone, then about 35 on one with 3 seeds and the search
      changes:
        setup: conv4+
        methods: [matching, prototype, gnn, tpn, feat, am3, pt-map, alpha-tim, hybrid, hybrid+]
        tuned_options:
          matching: {1: {scale: 1.5}, 5: {scale: 3}}
          prototype: {1: {cosine: 0}, 5: {cosine: 0}}
          gnn: {1: {lr: 0.0003}, 5: {lr: 0.0003}}
          tpn:
            1: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.999}, inductive: {alpha: 0}}
            5: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.8}, inductive: {alpha: 0}}
          feat: {1: {lr: 0.0001}, 5: {lr: 0.0003}}
          am3: {1: {noise: 1.1}, 5: {noise: 1.6}}
          pt-map:
            1:
              balanced: {sharpness: 5, step_size: 0.5}
              unbalanced: {sharpness: 2.5, step_size: 0.2}
              inductive: {sharpness: 0.3, step_size: 0}
            5:
              balanced: {sharpness: 10, step_size: 0.2}
              unbalanced: {sharpness: 1, step_size: 0.05}
              inductive: {sharpness: 0.3, step_size: 0}
          alpha-tim:
            1:
              balanced: {alpha: 1, scale: 5}
              unbalanced: {alpha: 0.6, scale: 5}
              inductive: {alpha: 0.3, scale: 40}
            5:
              balanced: {alpha: 0.6, scale: 11}
              unbalanced: {alpha: 0.1, scale: 16}
              inductive: {alpha: 0.01, scale: 1.5}
    - cost: 23 minutes on one core for the backbone, then about 35 with 5 seeds and the search
      changes:
        setup: conv4-short
        seeds: 5
        methods: [matching, prototype, gnn, tpn, feat, am3, pt-map, alpha-tim, hybrid, hybrid+]
        tuned_options:
          matching: {1: {scale: 1.5}, 5: {scale: 3}}
          prototype: {1: {cosine: 0}, 5: {cosine: 0}}
          gnn: {1: {lr: 0.01}, 5: {lr: 0.0003}}
          tpn:
            1: {balanced: {alpha: 0.99}, unbalanced: {alpha: 0.99}, inductive: {alpha: 0.2}}
            5: {balanced: {alpha: 0.8}, unbalanced: {alpha: 0.8}, inductive: {alpha: 0}}
          feat: {1: {lr: 0.003}, 5: {lr: 0.001}}
          am3: {1: {noise: 1.1}, 5: {noise: 1.6}}
          pt-map:
            1:
              balanced: {sharpness: 5, step_size: 0.2}
              unbalanced: {sharpness: 2.5, step_size: 0.2}
              inductive: {sharpness: 0.3, step_size: 0}
            5:
              balanced: {sharpness: 10, step_size: 0.2}
              unbalanced: {sharpness: 2.5, step_size: 0.2}
              inductive: {sharpness: 0.3, step_size: 0}
          alpha-tim:
            1:
              balanced: {alpha: 1, scale: 7.5}
              unbalanced: {alpha: 1.5, scale: 5}
              inductive: {alpha: 0.1, scale: 100}
            5:
              balanced: {alpha: 0.6, scale: 11}
              unbalanced: {alpha: 0.1, scale: 16}
              inductive: {alpha: 0.3, scale: 7.5}
