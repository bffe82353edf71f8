profile: laptop
dataset: cifar10
n_labels: 1000
label_counts: []
steps: 1500
long_steps: 0
sweeps: false
seeds: 1

study:
  title: SCUTTLE beside its CNN alone, with controls, sweeps and our extension
  notebook: 06_scuttle.ipynb
  runs:
    - cost: 55 minutes on one core, partly with bf16, for the 3-layer CNN with 3 seeds, the label counts and the sweeps
      changes: {seeds: 3, label_counts: [250, 4000], sweeps: true}
    - cost: 75 minutes on one core, for 8,000 steps
      changes: {long_steps: 8000}
    - cost: 9 minutes on two cores with bf16, for the graph over the whole pool with 3 seeds
      changes: {seeds: 3, n_labels: 250, graph: pool, compared_methods: [pseudo-label, scuttle+]}
    - cost: 18 minutes on one core, for ResNet-20
      changes: {cnn: resnet20, compared_methods: [cnn, scuttle]}
    - cost: 35 minutes on one core, for WRN-16-2
      changes: {cnn: wide_resnet16_2, compared_methods: [cnn, scuttle]}
    - cost: 52 minutes on one core, for DenseNet-BC-40
      changes: {cnn: densenet40, compared_methods: [cnn, scuttle]}
    - cost: 39 minutes on one core, for ResNet-18
      changes: {cnn: resnet18, stem: imagenet, compared_methods: [cnn, scuttle]}
    - cost: 30 minutes on two cores, for ResNet-18 with the small stem
      changes: {cnn: resnet18, stem: small, compared_methods: [cnn]}
    - cost: 22 minutes on one core
      changes: {dataset: cifar100, n_labels: 10000}
