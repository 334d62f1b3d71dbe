# A cluster of machines that you already have. See docs/cluster.md.
# Each needs SSH access for one user, rsync, and the same Python (3.11 or later, with venv) as `python3`.
# Set the addresses, the user and the key, then from this folder:
#   ray up cluster-lab.yaml --disable-usage-stats
#   ray submit cluster-lab.yaml jobs/submit.py -- run quickstart --out runs/quickstart
cluster_name: familiar-lab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]  # may be empty; the head's GPUs are used too

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/familiar  # it is copied to the head, so make a key for these machines alone

# Every machine gets these.
file_mounts:
  ~/familiar-source/pyproject.toml: ./pyproject.toml
  ~/familiar-source/README.md: ./README.md
  ~/familiar-source/harness: ./harness
  ~/familiar-source/judges: ./judges
  ~/familiar-source/analysis: ./analysis
  ~/familiar-source/jobs: ./jobs
  # For gated models, the file that `hf auth login` writes:
  # ~/.cache/huggingface/token: ~/.cache/huggingface/token
rsync_exclude: [__pycache__]

# Workers get the head's version of every library.
cluster_synced_files: [~/familiar-versions.txt]

setup_commands:
  - test -d ~/familiar-env || python3 -m venv ~/familiar-env
  - grep -qs familiar-env ~/.bashrc || echo 'source ~/familiar-env/bin/activate' >> ~/.bashrc
head_setup_commands:
  - pip install --quiet --editable ~/familiar-source
  - pip list --format=freeze --exclude-editable > ~/familiar-versions.txt
worker_setup_commands:  # one at a time, where the machines share a home folder
  - flock ~/familiar-env/lock pip install --quiet --constraint ~/familiar-versions.txt --editable ~/familiar-source

# `ray stop` ends every Ray of this user on the machine. To leave some GPUs to others, put CUDA_VISIBLE_DEVICES=0,1
# before `ray start`. Ray sends one report even with usage stats off, unless it has no address to send it to.
# Ray 2.61's default autoscaler, v2, never starts the workers of such a cluster.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL= RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
