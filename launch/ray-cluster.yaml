# Machines of your own that have SSH, Docker and NVIDIA's container toolkit. Change the addresses, user and image, then:
#   ray up launch/ray-cluster.yaml          (makes a token, and takes it to each node)
#   ray dashboard launch/ray-cluster.yaml   (tunnels to the job server, for `ray job submit`)
cluster_name: rec-dist
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]
auth:
  ssh_user: ubuntu
min_workers: 1 # as many as worker_ips: a job is planned for the nodes that are up
max_workers: 1
docker:
  image: registry.example.com/rec-dist:cuda
  container_name: rec-dist
  run_options: ["--ulimit nofile=65536:65536", "--ulimit memlock=-1"]
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
