# The baselines' options were chosen on validation classes: see figures/extra/search-mini-imagenet.md.
profile: laptop
dataset: mini-imagenet
setup: conv4-long
seeds: 3
methods: [soft-kmeans, tpn, hybrid, hybrid+]
n_unlabelled: 20
distractors: 5
tuned_options:
  soft-kmeans: {1: {scale: 20, distractor: 0.4}, 5: {scale: 10, distractor: 0.4}}
  tpn: {1: {alpha: 0.99}, 5: {alpha: 0.8}}

study:
  title: Episodes with 20 unlabelled images a class, and with 5 distractor classes among them
  notebook: 12_unlabelled_images.ipynb
  runs:
    - cost: 3 minutes for both shots together, on one core from the features, with 1 seed
      changes: {shots: [1]}
    - cost: 3 minutes for both shots together, on one core from the features, with 1 seed
      changes: {shots: [5]}
