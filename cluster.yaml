# A cluster on AWS that adds GPU workers as a run needs them, and goes back to none. See docs/cluster.md.
# Set ImageId, then from this folder:
#   ray up cluster.yaml --disable-usage-stats
#   ray submit cluster.yaml jobs/submit.py -- run quickstart --out runs/quickstart
cluster_name: familiar
max_workers: 6
idle_timeout_minutes: 5
upscaling_speed: 2.0

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # true keeps a stopped worker's disk and its downloaded weights, at the disk's price

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:  # runs the driver, the judges' calls and the analysis
    max_workers: 0
    resources: {CPU: 16}
    node_config: &machine
      InstanceType: m6i.4xlarge
      # Ubuntu 24.04 with NVIDIA's driver; Ray's default image is too old for PyTorch. Your region's id:
      #   aws ssm get-parameter --region us-west-2 --query Parameter.Value --output text \
      #     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      ImageId: ami-REPLACE-ME
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}
  one_gpu:  # 48 GB: about 18B parameters in bfloat16
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *machine
      InstanceType: g6e.2xlarge
      # InstanceMarketOptions: {MarketType: spot}
  four_gpus:  # four copies of such a model, or one of about 70B
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *machine
      InstanceType: g6e.12xlarge

# Every node gets these.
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

# A worker that starts weeks later must still get the head's version of every library.
cluster_synced_files: [~/familiar-versions.txt]

initialization_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv
setup_commands:
  - test -d ~/familiar-env || python3 -m venv ~/familiar-env
  - grep -qs familiar-env ~/.bashrc || echo 'source ~/familiar-env/bin/activate' >> ~/.bashrc
head_setup_commands:
  - pip install --quiet boto3 --editable ~/familiar-source
  - pip list --format=freeze --exclude-editable > ~/familiar-versions.txt
worker_setup_commands:
  - pip install --quiet --constraint ~/familiar-versions.txt --editable ~/familiar-source

# Ray sends one report even with usage stats off, unless it has no address to send it to.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
    ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
