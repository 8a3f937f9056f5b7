# For --model autoint on data prepared with --protocol bars. BARS publishes AUC 0.8119 and logloss 0.4399.
dim: 16
init_std: 0.0001
attention_layers: 5
heads: 1
head_dim: 64
batch_size: 10000
epochs: 100
learning_rate: 0.001
epsilon: 0.0001  # torch's 1e-8 at this batch size
table_optimizer: dense
table_l2: 1.0e-5
clip_norm: 10
validations_per_epoch: 1
monitor: auc
learning_rate_drop: 0.1
patience: 2
precision: fp32
