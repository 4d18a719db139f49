usage:
  mandatory-flags:
    desc: >-
      The workflow runs in an environment that has the beyondmeans package
      (workflow/envs/environment.yaml). `project` is the path of the config file.
    flags: --config project=config/config.yaml
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
  report: true
