profile: laptop
dataset: mini-imagenet
setup: resnet12+
epochs: 56

study:
  title: Class-incremental learning on mini-ImageNet, with 60 base classes and 8 sessions of 5
  notebook: 11_incremental.ipynb
  runs:
    - cost: under a minute from the features. From scratch, 150 minutes on one or two cores
      depths: [features, scratch]
