# The baselines' options were chosen on validation classes: see figures/extra/search-tiny-tiered.md.
profile: laptop
dataset: tiny-tiered
setup: conv4-long
seeds: 5
protocols: [balanced]
methods: [matching, prototype, gnn, tpn, feat, am3, pt-map, alpha-tim, hybrid]
tuned_options:
  matching: {1: {scale: 1.5}, 5: {scale: 6}}
  prototype: {1: {cosine: 1}, 5: {cosine: 0}}
  gnn: {1: {lr: 0.0003}, 5: {lr: 0.0003}}
  tpn: {1: {alpha: 0.99}, 5: {alpha: 0.8}}
  feat: {1: {lr: 0.0001}, 5: {lr: 0.001}}
  am3: {1: {noise: 1.6}, 5: {noise: 3.2}}
  pt-map: {1: {sharpness: 5, step_size: 0.5}, 5: {sharpness: 10, step_size: 0.05}}
  alpha-tim: {1: {alpha: 1, scale: 5}, 5: {alpha: 0.6, scale: 11}}

study:
  title: The few-shot paper's Table 2, on tiered-ImageNet and on its small stand-in
  notebook: 03_compare_methods.ipynb
  runs:
    - cost: about 45 minutes on two cores for the backbone, then about 20 on one with 5 seeds and the search
    - changes:
        dataset: tiered-imagenet
        methods: [matching, prototype, gnn, tpn-published, tpn, feat, am3, pt-map, alpha-tim, hybrid]
        tuned_options: {}
