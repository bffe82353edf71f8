# The baselines' options were chosen on validation classes: see figures/extra/search-mini-imagenet.md.
profile: laptop
dataset: mini-imagenet
setup: conv4-long
seeds: 3
methods: [soft-kmeans, tpn, hybrid, hybrid+]
n_unlabelled: 20
distractors: 5

study:
  title: Episodes with 20 unlabelled images a class, and with 5 distractor classes among them
  notebook: 12_unlabelled_images.ipynb
  runs:
    - cost: not measured
      changes: {shots: [1]}
    - cost: not measured
      changes: {shots: [5]}
