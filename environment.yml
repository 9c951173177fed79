# From the repository's root: micromamba create -f environment.yml (or conda env create -f environment.yml)
name: emph
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r requirements.lock
      - -e .
