# conda env create -f environment.yml && conda activate fslib && fslib run
name: fslib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - cloudpickle>=3.0
  - diskcache>=5.6
  - filelock>=3.16
  - imagecodecs>=2024.6.1
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyterlab>=4.2
  - matplotlib-base>=3.9
  - mistune>=3.1
  - nbconvert-core>=7.16.5
  - numpy>=2.0
  - pandas>=2.2
  - papermill>=2.6
  - pillow>=11.3
  - platformdirs>=4.2
  - pooch>=1.8
  - protobuf>=4.25
  - psutil>=5.9
  - pydantic>=2.8
  - pytorch>=2.6
  - pyyaml>=6.0
  - requests>=2.31
  - safetensors>=0.4
  - scipy>=1.13
  - sentencepiece>=0.2
  - tifffile>=2024.8.10
  - torchvision>=0.21
  - tqdm>=4.66
  - transformers>=4.49
  - pip
  - pip:
      - --editable .
