profile: laptop
dataset: mini-imagenet
setup: resnet12+
epochs: 56

study:
  title: Class-incremental learning on mini-ImageNet, with 60 base classes and 8 sessions of 5
  notebook: 11_incremental.ipynb
  runs:
    - cost: not measured
      depths: [features, scratch]
