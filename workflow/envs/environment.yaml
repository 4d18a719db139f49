# An environment for the whole workflow. Create it at the top of a checkout:
#   conda env create --file workflow/envs/environment.yaml
# Rules have no environments of their own, since they share worker processes.
name: beyondmeans
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip: # paths are relative to this file
      - --constraint ../../constraints.txt
      - ../..
