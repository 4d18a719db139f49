# One Slurm job for each study, sized to it. Counting, compiling and the index run where you start.
# For a partition or an account, add: --default-resources slurm_partition=NAME slurm_account=NAME
executor: slurm
jobs: 200
cores: 4 # of one job: a study's further fits wait their turn
local-cores: 2
retries: 2 # each with twice the memory and time
latency-wait: 30
scheduler: greedy
keep-going: true
slurm-logdir: logs/beyondmeans/slurm
# With sacct, the executor waits for ever on a cancelled job, or where there is no accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
